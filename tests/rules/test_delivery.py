"""Exporter, Prometheus, Alertmanager and delivery together. Only the waits are shortened."""

import json
import re
import subprocess
import time

import pytest

from scripts import servers, tools
from tests.fake_nvml.driver import RECOVERY_EVENT
from tests.hub.conftest import hubs  # noqa: F401
from tests.support import mail
from tests.support.daemon import get, gpuledger
from tests.support.hub_server import NODE_TOKEN
from tests.support.node import ALICE, BOB
from tests.support.waiting import until

SITE = """
idle_after: 1s
down_after: 2s
smtp_server: {smtp}
admin_addresses: [admins@example.org, Admins@example.org]
admin_webhook: {hook}
mail_owners: {mail_owners}
addresses: {{"{alice}": alice@example.org, "{bob}": bob@example.org, "*": "{{login}}@example.org"}}
"""


@pytest.fixture
def stack(tmp_path):
    def start(mail_owners, group_wait=2):
        site = SITE.format(smtp=mailbox.address, hook=url, mail_owners=mail_owners, alice=ALICE, bob=BOB)
        (tmp_path / "site.yml").write_text(site)
        assert gpuledger("assets", tmp_path, "--site", tmp_path / "site.yml").returncode == 0
        for path, key, seconds in (
            ("alertmanager.yml", "group_wait", group_wait),
            ("alerting.rules.yml", "interval", 2),
        ):
            file = tmp_path / "alerts" / path
            file.write_text(re.sub(rf"\b{key}: \w+", f"{key}: {seconds}s", file.read_text()))
        flags = [f"--config.file={tmp_path}/alerts/alertmanager.yml", f"--storage.path={tmp_path}/alertmanager"]
        flags += [f"--web.listen-address={address}", "--cluster.listen-address="]
        command = [tools.find("prometheus-alertmanager"), *flags]
        return servers.running(command, tmp_path / "alertmanager.log", f"http://{address}/-/ready")

    address = servers.free_address()
    with mail.smtp_server() as mailbox, mail.webhook() as (url, hooked):
        yield start, address, mailbox, hooked


def prometheus(directory, daemon, alertmanager, hub=None):
    config = servers.scraping(daemon.address) | {
        "rule_files": [f"{directory}/alerts/*.rules.yml"],
        "alerting": {"alertmanagers": [{"static_configs": [{"targets": [alertmanager]}]}]},
    }
    if hub:
        config["scrape_configs"].append({"job_name": "gpuledger-hub", "static_configs": [{"targets": [hub.address]}]})
    return servers.prometheus(directory / "prom", config)


@pytest.mark.parametrize("mail_owners", [False, True])
def test_waste_goes_to_its_owner_only_if_asked_and_proven(mail_owners, stack, driver, node, serve, tmp_path):
    start, address, mailbox, hooked = stack
    broken = driver.add_card()
    broken.report_health()
    broken.values["remapped"] = (0, 0, 0, 1)
    node.slurm_record(11, ALICE, "0")
    node.slurm_task(11, 100, ALICE)
    node.slurm_task(22, 200, BOB, gpus="1")
    daemon = serve()
    daemon.when(lambda scrape: len(scrape.holdings()) == 2 and scrape.value("job_quiet_seconds", jobid=22) > 2)
    with start(mail_owners), prometheus(tmp_path, daemon, address):
        until(lambda: len(mailbox.received) == 3 and len(hooked) == 3 - mail_owners)

    to_admins = "".join(m.get_body().get_content() for to, m in mailbox.received if to == "admins@example.org")
    assert f"127.0.0.1, GPU 2 ({broken.uuid}) failed to remap a row" in to_admins
    assert re.search(f"Job 22 of {BOB} .* known only from the job's environment", to_admins)
    assert ("Job 11" in to_admins) != mail_owners
    assert not mailbox.of("bob@example.org")
    if mail_owners:
        text = mailbox.of("alice@example.org")["Your job 11 is not using its GPUs"]
        print(text)
        assert re.search(r"on 127.0.0.1, GPU 0: no work since 20\d\d-\d\d-\d\d \d\d:\d\d", text)
        assert "gpuledger job 11" in text and "22" not in re.sub(r"since .*", "", text)


def test_a_broken_card_makes_one_mail_with_its_jobs_and_its_remedy(stack, driver, node, serve, tmp_path):
    start, address, mailbox, _ = stack
    lost, with_bad_memory, to_reboot = *driver.cards, driver.add_card()
    for card in driver.cards:
        card.report_health()
    node.slurm_task(11, 100, ALICE, gpus="0")
    node.slurm_task(22, 200, BOB, gpus="1")
    daemon = serve()
    daemon.when(lambda scrape: len(scrape.holdings()) == 2)
    with driver.changing():
        lost.break_down(79, channels=1)
        with_bad_memory.values |= {"ecc.1": (1, 1), "remapped": (0, 1, 1, 0)}
        to_reboot.values |= {"ecc.1": (1, 1), "field.230": 2}
        with_bad_memory.xid(48)
        to_reboot.xid(0, event=RECOVERY_EVENT)
    daemon.when(lambda scrape: len(scrape.select("job_xid_errors_total")) == 2)
    daemon.when(
        lambda scrape: [scrape.value("gpu_ecc_errors_since_reset", kind="uncorrected", gpu=n) for n in (1, 2)] == [1, 1]
    )

    def faults():
        return [each for each in json.loads(get(f"http://{address}/api/v2/alerts")[1]) if "remedy" in each["labels"]]

    def mails():
        return [
            m.get_body().get_content()
            for _, m in mailbox.received
            if "[critical]" in m["Subject"] or "memory" in m["Subject"]
        ]

    with start(False, group_wait=6), prometheus(tmp_path, daemon, address):
        until(lambda: len(faults()) == 7 and len(mails()) >= 3)
        time.sleep(8)  # in which any further mail would come
    fell_off, bad_memory, asked = (next(text for text in mails() if card.uuid in text) for card in driver.cards)
    assert len(mails()) == 3
    assert re.search(rf"Xid 79 \(fell off the bus\) at .* It hit job 11 of {ALICE}\.", fell_off)
    assert re.search(rf"Xid 48 \(double-bit memory error\) at .* It hit job 22 of {BOB}\.", bad_memory)
    assert re.search("action 2: reboot the node. In the last .* it was held by no job", asked)
    assert [("reboot" in text, "reset" in text) for text in (fell_off, bad_memory, asked)] == [
        (True, False),
        (False, True),
        (True, False),
    ]


def test_with_a_hub_its_mail_is_the_only_one_and_the_webhook_still_hears(stack, driver, node, serve, hubs, tmp_path):  # noqa: F811
    start, address, mailbox, hooked = stack
    lost = driver.cards[0]
    node.slurm_task(11, 100, ALICE, gpus="0")
    daemon = serve(config=f"hub_token_file: {node.write(tmp_path / 'token', NODE_TOKEN)}")
    daemon.when(lambda scrape: scrape.holdings())

    def faults():
        return [each for each in json.loads(get(f"http://{address}/api/v2/alerts")[1]) if "remedy" in each["labels"]]

    with start(False, group_wait=8):
        hub = hubs(f"sqlite:///{tmp_path}/hub.db", [daemon.address], "--site", tmp_path / "site.yml").start()
        with prometheus(tmp_path, daemon, address, hub):
            with driver.changing():
                lost.break_down(79, channels=1)
            until(lambda: len(faults()) == 2 and "GpuledgerHubCardReported" in repr(hooked))
            time.sleep(10)  # in which any further mail would come
    (text,) = (
        text for subject, text in mailbox.of("admins@example.org").items() if not subject.startswith("[warning]")
    )
    assert lost.uuid in text and f"job 11 of {ALICE}" in text and "sudo reboot" in text and "--gpu-reset" not in text
    assert "not your fault" in " ".join(mailbox.of("alice@example.org")["Your job 11 was hit by a broken GPU"].split())
    page = hub.get("/nodes").text
    assert "Xid 79" in page and "sudo reboot" in page and page.count("GPU 0") == 2  # the fault, and the drain's reason


def test_a_dead_node_inhibits_its_gpus_alerts_and_logins_map_to_addresses(stack):
    start, address, mailbox, _ = stack
    with start(True):
        for labels in (
            "GpuledgerExporterDown instance=n1",
            "GpuledgerGpuLost instance=n1 gpu=0",
            "GpuledgerGpuLost instance=n2 gpu=0",
            "GpuledgerJobIdle instance=n2 gpu=1 category=waste user=carol",
            "GpuledgerJobIdle instance=n2 gpu=2 category=waste user=x@elsewhere.example,y",
            "GpuledgerJobIdle instance=n2 gpu=3 category=waste user=user-0123456789ab",
            "GpuledgerJobIdle instance=n2 gpu=4 category=waste user=54321",
        ):
            subprocess.run(
                [
                    tools.find("amtool"),
                    f"--alertmanager.url=http://{address}",
                    "alert",
                    "add",
                    *[re.sub("=(.*)", r'="\1"', label) for label in labels.split()],
                ],
                check=True,
            )
        alerts = json.loads(get(f"http://{address}/api/v2/alerts")[1])
        inhibited = [alert["labels"] for alert in alerts if alert["status"]["inhibitedBy"]]
        assert inhibited == [{"alertname": "GpuledgerGpuLost", "instance": "n1", "gpu": "0"}]
        until(lambda: len(mailbox.received) == 6)
    assert sorted(to for to, _ in mailbox.received) == [*["admins@example.org"] * 5, "carol@example.org"]
    assert {message["Auto-Submitted"] for _, message in mailbox.received} == {"auto-generated"}

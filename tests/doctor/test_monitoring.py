"""`doctor --monitoring` against a real Prometheus, hub and mail server."""

import json
import os

import pytest
import yaml

from scripts import servers
from tests.support.daemon import gpuledger
from tests.support.hub_server import NODE_TOKEN, HubServer
from tests.support.mail import smtp_server
from tests.support.waiting import free_port, until


@pytest.fixture
def mailbox():
    with smtp_server() as mailbox:
        yield mailbox


@pytest.fixture
def check(node, mailbox, tmp_path):
    """The exit status, and each finding's check, status and text."""

    def run(*flags, **keys):
        (tmp_path / "site.yml").write_text(yaml.dump({"smtp_server": mailbox.address} | keys))
        flags = "--monitoring", "--site", tmp_path / "site.yml", "--format", "json", *flags
        done = gpuledger("doctor", *flags, env=os.environ | {"PATH": str(node.bin)})
        return done.returncode, [(r["check"], r["status"], r["finding"]) for r in json.loads(done.stdout)["rows"]]

    return run


def faults(rows):
    return [(check, finding) for check, status, finding in rows if status != "ok"]


def test_a_sound_site_and_then_one_with_a_node_missing_and_one_down(check, serve, node, mailbox, tmp_path, request):
    (tmp_path / "token").write_text(NODE_TOKEN)
    daemon = serve(config=f"hub_token_file: {tmp_path}/token")
    hub = HubServer(tmp_path / "hub", f"sqlite:///{tmp_path}/hub.db", [daemon.address], "--no-slurm").start()
    request.addfinalizer(hub.stop)
    assert gpuledger("assets", tmp_path / "assets").returncode == 0
    config = servers.scraping(daemon.address) | {"rule_files": [f"{tmp_path}/assets/alerts/*.rules.yml"]}
    config["alerting"] = {"alertmanagers": [{"static_configs": [{"targets": [f"127.0.0.1:{free_port()}"]}]}]}
    node.command("sinfo", "echo 'gpu1 gpu1.example.org 127.0.0.1 gpu:a100:4(S:0)'; echo 'cpu1 cpu1 cpu1 (null)'")
    with servers.prometheus(tmp_path / "prometheus", config) as prometheus:
        until(lambda: prometheus.query("up == 1") and prometheus.api("alertmanagers")["activeAlertmanagers"])
        hub.node_when(daemon.address, lambda row: row["state"] == "fresh")
        keys = {"prometheus_url": prometheus.url, "hub_url": hub.url, "hub_token_file": str(hub.token_file)}
        status, rows = check(**keys)
        assert (status, faults(rows)) == (0, [])
        assert [row[0] for row in rows] == ["targets", "targets", "rules", "hub", "hub", "mail"]

        node.command(
            "sinfo", "echo 'gpu1 gpu1 127.0.0.1 gpu:4'; echo 'gpu2 gpu2 127.0.0.2 gpu:4'; echo 'old x y gpu:1'"
        )
        daemon.stop()
        until(lambda: prometheus.query("up == 0"))
        hub.node_when(daemon.address, lambda row: row["state"] == "behind")
        status, rows = check(retired_nodes=["old"], **keys)
    missing = "of Slurm's 2 GPU nodes, no target is gpu2"
    down, *_, behind, _ = faults(rows)
    assert status == 1 and faults(rows) == [down, ("targets", missing), behind, ("hub", missing)]
    assert down == ("targets", f"of 1 target, no answer from {daemon.address}")
    assert "it is behind on" in behind[1] and "refused" in behind[1]
    assert not mailbox.received


def test_rules_of_another_version_no_alertmanager_and_no_targets(check, tmp_path):
    rules = {"groups": [{"name": "old", "rules": [{"alert": "GpuledgerJobIdle", "expr": "vector(0) > 1"}]}]}
    (tmp_path / "rules.yml").write_text(yaml.dump(rules))
    with servers.prometheus(tmp_path / "prometheus", {"rule_files": [f"{tmp_path}/rules.yml"]}) as prometheus:
        status, rows = check("--prometheus", prometheus.url)
    targets, missing, alertmanager = (finding for _, finding in faults(rows))
    assert status == 1 and "scrapes nothing in the job gpuledger" in targets
    assert "are not loaded" in missing and "GpuledgerJobIdle" not in missing and "no Alertmanager" in alertmanager


def test_each_server_that_fails_is_named_and_hides_no_other(check, node, mailbox):
    node.command("sinfo", "echo 'Unable to contact slurm controller' >&2; exit 1")
    mailbox.replies["gone@example.org"] = "550 No such user"
    nobody = f"127.0.0.1:{free_port()}"
    _, rows = check(prometheus_url=f"http://{nobody}", hub_url=f"http://{nobody}", admin_addresses=["gone@example.org"])
    assert faults(rows) == [
        ("slurm", "its nodes are not compared: Unable to contact slurm controller"),
        ("prometheus", f"cannot reach http://{nobody}: Connection refused"),
        ("hub", f"cannot reach http://{nobody}: Connection refused"),
        ("mail", f"{mailbox.address} refuses gone@example.org: 550 No such user"),
    ]
    assert faults(check(smtp_server=nobody)[1])[-1] == ("mail", f"cannot mail through {nobody}: Connection refused")

"""The daemon, the hub, `hub enforce`, the commands and a browser, on a lab server with the site's own command."""

import json
import socket
import subprocess
import sys
from contextlib import closing

import pytest
from axe_playwright_python.sync_playwright import Axe
from gpuledger.hub import loopback, tokens
from gpuledger.hub.database import Database

from tests.support.daemon import COMMAND, answer, gpuledger, refusal
from tests.support.hub_server import NODE_TOKEN
from tests.support.mail import smtp_server
from tests.support.node import ALICE, BOB
from tests.support.waiting import until

SITE = """
smtp_server: {smtp}
addresses: {{"{alice}": alice@example.org, "{bob}": bob@example.org}}
policy:
  mode: cancel
  warn_after: 2s
  cancel_after: 5s
  keep_at_once: 4h
  command: {command}
"""


class Lab:
    def __init__(self, serve, hubs, driver, node, directory, mailbox, *flags):
        self.mailbox, self.ran, self._directory = mailbox, directory / "ran", directory
        script = f"import sys; print(*sys.argv[1:], file=open({str(self.ran)!r}, 'a'))"
        command = json.dumps([sys.executable, "-c", script, "{pid}", "{user}"])
        (site := directory / "site.yml").write_text(
            SITE.format(smtp=mailbox.address, alice=ALICE, bob=BOB, command=command)
        )
        for card, pid, uid in zip(driver.cards, (100, 200), (ALICE, BOB), strict=True):
            node.process(pid, uid)
            card.start(pid)
        daemon = serve(config=f"hub_token_file: {node.write(directory / 'token', NODE_TOKEN)}")
        self.url = f"sqlite:///{directory}/hub.db"
        self.hub = hubs(self.url, [daemon.address], "--site", site, "--no-slurm", *flags, interval=0.4).start()
        self.enforce = [*COMMAND, "hub", "enforce", "--database", self.url, "--site", site, "--no-slurm"]
        until(lambda: len(self.log()["pending"]) == 2)
        self.jobs = {int(each["user"]): each["job"] for each in self.log()["pending"]}

    def log(self):
        return self.hub.get("/api/v1/policy/log").json()

    def token(self, uid, kind=tokens.SCRIPT):
        with closing(Database.open("", self.url)) as database:
            return tokens.issue(database, tokens.Caller(str(uid)), kind)

    def source(self, uid):
        (path := self._directory / f"token-{uid}").write_text(self.token(uid))
        return "--hub", self.hub.url, "--hub.token-file", path


@pytest.fixture
def lab(serve, hubs, driver, node, tmp_path):
    with smtp_server() as mailbox:
        yield lambda *flags: Lab(serve, hubs, driver, node, tmp_path, mailbox, *flags)


def test_one_user_keeps_a_job_with_the_button_and_the_other_job_ends(lab, page):
    lab = lab()
    admin, alices, bobs = lab.hub.source, lab.jobs[ALICE], lab.jobs[BOB]
    assert "`gpuledger hub enforce` does not run" in gpuledger("policy", "status", *admin).stdout
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{lab.hub.url}/sign-in/{lab.token(ALICE, tokens.LINK)}")
    page.get_by_role("button", name="Sign in").click()
    for path in ("/", "/policy", f"/jobs/{alices}"):
        page.goto(lab.hub.url + path)
        assert (
            "Unless it goes back to work, it will be ended at" in page.inner_text("main") and bobs not in page.content()
        )
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        assert not Axe().run(page).response["violations"]
    page.get_by_role("button", name=f"Keep job {alices}").click()
    assert "is kept until" in page.inner_text("main")
    assert "no running job" in refusal("keep", bobs, *lab.source(ALICE))
    assert "at most 4 h 00 min at once" in refusal("keep", alices, "--for", "5h", *lab.source(ALICE))
    assert answer("keep", alices, "--for", "3h", *lab.source(ALICE))["rows"][0]["left_seconds"] == pytest.approx(
        21 * 3600, abs=99
    )
    assert "only an admin" in refusal("policy", "pause", *lab.source(BOB))
    assert "root has asked for that (a try)" in gpuledger("policy", "pause", "--reason", "a try", *admin).stdout
    assert lab.hub.scrape().value("hub_policy_paused") == 1

    copies = [subprocess.Popen(lab.enforce, stderr=subprocess.PIPE, text=True) for _ in range(2)]
    try:
        until(lambda: not lab.log()["trouble"])
        assert not lab.ran.exists()
        assert gpuledger("policy", "resume", *admin).returncode == 0
        until(lambda: f"Your job {bobs} was ended: it was idle" in lab.mailbox.of("bob@example.org"))
    finally:
        for copy in copies:
            copy.terminate()
    assert [(copy.communicate()[1].count("Traceback"), copy.returncode) for copy in copies] == [(0, 0)] * 2
    assert lab.ran.read_text() == f"200 {BOB}\n"
    rows = answer("policy", "log", *lab.source(BOB))["rows"]
    assert {row["job"] for row in rows} == {bobs} and (rows[-1]["action"], rows[-1]["result"]) == ("command", "done")
    assert f"Job {bobs} of {BOB} was ended. It had done no work" in gpuledger("job", bobs, *lab.source(BOB)).stdout
    assert "The policy warned 2 jobs, and ended 1." in gpuledger("report", *admin).stdout
    assert "The policy warned 1 job, and ended 0." in gpuledger("report", "--format", "html", *lab.source(ALICE)).stdout
    header = gpuledger("policy", "log", "--format", "csv", *admin).stdout.splitlines()[0]
    assert header.startswith("job,user,action,at,")
    assert gpuledger("policy", "log", "--format", "csv", "--job", 999, *admin).stdout.splitlines() == [header]


def test_with_node_insecure_nothing_is_threatened(lab):
    rows = lab("--node.insecure").log()["rows"]
    assert {row["evidence"]["no_action"] for row in rows} == {"the connection to one of its nodes is not verified"}


@pytest.mark.parametrize("host", ["127.0.0.1", "::ffff:127.0.0.1"])
def test_on_loopback_the_kernel_tells_who_answers(monkeypatch, host):
    is_dual = ":" in host and socket.has_dualstack_ipv6()
    host, options = (host, {"family": socket.AF_INET6, "dualstack_ipv6": True}) if is_dual else ("127.0.0.1", {})
    with socket.create_server((host, 0), **options) as server:
        address = "127.0.0.1", server.getsockname()[1]
        with socket.create_connection(address) as client, server.accept()[0] as served:
            ends = client.getsockname(), address
            assert loopback.is_served_by_a_daemon(*ends)
            served.close()
            assert not loopback.is_served_by_a_daemon(*ends)
    for uid, is_trusted in ((ALICE, False), (65534, False), (61200, True)):
        monkeypatch.setattr(loopback, "_owner", lambda *_, uid=uid: uid)
        assert loopback.is_served_by_a_daemon(*ends) == is_trusted

"""The shipped units' commands, with other ports and paths."""

import re
import shlex
import subprocess
from contextlib import ExitStack
from datetime import UTC, datetime

import pytest
from pytest import approx

from scripts import servers, tools
from tests.support.churn import Churn
from tests.support.daemon import answer, get, gpuledger
from tests.support.grafana import DASHBOARDS, View
from tests.support.past import Past
from tests.support.rig import START, Rig
from tests.support.waiting import until


class Units:
    def __init__(self, stack, directory):
        self._stack, self._directory = stack, directory
        self.addresses = {port: servers.free_address() for port in ("8428", "8429", "8880", "9093")}
        assert gpuledger("assets", directory).returncode == 0
        self.server = servers.Prometheus(self.start("store", "8428", "-retentionPeriod=100y"))

    def command(self, name):
        text = (self._directory / f"deploy/victoriametrics/gpuledger-{name}.service").read_text().replace("\\\n", "")
        line = re.sub(r"127\.0\.0\.1:(\d+)", lambda port: self.addresses[port[1]], re.search("ExecStart=(.*)", text)[1])
        program, *flags = shlex.split(re.sub("/var/lib|/etc/gpuledger/assets", str(self._directory), line))
        return [tools.find(program), *flags]

    def start(self, name, port, *more):
        url = f"http://{self.addresses[port]}"
        self._stack.enter_context(
            servers.running([*self.command(name), *more], self._directory / f"{name}.log", f"{url}/health")
        )
        return url


@pytest.fixture
def units(tmp_path):
    with ExitStack() as stack:
        yield Units(stack, tmp_path)


def test_vmagent_scrapes_and_vmalert_evaluates_every_rule(units, serve, node, tmp_path):
    node.write(tmp_path / "deploy/prometheus/targets/c.yml", f"- targets: ['{serve().address}']")
    for path in tmp_path.glob("alerts/*.rules.yml"):
        path.write_text(re.sub(r"interval: \w+", "interval: 2s", path.read_text()))
    units.start("scraper", "8429")
    rules = servers.Prometheus(units.start("rules", "8880"))
    assert until(lambda: units.server.query("instance:gpuledger_gpus:count", nocache=1), 120) == {(): 2}
    assert {rule["lastError"] for group in rules.api("rules")["groups"] for rule in group["rules"]} == {""}


def test_rules_dashboards_and_report_give_the_true_totals(units, tmp_path):
    past, rig, churn = Past(tmp_path / "past"), Rig(interval=30), Churn(seed=1, users=5)
    past.scrape(churn.start(rig))
    for step in range(720):
        snapshot = churn.step(rig)
        if not 300 < step <= 320:
            past.scrape(snapshot)
    with past.prometheus(rules=False):
        samples = re.sub(r"\.(\d{3})$", r"\1", (tmp_path / "past/past.txt").read_text(), flags=re.M)  # milliseconds
    server = units.server
    server.post("api/v1/import/prometheus", samples.encode())

    since, end = (f"{datetime.fromtimestamp(at, UTC):%Y-%m-%dT%H:%M:%SZ}" for at in (START + 17, past.end))
    replay = [flag for flag in units.command("rules") if not flag.startswith(("-rule=", "-notifier"))]
    replay += [f"-replay.timeFrom={since}", f"-replay.timeTo={end}", "-replay.rulesDelay=1ms"]
    groups = (tmp_path / "alerts/recording.rules.yml").read_text().split("- name: ")[1:]
    for stage in (groups[:-3], *([group] for group in groups[-3:])):  # each reads what the one before recorded
        get(f"{server.url}/internal/force_flush")
        (tmp_path / "stage.yml").write_text("- name: ".join(["groups:\n", *stage]))
        subprocess.run([*replay, f"-rule={tmp_path}/stage.yml"], check=True, capture_output=True)
    get(f"{server.url}/internal/force_flush")
    get(f"{server.url}/internal/resetRollupResultCache")

    hours = approx({user: seconds / 3600 for user, seconds in churn.held.items()}, rel=1e-3)
    for days, at in ((1, rig.now.wall + 3600), (30, past.end), (90, past.end)):
        view = View(server, "users", days * 86400, at)
        assert view.column("Users by wasted hours", "user", "Allocated h") == hours
        assert view.figure("Allocated GPU-hours") == approx(sum(churn.held.values()) / 3600, rel=1e-3)
    assert sum(view.column("GPU-hours by week", "week").values()) == approx(sum(churn.busy.values()) / 3600, rel=1e-3)
    for name in DASHBOARDS:
        view = View(server, name, 6 * 3600, rig.now.wall)
        assert any(view.everything().values())
    report = answer("report", "--prometheus", server.url, "--since", f"@{START - 60}", "--until", f"@{past.end}")
    assert {row["user"]: row["allocated_hours"] for row in report["rows"]} == hours

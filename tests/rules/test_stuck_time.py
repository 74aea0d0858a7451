"""Stuck time is waste, and the same in the ledger, in the scraped counters and in the rules. Each case is a cluster."""

import shutil

import pytest
from gpuledger import api
from gpuledger.assets import job_alerts
from gpuledger.devices.records import Activity, Process, Reading
from gpuledger.devices.sensors import Sensor
from gpuledger.outputs import samples
from gpuledger.settings.site import SiteSettings
from pytest import approx

from tests.support.grafana import View
from tests.support.past import Past
from tests.support.rig import START, A, Rig, census, job

MINUTES, HANGS_AT, WIPED_AT = 300, 120, 200
END = START + 60 * MINUTES
STUCK = 60 * (MINUTES - HANGS_AT - 30)
CARD, JOB = A._replace(power_limit_watts=400), job(1, "alice", A)
MISSED = {
    "plain": (),
    "gap": range(125, 170),
    "new": range(200),
    "wiped": (),
    "wiped, gap": range(WIPED_AT + 5, WIPED_AT + 45),
    "old": (),
}
"""The minutes with no scrape. The counter appears in minute 135, and grows from 150."""


def spinning(minute):
    watts, memory = (80, 0) if minute > HANGS_AT else (300, 0.4)
    values = {(Sensor.POWER,): watts, (Sensor.POWER_LIMIT,): 400}
    return [Reading(CARD, {"": Activity(1, (Process(1),), None, memory)}, values, watts)]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("stuck")


@pytest.fixture(scope="module")
def server(directory):
    past, seen = Past(directory / "prom"), census(JOB, pids={1: JOB})
    for cluster, missed in MISSED.items():
        (state := directory / cluster).mkdir()
        with pytest.MonkeyPatch.context() as patch:
            if cluster == "old":
                patch.setattr(samples, "__version__", "0.2.0")
            rig = Rig(state, interval=60, **({"stuck_power_ratio": 0} if cluster == "old" else {}))
            for minute in range(MINUTES + 1):
                snapshot = rig.step(spinning(minute), seen, 60 * bool(minute))
                if minute not in missed:
                    past.scrape(snapshot, cluster)
                if minute == WIPED_AT and cluster.startswith("wiped"):
                    rig.store.close()
                    shutil.rmtree(state)
                    state.mkdir()
                    rig.reboot(0.5)
                    rig.step(spinning(minute), seen, 0)
    with past.prometheus(shards=2) as prometheus:
        yield prometheus


def total(books, since=0, until=MINUTES + 1):
    return books.report(since=f"@{START + 60 * since}", until=f"@{START + 60 * until}")["total"]


BOOKED = {"plain": STUCK, "gap": STUCK, "new": 6000, "wiped": STUCK - 1800, "wiped, gap": STUCK - 1800}
"""A new Prometheus leaves out the past, and a wiped ledger waits another half hour."""


@pytest.mark.parametrize("rule", ["user:step1m", "user:step1d", "account:step1h", "partition:step1m", "model:step1d"])
def test_the_rules_lose_no_hour_and_count_none_twice(server, rule):
    name = rule.replace(":", ":gpuledger_stuck_seconds:")
    assert server.query(f"sum by (cluster) (sum_over_time({name}[30d]))", "cluster", time=END + 3 * 86400) == approx(
        BOOKED, abs=1
    )


@pytest.mark.parametrize("cluster", MISSED)
def test_nor_does_a_report(server, cluster):
    """It also has what came before the first scrape, since the counters began in its period."""
    found = total(api.connect(prometheus=server.url, cluster=cluster))
    assert 3600 * found["stuck_hours"] == approx({**BOOKED, "new": STUCK, "old": 0}[cluster], abs=1)


@pytest.mark.parametrize(
    ("cluster", "period"), [("plain", (100, 301)), ("plain", (0, 130)), ("gap", (100, 301)), ("gap", (180, 240))]
)
def test_both_sources_agree(server, directory, cluster, period):
    scraped, booked = api.connect(prometheus=server.url, cluster=cluster), api.connect(state_dir=directory / cluster)
    found, expected = total(scraped, *period), total(booked, *period)
    for key in ("stuck_hours", "wasted_hours", "efficiency"):
        assert found[key] == approx(expected[key], abs=0.02)


def test_periods_that_meet_in_the_gap_share_its_hours(server):
    books = api.connect(prometheus=server.url, cluster="gap")
    before, after = total(books, 0, 165), total(books, 165, 172)
    assert 0 < after["stuck_hours"] <= after["busy_hours"]
    assert before["stuck_hours"] + after["stuck_hours"] == approx(22 / 60)


def alerts(server, name, minute, **site):
    """By cluster, the seconds that each rule would still wait."""
    return [
        (cluster, alert.hold)
        for alert in job_alerts.waste(SiteSettings(**site))
        if alert.name == name
        for cluster in server.query(alert.expr, "cluster", time=START + 60 * minute)
        if cluster in ("plain", "old")
    ]


def test_the_alert_follows_a_node_that_judges_and_the_signs_elsewhere(server):
    assert alerts(server, "GpuledgerJobStuck", 149) == [("old", 1800)]
    assert alerts(server, "GpuledgerJobStuck", 152) == [("plain", 0), ("old", 1800)]


def test_thresholds_in_the_site_file_hold_for_all_nodes(server):
    assert sorted(alerts(server, "GpuledgerJobStuck", 149, stuck_after=600)) == [("old", 600), ("plain", 600)]
    assert not alerts(server, "GpuledgerJobStuck", 200, stuck_power_ratio=0.1)


def test_the_weekly_alert_and_the_dashboards_have_the_reports_efficiency(server, directory):
    efficiency = total(api.connect(state_dir=directory / "plain"))["efficiency"]
    assert efficiency == approx(0.5)
    weekly = job_alerts.waste(SiteSettings(low_efficiency_ratio=1.1, low_efficiency_hours=1, exempt_users=("x",)))[-1]
    found = server.query(weekly.expr, "cluster", time=END + 86400)
    assert (found["plain"], found["old"]) == approx((efficiency, 1))
    for cluster, share, hours in (("plain", efficiency, STUCK / 3600), ("old", 1, 0)):
        users, user, whole, one = (
            View(server, name, 86400, END + 600, cluster=cluster) for name in ("users", "user", "cluster", "job")
        )
        assert [view.figure("Stuck GPU-hours") for view in (users, user, whole, one)] == approx([hours] * 4)
        assert users.column("Users by wasted hours", "user") == approx({"alice": hours})
        assert [view.figure("Efficiency") for view in (users, user)] == approx([share] * 2)
        assert user.column("Jobs", "jobid", "Efficiency") == approx({"1": share})
        assert one.column("GPUs of job 1", "user", "Efficiency") == approx({"alice": share})

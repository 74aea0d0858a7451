"""The commands and the generated rules, on the same jobs, call the same ones idle, stuck and exempt."""

import pytest
from gpuledger import api
from gpuledger.assets import job_alerts
from gpuledger.definitions import exempt, idle
from gpuledger.devices.records import Activity, Card, Process, Reading
from gpuledger.devices.sensors import Sensor
from gpuledger.inputs.times import Period
from gpuledger.ledger.accounts import SECOND
from gpuledger.settings.site import SiteSettings

from tests.support.past import Past
from tests.support.rig import START, Rig, census, job

SITE = SiteSettings(exempt_users=("svc-*", "a.b"), exempt_partitions=("viz",), exempt_jobs=("50", "9"))
LIMIT, SECONDS = 400, 7200
LOW, HIGH = 0.9 * SITE.stuck_power_ratio, 1.1 * SITE.stuck_power_ratio
JOBS = {
    # Busy, share of the power limit, memory activity, and what else the job is.
    1: (1, LOW, 0, {}),
    2: (1, HIGH, 0, {}),
    3: (1, LOW, 2 * SITE.stuck_memory_ratio, {}),
    4: (0.94, LOW, 0, {}),
    5: (0, LOW, 0, {}),
    6: (0, LOW, 0, {"user": "svc-ci"}),
    7: (0, LOW, 0, {"user": "axb"}),
    8: (0, LOW, 0, {"partition": "viz"}),
    9: (0, LOW, 0, {}),
    10: (0, LOW, 0, {"array_id": "50_2"}),
    11: (0, LOW, 0, {"array_id": "500_2"}),
    12: (1, LOW, 0, {"user": "a.b"}),
    13: (0, LOW, 0, {"suspended": True}),
    14: (0, LOW, 0, {"encoder": 1}),
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("definitions")
    past, rig, readings, owners = Past(directory / "prom"), Rig(directory, interval=60), [], {}
    for number, (busy, power, memory, about) in JOBS.items():
        card = Card(f"GPU-{number}", number, number, "A100", power_limit_watts=LIMIT)
        values = {(Sensor.POWER,): power * LIMIT, (Sensor.POWER_LIMIT,): LIMIT}
        details = {"user": "alice"} | about
        activity = Activity(busy, (Process(number),), None, memory, details.pop("encoder", 0))
        readings.append(Reading(card, {"": activity}, values, power * LIMIT))
        owners[number] = job(number, details.pop("user"), card, **details)
    for seconds in (0, *[60] * (SECONDS // 60)):
        past.scrape(rig.step(readings, census(*owners.values(), pids=owners), seconds))
    with past.prometheus(rules=False) as server:
        yield server, api.connect(state_dir=directory, site=SITE), rig.snapshot.accounts


def alerted(server, name, site):
    queries = (alert.expr for alert in job_alerts.waste(site) if alert.name == name)
    return {int(number) for query in queries for number in server.query(query, "jobid", time=START + SECONDS)}


def test_idle(cluster):
    server, _, accounts = cluster
    quiet = {int(key[0]): holding.quiet / SECOND for (key, _), holding in accounts.holdings.items()}
    ours = {number for number, seconds in quiet.items() if idle.is_idle(seconds, SITE.idle_after)}
    assert alerted(server, "GpuledgerJobIdle", SiteSettings()) == ours == set(range(5, 12))


def test_stuck(cluster):
    server, books, _ = cluster
    findings = {
        number: books.job(number, since=f"@{START}", until=f"@{START + SECONDS}")["findings"] for number in JOBS
    }
    ours = {number for number, found in findings.items() if any(finding["kind"] == "stuck" for finding in found)}
    assert alerted(server, "GpuledgerJobStuck", SiteSettings()) == ours == {1, 12}
    assert alerted(server, "GpuledgerJobStuck", SiteSettings(stuck_after=600)) == ours, "judged from the signs"


def test_exempt(cluster):
    server, books, _ = cluster
    ours = {int(use.jobid) for use in books.history.uses(Period(START, START + SECONDS)) if exempt.is_exempt(use, SITE)}
    names = ("GpuledgerJobIdle", "GpuledgerJobStuck")
    spared = {
        number for name in names for number in alerted(server, name, SiteSettings()) - alerted(server, name, SITE)
    }
    assert spared == ours == {6, 8, 9, 10, 12}

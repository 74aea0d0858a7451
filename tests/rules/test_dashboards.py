"""Every panel's query on a real Prometheus, with totals that are known beforehand."""

import json
import math
import re
import subprocess

import pytest
import yaml
from gpuledger.assets import recording
from gpuledger.common.units import STATE_COLOURS
from gpuledger.devices.records import Activity, DeviceSample, Process, Xid
from gpuledger.devices.sensors import Sensor
from gpuledger.jobs.records import HostUsage
from gpuledger.outputs.families import FAMILIES
from gpuledger.settings.site import SiteSettings
from pytest import approx

from scripts import backfill, servers, tools
from scripts.servers import REPOSITORY
from tests.support.grafana import DASHBOARDS, View
from tests.support.past import Past
from tests.support.rig import START, A, B, Rig, census, job, key, reading

HOURS = 54
END = START + HOURS * 3600
KINDS = {
    Sensor.CLOCK: "sm",
    Sensor.PCIE_TRAFFIC: "receive",
    Sensor.NVLINK_TRAFFIC: "receive",
}
LEVELS = "UTILIZATION MEMORY_ACTIVITY SM_ACTIVITY TENSOR_ACTIVITY MEMORY_BANDWIDTH MEMORY_USED FAN_SPEED REMAP_PENDING"
VALUES = {(Sensor[name],): 1 for name in (*LEVELS.split(), "TEMPERATURE", "MEMORY_TEMPERATURE", "POWER", "POWER_LIMIT")}
VALUES |= dict.fromkeys(KINDS.items(), 1) | {(Sensor.REMAPPED_ROWS, "corrected"): 1}
HOST = HostUsage._make([1] * len(HostUsage._fields))
NOT_SHOWN = {
    "gpu_first_seen_timestamp_seconds": "it serves the recording rules",
    "gpu_memory_reserved_bytes": "no job can use it, and it does not change",
    "mig_share_ratio": "the instance's profile says it",
    "job_run_end_timestamp_seconds": "Job covers all runs, and `gpuledger job` splits them",
    "job_run_gpu_seconds_total": "the same",
    "job_run_dormant_seconds_total": "the same",
    "job_run_stuck_seconds_total": "the same",
    "job_run_memory_active_seconds_total": "the same",
    "job_run_energy_joules_total": "the same",
    "user_sm_active_seconds_total": "User has it for each job, and a sum for all users would need another costly rule",
    "collector_duration_seconds": "it is for whoever debugs the daemon",
    "dropped_readings_total": "the same",
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Two nodes, scraped each 60 s and each 15 s. Alice's job keeps two GPUs 75% busy; Bob's leaves one."""
    past = Past(tmp_path_factory.mktemp("prom"))
    alice, bob = job(11, "alice", A, app="train.py"), job(22, "bob", B, account="other", app="idle.py")
    activity = {"": Activity(0.75, (Process(1, 2**30),), 0.5, 0.5, tensor_active=0.2)}
    working = reading(A, 0, watts=100)._replace(activity=activity, fast_values=VALUES)
    for name, scrapes, jobs in (("n1", 60, [alice, bob]), ("n2", 15, [alice])):
        rig = Rig(interval=60, node=name)
        for number, seconds in enumerate([0, *[scrapes] * (HOURS * 3600 // scrapes)]):
            slowed = {(Sensor.THROTTLED_TIME, "hw_thermal"): number}
            readings = working._replace(totals=slowed), reading(B, 0, watts=100)
            survey = DeviceSample(readings, xids=(Xid(A.uuid, 48),) if rig.now.wall == END - 600 else ())
            past.scrape(rig.step(survey, census(*jobs, pids={1: alice}), seconds, {key(alice): HOST}))
    with past.prometheus() as prometheus:
        yield prometheus


@pytest.mark.parametrize("name", sorted(DASHBOARDS))
def test_every_query_answers(server, name):
    for target, rows in View(server, name, 6 * 3600, END).everything().items():
        values = [value for _, row in rows for value in row]
        assert values and all(map(math.isfinite, values)), target


def test_totals_do_not_depend_on_the_range(server):
    for hours in (1, 6, 50):
        views = {name: View(server, name, hours * 3600, END) for name in DASHBOARDS}
        cluster, users, user, one_job = (views[name] for name in ("cluster", "users", "user", "job"))
        now = [cluster.figure(title) for title in ("GPUs installed", "Allocated now", "Busy now")]
        assert now == approx([4, 3, 1.5])
        assert cluster.figure("Idle GPU-hours") == approx(1.5 * hours)
        assert cluster.figure("Of which dormant") == approx(hours)
        assert cluster.figure("Energy, kWh") == approx(0.4 * hours)
        assert min(cluster.rows("Power")[0][1]) == approx(400) == max(cluster.rows("Power")[0][1])
        stacked = [cluster.rows("GPUs in each state", state)[0][1][-1] for state in range(6)]
        assert stacked == approx([1.5, 1.5, 0, 0, 1, 0])
        assert cluster.column("Worst idle jobs now (up to 20)", "jobid") == {"22": approx(HOURS - 0.25)}
        assert users.variables["grain"] == ("1h" if hours == 50 else "1m")
        assert users.column("Users by wasted hours", "user") == approx({"bob": hours, "alice": 0})
        assert users.column("Users by wasted hours", "user", "Efficiency") == approx({"bob": 0, "alice": 0.75})
        assert users.column("Accounts", "account", "Allocated h") == approx({"lab": 2 * hours, "other": hours})
        assert user.figure("Allocated GPU-hours") == approx(2 * hours)
        assert (one_job.figure("GPUs held"), one_job.figure("GPU-hours")) == (2, approx(2 * HOURS))
        assert one_job.column("Activity", "instance") == approx({"n1": 0.75, "n2": 0.75})
        assert views["node"].states("What each GPU did", "gpu") == {"0": "50-75% busy", "1": "dormant"}
        assert sum(user.column("Jobs", "jobid", "Allocated h").values()) == approx(2 * hours, abs=0.04)
        assert set(views["health"].column("Jobs that were on the card", "jobid")) == {"11"}

    later = View(server, "users", 90 * 86400, END + 3 * 86400)
    assert later.variables["grain"] == "1d"
    assert later.figure("Allocated GPU-hours") == approx(3 * HOURS)
    assert later.column("GPU-hours by month", "shown") == {"2023-11 (partial)": approx(1.5 * HOURS)}
    weeks = later.column("GPU-hours by week", "shown")
    assert weeks == {"2023-11-13 (partial)": approx(1.5 * HOURS), "2023-11-20 (no data)": 0}


def test_cost_takes_the_sites_price_and_currency_or_is_not_given(server):
    site = SiteSettings(currency="NOK", price_per_gpu_hour=12.5)
    for name, idle_hours in (("cluster", 1.5), ("users", 1.5), ("user", 0.5)):
        assert View(server, name, 3600, END).shown("Cost of idle hours, USD") == "no price set"
        assert View(server, name, 3600, END, site).shown("Cost of idle hours, NOK") == approx(12.5 * idle_hours)
    users = View(server, "users", 3600, END, price="3")
    assert users.column("Users by wasted hours", "user", "Cost") == approx({"alice": 6, "bob": 3})


def test_the_account_filter_holds_for_every_table(server):
    view = View(server, "users", 3600, END, account="other")
    assert view.column("Partitions", "partition", "Allocated h") == approx({"main": 1})
    assert view.figure("Users") == 1


def imported(directory, lines):
    (directory / "past.txt").write_text("".join(lines) + "# EOF\n")
    backfill.load(directory, directory / "past.txt")
    return servers.prometheus(directory, {})


def test_only_a_whole_week_goes_unmarked(tmp_path):
    """Three weeks from a Monday: whole, short of three hours, and unfinished."""
    monday, labels = 1_699_833_600, '{cluster="c",account="lab",state="busy"}'
    recorded = [hour for hour in range(16 * 24) if hour not in (200, 201, 202)]
    lines = [
        f"{level}:gpuledger_gpu_seconds:step1h{labels} 3600 {monday + 3600 * hour + 17}\n"
        for level in ("cluster", "account")
        for hour in recorded
    ]
    with imported(tmp_path, lines) as prometheus:
        weeks = View(prometheus, "users", 86400, monday + 16 * 86400 - 1).column("GPU-hours by week", "shown")
    assert weeks == {"2023-11-13": 168, "2023-11-20 (partial)": 165, "2023-11-27 (partial)": 48}


def test_steps_from_before_the_gpus_were_counted_are_still_plotted(tmp_path):
    steps = 'cluster:gpuledger_gpu_seconds:step1m{state="busy"} 120'
    with imported(tmp_path, [f"{steps} {START + 60 * minute + 17}\n" for minute in range(60)]) as prometheus:
        ((_, busy),) = View(prometheus, "cluster", 3600, START + 3600).rows("GPUs in each state")
    assert busy == approx([2] * 6)


def test_every_metric_is_on_a_dashboard_or_has_a_reason_not_to_be():
    queries = [target["expr"] for board in DASHBOARDS.values() for p in board["panels"] for target in p["targets"]]
    read = set(re.findall(r"[\w:]+", " ".join(queries)))
    rules = [rule for group in recording.groups() for rule in group["rules"]]
    through_rules = {name for r in rules if r["record"] in read for name in re.findall(r"\w+_total", r["expr"])}
    variables = set(re.findall(r"\w+", json.dumps([board["templating"] for board in DASHBOARDS.values()])))
    assert {name for name in FAMILIES if f"gpuledger_{name}" not in read | through_rules | variables} == set(NOT_SHOWN)


@pytest.mark.parametrize("name", sorted(DASHBOARDS))
def test_a_dashboard_needs_nothing_filled_in_and_keeps_the_conventions(name):
    dashboard, text = DASHBOARDS[name], json.dumps(DASHBOARDS[name])
    defined = {variable["name"] for variable in dashboard["templating"]["list"]}
    assert set(re.findall(r"\$\{?([A-Za-z]\w*)", text)) <= defined
    assert {f"gpuledger-{other}" for other in DASHBOARDS} >= set(re.findall(r"/d/([\w-]+)", text))
    assert dashboard["editable"] is False
    for panel in dashboard["panels"]:
        assert panel["description"] and panel["datasource"]["uid"] == "${datasource}"
        for override in panel["fieldConfig"]["overrides"]:
            if colour := STATE_COLOURS.get(override["matcher"]["options"]):
                assert override["properties"][0]["value"]["fixedColor"] == colour


def test_compose_accepts_the_stack_and_its_mounts_exist():
    command = [
        tools.find("docker-compose"),
        "-f",
        REPOSITORY / "deploy/compose/compose.yml",
        "--profile=node",
        "config",
    ]
    services = yaml.safe_load(subprocess.run(command, capture_output=True, text=True, check=True).stdout)["services"]
    assert set(services) == {"prometheus", "alertmanager", "grafana", "gpuledger", "gpuledger-amd"}
    mounts = [volume.split(":")[0] for service in services.values() for volume in service["volumes"]]
    own = [mount for mount in mounts if mount.startswith(str(REPOSITORY))]
    assert own and all((REPOSITORY / mount).is_dir() for mount in own)

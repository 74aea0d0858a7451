"""Every panel's query on a real Prometheus, with totals that are known beforehand."""

import json
import math
import re
import subprocess

import pytest
import yaml
from gpuledger.common.units import STATE_COLOURS
from gpuledger.devices.records import Activity, DeviceSample, Process, Xid
from gpuledger.devices.sensors import Sensor
from pytest import approx

from scripts import tools
from scripts.servers import REPOSITORY
from tests.support.grafana import DASHBOARDS, View
from tests.support.past import Past
from tests.support.rig import START, A, B, Rig, census, job, reading

HOURS = 54
END = START + HOURS * 3600
VALUES = {(sensor,): 1 for sensor in (Sensor.UTILIZATION, Sensor.MEMORY_USED, Sensor.TEMPERATURE)} | {
    (Sensor.MEMORY_ACTIVITY,): 0.5,
    (Sensor.CLOCK, "sm"): 1e9,
    (Sensor.POWER,): 100,
    (Sensor.REMAP_PENDING,): 1,
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Two nodes, scraped each 60 s and each 15 s. Alice's job keeps two GPUs 75% busy; Bob's leaves one."""
    past = Past(tmp_path_factory.mktemp("prom"))
    alice, bob = job(11, "alice", A, app="train.py"), job(22, "bob", B, account="other", app="idle.py")
    working = reading(A, 0, watts=100)._replace(activity={"": Activity(0.75, (Process(1, 2**30),))}, fast_values=VALUES)
    for name, scrapes, jobs in (("n1", 60, [alice, bob]), ("n2", 15, [alice])):
        rig = Rig(interval=60, node=name)
        for number, seconds in enumerate([0, *[scrapes] * (HOURS * 3600 // scrapes)]):
            slowed = {(Sensor.THROTTLED_TIME, "hw_thermal"): number}
            readings = working._replace(totals=slowed), reading(B, 0, watts=100)
            survey = DeviceSample(readings, xids=(Xid(A.uuid, 48),) if rig.now.wall == END - 600 else ())
            past.scrape(rig.step(survey, census(*jobs, pids={1: alice}), seconds))
    with past.prometheus() as prometheus:
        yield prometheus


def test_every_query_answers_and_totals_do_not_depend_on_the_range(server):
    """Case 30."""
    for hours in (1, 6, 50):
        views = {name: View(server, name, hours * 3600, END) for name in DASHBOARDS}
        for name, view in views.items():
            for title, panel in view.panels.items():
                for target in range(len(panel["targets"])):
                    values = [value for _, row in view.rows(title, target) for value in row]
                    assert values and all(map(math.isfinite, values)), (name, title, target, hours)
        cluster, users, user, one_job = (views[name] for name in ("cluster", "users", "user", "job"))
        now = [cluster.figure(title) for title in ("GPUs installed", "Allocated now", "Busy now")]
        assert now == approx([4, 3, 1.5])
        assert cluster.figure("Idle GPU-hours") == approx(1.5 * hours)
        assert cluster.figure("Of which dormant") == approx(hours)
        assert cluster.figure("Cost of idle hours") == approx(2 * 1.5 * hours)
        assert cluster.figure("Energy, kWh") == approx(0.4 * hours)
        assert min(cluster.rows("Power")[0][1]) == approx(400) == max(cluster.rows("Power")[0][1])
        stacked = [cluster.rows("GPUs in each state", state)[0][1][-1] for state in range(6)]
        assert stacked == approx([1.5, 1.5, 0, 0, 1, 0])
        assert cluster.column("Worst idle jobs now", "jobid") == {"22": approx(HOURS - 0.25)}
        assert users.variables["grain"] == ("1h" if hours == 50 else "1m")
        assert users.column("Users by dormant hours", "user") == approx({"bob": hours, "alice": 0})
        assert users.column("Users by dormant hours", "user", 3) == approx({"bob": 0, "alice": 0.75})
        assert users.column("Accounts", "account", 2) == approx({"lab": 2 * hours, "other": hours})
        assert user.figure("Allocated GPU-hours") == approx(2 * hours)
        assert (one_job.figure("GPUs held"), one_job.figure("GPU-hours")) == (2, approx(2 * HOURS))
        assert one_job.column("Activity", "instance") == approx({"n1": 0.75, "n2": 0.75})
        assert views["node"].column("Who held each GPU", "user") == {"alice": 2, "bob": 1}
        assert set(views["health"].column("Jobs that were on the card", "jobid")) == {"11"}

    later = View(server, "users", 90 * 86400, END + 3 * 86400)
    assert later.variables["grain"] == "1d"
    assert later.figure("Allocated GPU-hours") == approx(3 * HOURS)
    assert later.column("GPU-hours by month", "month") == {"2023-11": approx(1.5 * HOURS)}
    assert later.column("GPU-hours by week", "week") == {"2023-11-13": approx(1.5 * HOURS)}


@pytest.mark.parametrize("name", sorted(DASHBOARDS))
def test_a_dashboard_needs_nothing_filled_in_and_keeps_the_conventions(name):
    """Case 29."""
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
    assert set(services) == {"prometheus", "alertmanager", "grafana", "gpuledger"}
    mounts = [volume.split(":")[0] for service in services.values() for volume in service["volumes"]]
    own = [mount for mount in mounts if mount.startswith(str(REPOSITORY))]
    assert own and all((REPOSITORY / mount).is_dir() for mount in own)

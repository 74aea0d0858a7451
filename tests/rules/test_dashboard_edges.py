"""What the dashboards say with no data, a silent node or a gap, and of jobs that go wrong. Each is a cluster here."""

from collections import Counter

import pytest
from gpuledger import api
from gpuledger.devices.records import Activity, Card, DeviceSample, Instance, Process, Reading, Xid
from gpuledger.devices.sensors import Sensor
from gpuledger.jobs.records import HostUsage
from gpuledger.ledger.accounts import SECOND
from pytest import approx

from dashboards.generator.job_states import STRAY
from tests.support.grafana import DASHBOARDS, View
from tests.support.past import Past
from tests.support.rig import START, A, B, Rig, census, job, key, reading

MINUTES, HOUR, GIB = 240, 3600, 2**30
END = START + 60 * MINUTES
GAP = range(120, 165)
WORST = "Worst idle jobs now (up to 20)"
CARDS = [Card(f"GPU-{i}", i, i, "H100", "550", memory_bytes=80 * GIB, power_limit_watts=400) for i in range(13)]
MIG = Card(
    "GPU-M", 0, 0, "H100", "535", slices=7, instances=(Instance("1", 3, "3g"), Instance("2", 2), Instance("3", 2))
)


def work(card, busy, watts=300, memory=0.4, gib=1):
    values = {(Sensor.POWER,): watts, (Sensor.POWER_LIMIT,): 400, (Sensor.MEMORY_TOTAL,): 80 * GIB}
    return Reading(card, {"": Activity(busy, (Process(card.gpu + 1, gib * GIB),), None, memory)}, values, watts)


def troubled_jobs(minute):
    """By job ID, the readings of its cards."""
    spinning = {"busy": 1, "watts": 80, "memory": 0}
    jobs = {
        1: [work(CARDS[0], 0.35)],
        2: [work(CARDS[1], **spinning) if minute > 60 else work(CARDS[1], 0.9)],
        3: [work(CARDS[2], 0)],
        4: [work(CARDS[3], 0.9), work(CARDS[4], 0)],
        5: [work(CARDS[5], 0.9 * (minute < 100))],
        6: [work(CARDS[6], 0.9, gib=79)],
        7: [work(CARDS[7], None)],
        8: [work(CARDS[8], 0.9 * (minute < 50))],
        9: [work(CARDS[9], **spinning) if minute > MINUTES - 20 else work(CARDS[9], 0.9)],
        10: [work(CARDS[10], 0.9 * (minute > MINUTES - 2))],
        12: [work(CARDS[12], **spinning) if 60 < minute <= 150 else work(CARDS[12], 0.9)],
    }
    return jobs | ({11: [work(CARDS[11], **spinning)]} if 30 <= minute < 90 else {})


def record_jobs(past, directory):
    rig = Rig(directory, interval=60)
    for minute in range(MINUTES + 1):
        jobs, readings, owners = troubled_jobs(minute), {card: reading(card, 0) for card in CARDS}, {}
        for number, own in jobs.items():
            readings |= {one.card: one for one in own}
            owners |= {one.card.gpu + 1: job(number, "alice", *(one.card for one in own)) for one in own}
        xids = (Xid(CARDS[8].uuid, 79), Xid(CARDS[8].uuid, 31)) if minute == 50 else ()
        seen = census(*owners.values(), pids=owners)
        hosts = {key(owners[13]): HostUsage(minute * 60 * SECOND, 1, cores=4, memory_peak_bytes=GIB)}
        snapshot = rig.step(DeviceSample(tuple(readings.values()), xids=xids), seen, 60 * bool(minute), hosts)
        if not MINUTES - 18 <= minute <= MINUTES - 17:
            past.scrape(snapshot, "jobs")


def record_mig(past):
    rig, first, second = Rig(interval=60, node="mig"), job(1, "bob", (MIG.uuid, "1")), job(2, "carol", (MIG.uuid, "2"))
    activity = {"1": Activity(1, (Process(1),)), "2": Activity(None, (Process(2),)), "3": Activity(0, ())}
    seen = census(first, second, job(3, "bob", B), job(4, "carol", B), pids={1: first, 2: second})
    values = {(Sensor.INSTANCE_SM_ACTIVITY, "1"): 0.5, (Sensor.INSTANCE_UTILIZATION, "1"): 1}
    readings = [Reading(MIG, activity, values), reading(B._replace(driver="535"), 0)]
    for minute in range(MINUTES + 1):
        past.scrape(rig.step(readings, seen, 60 * bool(minute)), "mig")


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("edges")


@pytest.fixture(scope="module")
def server(directory):
    past = Past(directory / "prom")
    record_jobs(past, directory)
    record_mig(past)
    missed = {("gap", "n1"): (), ("gap", "n2"): GAP, ("silent", "n1"): (), ("silent", "n2"): range(120, 999)}
    for (cluster, node), minutes in (missed | {("silent", "dead"): range(999)}).items():
        rig, running = Rig(interval=60, node=node), job(int(node == "n2"), "dave", A)
        for minute in range(MINUTES + 1):
            readings = [reading(A, 1, 1, watts=100), reading(B, 0, watts=100)]
            snapshot = rig.step(readings, census(running, pids={1: running}), 60 * bool(minute))
            (past.fail if minute in minutes else past.scrape)(snapshot, cluster)
    with past.prometheus() as prometheus:
        yield prometheus


def stack(view, title):
    """By time, the sum of a graph's lines."""
    heights = Counter()
    for target in range(len(view.panels[title]["targets"])):
        for _, values in view.series(title, target):
            heights.update(values)
    return heights


@pytest.mark.parametrize("name", sorted(DASHBOARDS))
def test_no_data_is_no_good_news(server, name):
    view = View(server, name, HOUR, END, cluster="absent")
    answers = {title: rows for (title, _), rows in view.everything().items() if rows}
    assert [labels["text"] for labels, _ in answers.pop("Readings")] == ["no live data"]
    assert not answers
    assert all(panel["fieldConfig"]["defaults"]["noValue"].startswith("no data") for panel in view.panels.values())


def test_a_past_is_not_taken_for_the_present(server):
    cluster, health = (View(server, name, 6 * HOUR, END + HOUR, cluster="gap") for name in ("cluster", "health"))
    assert set(cluster.column("Readings", "text")) == {"no live data"}
    for title in ("Allocated now", "Jobs with a dormant GPU", "Jobs probably stuck", WORST, "Stuck jobs now"):
        assert not cluster.rows(title)
    assert not health.rows("Need attention") and not health.rows("What to do")
    assert cluster.figure("Range recorded") == approx(4 / 6)


def test_good_news_is_given_where_there_is_data(server):
    cluster, health = (View(server, name, HOUR, END, cluster="gap") for name in ("cluster", "health"))
    assert set(cluster.column("Readings", "text")) == {"measured"}
    assert set(cluster.column(WORST, "state")) == {"none found"}
    assert cluster.figure("Jobs with a dormant GPU") == health.figure("Need attention") == 0
    assert set(health.column("What to do", "fault")) == {"none found"}


def test_catching_up_on_a_gap_shows_no_more_gpus_than_there_are(server):
    for minute in range(GAP.stop - 2, GAP.stop + 8):
        view = View(server, "cluster", HOUR, START + 60 * minute + 20, cluster="gap")
        assert view.figure("GPUs installed") == 4
        assert view.figure("Allocated now") == approx(2 if minute > GAP.stop else 1)
    cluster, user = (View(server, name, 3 * HOUR, END, cluster="gap") for name in ("cluster", "user"))
    assert list(stack(cluster, "GPUs in each state").values()) == approx([4] * 18)
    assert max(cluster.rows("GPUs in each state", 6)[0][1]) == 2
    assert max(stack(cluster, "Power").values()) == approx(400)
    assert max(stack(user, "GPUs held by dave").values()) == approx(2)
    assert user.figure("Allocated GPU-hours") == approx(6)
    assert cluster.figure("Range recorded") == approx(1)


def test_a_silent_node_is_named_and_its_gpus_are_missed(server):
    cluster, health = (View(server, name, HOUR, END, cluster="silent") for name in ("cluster", "health"))
    assert set(cluster.column("Readings", "text")) == {"2 nodes silent"}
    assert (cluster.figure("GPUs installed"), cluster.figure("Range recorded")) == (4, approx(0.5))
    assert set(health.column("What to do", "instance")) == {"n2", "dead"}
    node = View(server, "node", 3 * HOUR, END, cluster="silent", instance="n2")
    assert set(node.column("Readings", "text")) == {"no live data", "1 node silent"}
    assert node.states("What each GPU did", "gpu") == {"0": "no data", "1": "no data"}
    its_job = View(server, "job", 3 * HOUR, END, cluster="silent", jobid="1")
    assert its_job.shown("Ended") == "not known"
    assert set(its_job.column("Findings", "finding")) == {"A node of it is silent, so its figures may be behind."}


def test_a_silent_nodes_mig_instances_keep_their_rows(server):
    node = View(server, "node", 3 * HOUR, END + HOUR, cluster="mig", instance="mig")
    assert node.states("What each GPU did", "gpu") == dict.fromkeys(["0 MIG 1", "0 MIG 2", "0 MIG 3", "1"], "no data")


FINDINGS = {
    "stuck": "probably stuck",
    "never_used": "never used its",
    "partly_used": "never used some",
    "idle_since": "has been idle",
    "memory_full": "nearly full",
    "unmeasured": "could not be measured",
    "hardware_fault": "A hardware fault",
    "xid": "reported an Xid",
}


def test_the_findings_are_those_of_the_job_command(server, directory):
    books, seen = api.connect(state_dir=directory), set()
    for number in range(1, 12):
        found = {finding["kind"] for finding in books.job(number, since=f"@{START}", until=f"@{END}")["findings"]}
        view = View(server, "job", 5 * HOUR, END, cluster="jobs", jobid=number)
        texts = view.column("Findings", "finding")
        shown = {next((kind for kind, part in FINDINGS.items() if part in text), text) for text in texts}
        starved = "Its GPUs mostly waited between kernels. `gpuledger job` says why."
        own = {1: starved, 10: "It left GPUs dormant for over a tenth of their time."}
        otherwise = own.get(number, "None here. `gpuledger job` looks for more.")
        assert shown == (found & set(FINDINGS) or {otherwise}), number
        assert (view.shown("Efficiency") == "probably stuck") == ("stuck" in found)
        seen |= found
    assert seen >= set(FINDINGS)


def test_a_job_that_was_stuck_when_last_seen_has_not_recovered(server):
    stuck, recovered = (View(server, "job", 6 * HOUR, END + HOUR, cluster="jobs", jobid=number) for number in (2, 12))
    assert stuck.shown("Efficiency") == "probably stuck" != recovered.shown("Efficiency")
    assert not any("went on" in text for text in stuck.column("Findings", "finding"))


def test_a_new_jobs_work_is_not_stray(server):
    node = View(server, "node", HOUR, START + HOUR - 60, cluster="mig", instance="mig")
    assert STRAY not in {value for _, values in node.rows("What each GPU did") for value in values}


def test_stuck_and_dormant_jobs_now(server):
    """Job 2 stays stuck over missed scrapes, 9 has not been so for long, and 10 has just gone to work."""
    view = View(server, "cluster", HOUR, END, cluster="jobs")
    assert view.column("Stuck jobs now", "jobid", "Stuck h") == approx({"2": (MINUTES - 90) / 60})
    lasted = View(server, "node", HOUR, END, cluster="jobs", instance="node").column(
        "Holders now", "jobid", "Stuck for"
    )
    assert {number: seconds for number, seconds in lasted.items() if seconds} == {"2": 60 * (MINUTES - 60)}
    assert view.column(WORST, "jobid", "Dormant GPUs") == {"3": 1, "4": 1, "5": 1}
    assert view.column(WORST, "jobid", "GPUs held") == {"3": 1, "4": 2, "5": 1}


def test_a_job_that_recovered_and_its_use_of_the_host(server):
    view, user = (View(server, name, 5 * HOUR, END, cluster="jobs", jobid=12) for name in ("job", "user"))
    texts = {"It looked stuck for a while, and then went on.", "A process was killed for lack of host memory."}
    assert set(view.column("Findings", "finding")) == texts
    assert view.figure("Stuck GPU-hours") == user.column("Jobs", "jobid", "Stuck h")["12"] == approx(1, abs=0.05)
    assert (view.figure("CPU use"), view.figure("Peak host memory")) == (approx(0.25), GIB)
    assert view.column("Cores", "instance") == approx({"node": 1})
    users = View(server, "users", 5 * HOUR, END, cluster="jobs")
    stuck = sum(user.column("Jobs", "jobid", "Stuck h").values())
    assert users.column("Users by wasted hours", "user", "Stuck h") == approx({"alice": stuck}, rel=0.02)


def test_a_jobs_graphs_span_its_life(server):
    for number, life in ((11, (START + 30 * 60, START + 90 * 60)), (1, (START, END))):
        view = View(server, "job", 24 * HOUR, END, cluster="jobs", jobid=number)
        zoomed = (int(view.variables[edge]) / 1000 for edge in ("job_since", "job_until"))
        for since, until in (view.span("Activity"), zoomed):
            assert life[0] - 300 < since <= life[0] and life[1] <= until < life[1] + 300


def test_a_job_or_node_of_one_name_in_two_clusters_is_said_to_be_so(server):
    assert "choose one cluster" in View(server, "node", HOUR, END, instance="n1").column("Readings", "text")
    assert any(
        "Several jobs" in text for text in View(server, "job", HOUR, END, jobid="3").column("Findings", "finding")
    )


def test_a_users_jobs_add_up_to_the_tiles_and_have_dates(server):
    view = View(server, "user", 3 * HOUR, END, cluster="jobs")
    for tile, heading in (
        ("Allocated GPU-hours", "Allocated h"),
        ("Of which dormant", "Dormant h"),
        ("Energy, kWh", "kWh"),
    ):
        assert sum(view.column("Jobs", "jobid", heading).values()) == approx(view.figure(tile), rel=0.01)
    dates = [view.column("Jobs", "jobid", heading)["11"] / 1000 for heading in ("Started", "Ended")]
    assert dates == approx([START + 30 * 60, START + 90 * 60], abs=60)


def test_a_node_has_a_row_for_each_gpu_that_tells_how_busy_it_is(server):
    view = View(server, "node", 4 * HOUR, END, cluster="jobs")
    states = view.states("What each GPU did", "gpu")
    assert len(states) == len(view.column("Who held each GPU", "gpu")) == len(CARDS)
    expected = ["25-50% busy", "probably stuck", "dormant", "75-100% busy", "unmeasured", "free"]
    assert [states[str(gpu)] for gpu in (0, 1, 2, 3, 7, 11)] == expected


def test_mig_instances_and_a_shared_gpu(server):
    node, cluster = (View(server, name, HOUR, END, cluster="mig") for name in ("node", "cluster"))
    states = {"0 MIG 1": "75-100% busy", "0 MIG 2": "unmeasured", "0 MIG 3": "free", "1": "dormant"}
    assert node.states("What each GPU did", "gpu") == states
    holders = {labels["gpu"]: labels["holder"] for labels, _ in node.rows("Who held each GPU")}
    assert holders == {"GPU 0 MIG 1": "bob 1", "GPU 0 MIG 2": "carol 2", "GPU 0 MIG 3": "nobody", "GPU 1": "2 jobs"}
    assert set(node.column("Holders now", "gpu", "GPU's memory")) == set(states)
    assert node.column("SM activity", "gpu") == {"0 MIG 1": 0.5}
    assert cluster.figure("Allocated now") == approx(1 + 5 / 7)
    assert cluster.figure("Unmeasured GPU-hours") == approx(2 / 7)


def test_drivers_take_a_row_a_version_and_xids_have_names(server):
    view = View(server, "health", 5 * HOUR, END, cluster="jobs|mig")
    assert view.column("Drivers", "driver", "GPUs") == {"550": 13, "535": 2}
    styles = view.panels["Xids"]["fieldConfig"]["overrides"][-1]["properties"]
    (names,) = (style["value"][0]["options"] for style in styles if style["id"] == "mappings")
    shown = {names[xid]["text"] for xid in view.column("Xids", "xid")}
    assert shown == {"79: fell off the bus", "31: memory page fault"}

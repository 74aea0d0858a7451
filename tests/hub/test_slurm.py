"""What the hub makes of Slurm's records."""

import pytest
from gpuledger.analysis.hours_by_model import PARTS
from gpuledger.api import Connection, Problem
from gpuledger.history.scheduler_records import EVENTS, JOBS, QUEUE, Downtime
from gpuledger.hub import erasure, schema
from gpuledger.hub.slurm.reader import Reader
from gpuledger.ledger.accounts import SECOND
from gpuledger.settings.site import SiteSettings
from pytest import approx
from sqlalchemy import select

from tests.support.rig import START
from tests.support.slurm import ScriptedSlurm

FORGED = {"account": "rich", "partition": "free", "account_source": "environment"}


@pytest.fixture
def slurm(site):
    return ScriptedSlurm(site)


def ask(site, call, *arguments, **options):
    books = Connection(lambda: site.history, SiteSettings(), "UTC")
    return getattr(books, call)(*arguments, **{"since": START, "until": site.now} | options)


def minutes(row):
    """Of the parts that are not zero. None is "not known"."""
    hours = {part: row[f"{part}_hours"] for part in PARTS}
    assert sum(filter(None, hours.values())) == approx(row["installed_hours"])
    return {part: value and round(60 * value) for part, value in hours.items() if value is None or round(60 * value)}


def a_morning(site, slurm):
    """Each hour is one case, on a node of two GPUs."""
    node = site.add("a")
    slurm.run(1, "alice", node, 0)
    site.wait(60)
    slurm.submit(2, "bob", gpus=2, time_limit=7200)
    site.wait(60)
    slurm.end(1, node)
    slurm.start(2, node, 0, 1)
    site.wait(60)
    slurm.end(2, node, "TIMEOUT")
    slurm.drain(node, 60, "fan")
    slurm.submit(3, "bob", tasks=4)
    site.wait(60)
    slurm.reserved.append(Downtime("a", slurm.now - 600, slurm.now + 1800, "course"))
    site.wait(30)
    return node


MORNING = {"busy": 240, "down": 120, "reserved": 60, "free_jobs_waited": 60, "free_nothing_waited": 60}


def test_free_time_is_split_and_the_parts_add_up(site, slurm):
    a_morning(site, slurm)
    slurm.read()
    report = ask(site, "report")
    (row,) = report["hours_by_model"]["rows"]
    assert minutes(row) == approx(MORNING, abs=2)
    assert row["installed_hours"] == approx(report["capacity"]["installed_hours"]) and row["gpus"] == 2
    assert [(each["reason"], each["nodes"]) for each in report["hours_by_model"]["reasons"]] == [
        ("fan", ["a"]),
        ("course", ["a"]),
    ]
    (queue,) = report["queue"]
    assert [queue[key] for key in ("model", "started", "mean_wait_seconds", "waiting")] == ["A100", 2, 1800, 4]
    assert report["differences"]["jobs"] == 0 and not any("Slurm" in note for note in report["notes"])
    job = ask(site, "job", 2)
    assert [job[key] for key in ("state", "qos", "wait_seconds", "time_limit_seconds")] == [
        "TIMEOUT",
        "normal",
        3600,
        7200,
    ]


def test_a_wait_is_not_blamed_on_time_that_was_free_later_in_the_same_hour(site, slurm):
    node = site.add("a", gpus=1)
    slurm.run(1, "alice", node, 0)
    slurm.submit(2, "bob")
    site.wait(20)
    slurm.end(1, node)
    slurm.change(2, end=slurm.now, state="CANCELLED")
    site.wait(20)
    slurm.read()
    site.maintain(days_later=40)
    assert minutes(ask(site, "report")["hours_by_model"]["total"]) == {"busy": 20, "free_nothing_waited": 20}


def test_a_job_waits_only_for_the_nodes_of_its_partitions(site, slurm):
    a, _ = site.add("a"), site.add("b")
    slurm.partitions = {"b": ["other"]}
    slurm.run(1, "alice", a, 0)
    slurm.submit(2, "bob", partition="other,third")
    site.wait(30)
    slurm.read()
    assert minutes(ask(site, "report", node="a")["hours_by_model"]["total"]) == {"busy": 30, "free_nothing_waited": 30}
    assert minutes(ask(site, "report")["hours_by_model"]["total"])["free_jobs_waited"] == 60
    assert [row["waiting"] for row in ask(site, "report", partition="main")["queue"]] == [0]


def test_a_drain_counts_from_the_order_and_a_dead_node_is_down(site, slurm):
    node = site.add("a")
    slurm.run(1, "alice", node, 0)
    slurm.draining["a"] = slurm.now, "reboot"
    site.wait(30)
    slurm.read()
    slurm.end(1, node)
    slurm.draining = {}
    site.wait(1)
    slurm.drain(node, 90, "reboot")
    node.reboot()
    site.wait(120)
    node.start()
    slurm.read()
    expected = {"busy": 30, "down": 30, "down_unread": 180, "unknown": 60, "free_nothing_waited": 2}
    assert minutes(ask(site, "report")["hours_by_model"]["total"]) == approx(expected, abs=1)


def test_an_outage_is_named_and_then_caught_up_a_day_at_a_time(site, slurm):
    node = a_morning(site, slurm)
    slurm.read()
    slurm.is_down, before = True, site.now
    slurm.start(3, node, 0)
    site.wait(60)
    slurm.end(3, node)
    node.kill()
    site.now += 3 * 86400
    node.start()
    with pytest.raises(Problem):
        slurm.read()
    report = ask(site, "report")
    assert minutes(report["hours_by_model"]["total"])["free_unexplained"] > 40
    assert any("for a part of this period: scontrol failed" in note for note in report["notes"])

    slurm.is_down = False
    slurm.read()
    report = ask(site, "report")
    assert "free_unexplained" not in minutes(report["hours_by_model"]["total"])
    assert ask(site, "job", 3)["state"] == "COMPLETED" and not any("Slurm" in note for note in report["notes"])
    assert all(until - since <= 86400 for since, until in slurm.windows)
    slurm.windows.clear()
    site.wait(5)
    slurm.read()
    assert slurm.windows == [(slurm.now - 900, slurm.now)] and before < slurm.now - 86400


def test_cached_days_follow_what_comes_late(site, slurm):
    a, b = site.add("a", gpus=1), site.add("b", gpus=1)
    slurm.run(1, "alice", a, 0)
    site.wait(28 * 60)
    site.pull(a)
    list(Reader(site.database, slurm, "hub", 300, 1e9).steps(slurm.now))
    site.maintain()
    assert site.rows(schema.free_days) == 2
    slurm.drains.append(Downtime("b", slurm.now - 600 * 60, slurm.now, "late"))
    slurm.read()
    cached = minutes(ask(site, "report")["hours_by_model"]["total"])
    assert cached == {"busy": 28 * 60, "down": 600, "free_nothing_waited": 18 * 60} and b.booked
    with site.database.writing() as db:
        db.execute(schema.free_days.delete())
    assert minutes(ask(site, "report")["hours_by_model"]["total"]) == cached


@pytest.mark.parametrize(
    ("hidden", "expected"),
    [
        ((JOBS, QUEUE), {"down": 120, "reserved": 60, "free_unexplained": 120}),
        ((EVENTS,), {"down": None, "down_unread": None, "reserved": 80, "free_unexplained": 220}),
    ],
)
def test_what_is_hidden_is_unknown_and_is_read_once_it_can_be(site, slurm, hidden, expected):
    a_morning(site, slurm)
    slurm.hides = dict.fromkeys(hidden, "PrivateData hides that")
    slurm.read()
    report, unknown = ask(site, "report"), {"busy": 240, "free_jobs_waited": None, "free_nothing_waited": None}
    assert minutes(report["hours_by_model"]["total"]) == approx(unknown | expected, abs=2)
    assert (report["queue"] is None) == (JOBS in hidden) and report["differences"]["jobs"] == 0
    assert any("PrivateData" in note for note in report["notes"])
    slurm.hides = {}
    slurm.read()
    assert minutes(ask(site, "report")["hours_by_model"]["total"]) == approx(MORNING, abs=2)


def test_with_no_slurm_free_time_is_not_split(site):
    site.add("a").run(1, "alice", 0)
    site.wait(30)
    site.pull()
    report = ask(site, "report")
    known = {part: value for part, value in minutes(report["hours_by_model"]["total"]).items() if value}
    assert known == {"busy": 30, "free_unexplained": 30}
    assert report["queue"] is None and report["differences"] is None and ask(site, "job", 1)["state"] is None
    with pytest.raises(Problem, match="give --reconcile a file"):
        ask(site, "reconcile")


def test_slurms_account_replaces_only_one_from_the_environment(site, slurm):
    node = site.add("a")
    slurm.run(1, "alice", node, 0, in_the_books=FORGED)
    slurm.run(2, "bob", node, 1, in_the_books={"account": "other"})
    site.wait(30)
    slurm.end(1, node), slurm.end(2, node)
    site.wait(10)
    site.pull()
    site.maintain()
    assert site.held_minutes("account") == {"rich": 30, "other": 30}
    slurm.read()
    assert site.held_minutes("account") == {"lab": 30, "other": 30} and site.held_minutes("partition") == {"main": 60}
    assert [
        (row["explanation"], 60 * row["unexplained_hours"]) for row in ask(site, "report")["differences"]["largest"]
    ] == [
        ("its account is other in the books, and lab in sacct", approx(30)),
        ("its environment named the account rich, and Slurm's, lab, counts", 0),
    ]


def test_each_run_of_a_requeued_job_gets_its_own_record(site, slurm):
    node = site.add("a")
    slurm.run(1, "alice", node, 0, in_the_books=FORGED)
    site.wait(20)
    slurm.read()
    slurm.end(1, node, "REQUEUED")
    site.wait(3)
    slurm.run(1, "alice", node, 1, account="second", qos="high", in_the_books=FORGED)
    site.wait(2)
    site.pull()
    site.maintain()  # before Slurm is read again, when its first run still seems to last
    site.wait(8)
    slurm.end(1, node)
    site.wait(10)
    slurm.read()
    runs = [(run["account"], run["qos"], run["state"]) for run in ask(site, "job", 1)["runs"]]
    assert runs == [("lab", "normal", "REQUEUED"), ("second", "high", "COMPLETED")]
    rows = ask(site, "report", "account,model")["rows"]
    assert {(row["account"], row["jobs"], round(60 * row["allocated_hours"])) for row in rows} == {
        ("lab", 1, 20),
        ("second", 1, 10),
    }


def test_differences_come_with_their_causes_and_go_when_the_records_come(site, slurm):
    a, b = site.add("a", gpus=4), site.add("b")
    slurm.run(1, "alice", a, 0)
    slurm.run(2, "alice", a, 1, suspended=600)
    slurm.run(3, "alice", a, 2, suspended=60)
    slurm.run(4, "bob", a, 3)
    slurm.run(5, "bob", b, 0)
    site.wait(30)
    for jobid, node in enumerate((a, a, a, a, b), 1):
        slurm.end(jobid, node)
    slurm.change(3, end=slurm.now - 900)
    late = slurm.records.pop(3)
    site.wait(30)
    b.kill()
    slurm.read()

    rows = {row["job"]: row for row in ask(site, "reconcile")["rows"]}
    causes = {
        "1": "agree",
        "2": "suspended",
        "3": "for 15 min after sacct's end",
        "4": "no record",
        "5": "not in the books",
    }
    assert all(cause in rows[job]["explanation"] for job, cause in causes.items()), rows
    assert [round(60 * rows[job]["unexplained_hours"]) for job in causes] == [0, 0, 15, 30, 30]
    found = ask(site, "report")["differences"]
    assert (found["jobs"], found["unexplained"], found["unexplained_hours"]) == (4, 3, approx(1.25))

    slurm.records.append(late)  # it ended before the times that are read again
    b.start()
    slurm.read()
    assert {row["job"] for row in ask(site, "report")["differences"]["largest"]} == {"2", "3"}


def test_a_job_that_stops_being_eligible_no_longer_waits(site, slurm):
    slurm.run(1, "alice", site.add("a"), 0)
    slurm.submit(2, "bob", tasks=6)
    site.wait(10)
    slurm.read()
    assert ask(site, "report")["queue"][0]["waiting"] == 6
    slurm.change(2, eligible=None)
    site.wait(10)
    slurm.read()
    assert ask(site, "report")["queue"][0]["waiting"] == 0


def test_of_two_hubs_one_reads_until_it_stops(site, slurm):
    slurm.run(1, "alice", site.add("a"), 0)
    site.wait(10)
    slurm.read()
    second = Reader(site.database, other := ScriptedSlurm(site), "another hub", 300, 1e9)
    list(second.steps(slurm.now + 300))
    assert not other.windows
    list(second.steps(slurm.now + 900))
    assert other.windows


def test_an_erased_name_does_not_come_back_from_slurm(site, slurm):
    node = site.add("a")
    slurm.run(4711, "mallory", node, 0, account="mallory", in_the_books=FORGED | {"account": "mallory2"})
    slurm.submit(4712, "mallory")
    site.wait(10)
    slurm.end(4711, node)
    slurm.change(4712, end=slurm.now)
    site.wait(7)
    slurm.read()
    before = ask(site, "report")
    erasure.erase_user(site.database, "mallory", round(site.now * SECOND))
    slurm.submit(4713, "mallory", submit=slurm.now - 100, end=slurm.now)
    slurm.read()
    with site.database.reading() as db:
        stored = repr([db.execute(select(table)).all() for table in schema.metadata.sorted_tables])
    assert "mallory" not in stored and "'4711'" not in stored
    after = ask(site, "report")
    assert (after["queue"], after["hours_by_model"]) == (before["queue"], before["hours_by_model"])
    assert site.rows(schema.scheduled_runs) == 3 and after["differences"]["jobs"] == 0


def test_whatif_replays_each_model_with_its_real_waits_and_its_waste(site, slurm):
    a, h = site.add("a", gpus=1), site.add("h", gpus=1, start=False)
    h.cards = [h.cards[0]._replace(model="H100")]
    h.start()
    slurm.partitions = {"h": ["fast"]}
    site.wait(1)
    slurm.run(1, "alice", a, 0, in_the_books={"busy": 0.0})
    slurm.submit(2, "bob")
    slurm.run(3, "carol", h, 0, partition="fast")
    site.wait(120)
    slurm.end(1, a)
    slurm.start(2, a, 0)
    site.wait(30)
    slurm.end(2, a), slurm.end(3, h)
    slurm.submit(4, "carol", partition="fast")
    site.wait(10)
    slurm.read()

    def mean_waits(*sizes, **options):
        found = ask(site, "whatif", *sizes, **options)
        return {(row["model"], row["gpus"]): round(row["mean_wait_seconds"] / 60) for row in found["rows"]}, found

    waits, found = mean_waits()
    assert waits == {("A100", 1): 60, ("A100", 2): 0, ("H100", 1): 0, ("H100", 2): 0}
    a100 = found["models"][0]
    assert (a100["gpus_today"], a100["recorded"]["mean_wait_seconds"]) == (1, 3600)
    assert a100["mean_error_seconds"] == approx(0, abs=31) and "On today's 1 GPU" in a100["notes"][0]
    waits, found = mean_waits(1, model="A100", end_idle_after="30m")
    assert (
        waits == {("A100", 1): approx(15, abs=1)}
        and found["models"][0]["mean_error_seconds"] == a100["mean_error_seconds"]
    )
    # The job that was running at the period's start still holds the GPU, and the one that was queued keeps its wait.
    assert mean_waits(1, model="A100", since=START + 3600)[0] == {("A100", 1): approx(120, abs=1)}
    for model, is_told in (("A100", False), ("H100", True)):
        assert ("1 job that had not started" in str(mean_waits(1, model=model)[1]["notes"])) == is_told
    with pytest.raises(Problem, match="only on A100 and H100"):
        ask(site, "whatif", model="V100")


def test_what_reaches_slurmdbd_or_the_hub_very_late_is_still_read(site, slurm):
    a, b = site.add("a"), site.add("b")
    slurm.run(1, "alice", a, 0)
    slurm.run(2, "bob", b, 0, in_the_books=FORGED)
    site.wait(30)
    slurm.end(1, a), slurm.end(2, b)
    late = slurm.records.pop()
    site.wait(60)
    b.kill()
    slurm.read()
    slurm.drains.append(Downtime("a", slurm.now - 3600, slurm.now - 1800, "late"))
    site.wait(6 * 60)
    slurm.read()
    assert minutes(ask(site, "report")["hours_by_model"]["total"])["down"] == approx(60, abs=1)
    slurm.records.append(late)
    a.kill()
    site.now += 9 * 86400
    b.start()
    slurm.read()
    assert site.held_minutes("account") == {"lab": 60}

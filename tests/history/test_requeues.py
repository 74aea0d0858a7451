"""Each run of a job has its own payer and GPUs, in a ledger and in Prometheus alike."""

import pytest
from gpuledger import api
from gpuledger.devices.records import DeviceSample, Xid
from gpuledger.outputs.masking import masked
from gpuledger.outputs.samples import samples
from gpuledger.settings.pseudonyms import Pseudonyms
from pytest import approx

from tests.support.daemon import gpuledger
from tests.support.past import Past
from tests.support.rig import START, A, B, Rig, census, job, reading, states

PERIOD = {"since": START - 100, "until": START + 5000}
IDLE, WORKING = [reading(A, 0, watts=50), reading(B, 0, watts=50)], [reading(A, 1, watts=99), reading(B, 1, watts=99)]


def seconds_by(books, grouping, **filters):
    rows = books.report(grouping, **PERIOD, **filters)["rows"]
    return {row[grouping]: round(row["allocated_hours"] * 3600, 3) for row in rows}


def runs(books, job_id=11):
    found = books.job(job_id, **PERIOD)["runs"]
    return [(run["partition"], round(run["allocated_hours"] * 3600, 3), run["gpus_allocated"]) for run in found]


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """Job 11 moves to another card, 12 comes back to its own twice, and 13 goes to another node."""
    directory = tmp_path_factory.mktemp("requeues")
    past, rigs = Past(directory / "prom"), {}
    for name in ("n1", "n2"):
        (directory / name).mkdir()
        rigs[name] = Rig(directory / name, interval=2, node=name, keep_finished_jobs=30)
    for seconds, cards, on_n1, on_n2 in [
        (0, IDLE, [], []),
        (8, IDLE, [job(11, "alice", A, partition="scavenge")], [job(13, "carol", A, partition="scavenge")]),
        (4, IDLE, [], []),
        (12, WORKING, [job(11, "alice", B, partition="owners")], []),
        (20, WORKING, [job(12, "bob", A, account="a"), job(13, "carol", B)], []),
        (100, IDLE, [], []),
        (40, WORKING, [job(12, "bob", A, account="b")], []),
        (2, IDLE, [], []),
        (60, WORKING, [job(12, "bob", A, account="c")], []),
        (10, IDLE, [], []),
    ]:
        for name, jobs in (("n1", on_n1), ("n2", on_n2)):
            for _ in range(seconds // 2 or 1):
                past.scrape(rigs[name].step(cards, census(*jobs)))
    with past.prometheus(rules=False) as server:
        yield {"ledger": api.connect(state_dir=directory), "prometheus": api.connect(prometheus=server.url)}


@pytest.fixture(params=["ledger", "prometheus"])
def books(sources, request):
    return sources[request.param]


def test_each_run_goes_to_its_own_payer(books):
    assert seconds_by(books, "partition", user="alice") == {"scavenge": 8, "owners": 12}
    assert seconds_by(books, "account", user="bob") == {"a": 20, "b": 40, "c": 60}
    assert seconds_by(books, "user", account="b") == {"bob": 40}
    assert books.report(account="b", **PERIOD)["total"]["energy_kwh"] == approx(40 * 99 / 3.6e6)


def test_it_stays_one_job_with_one_gpu(books):
    for grouping, rows in (("user", 3), ("job", 3), ("partition", 2)):
        found = books.report(grouping, **PERIOD, **({"user": "alice"} if grouping == "partition" else {}))["rows"]
        assert [(row["jobs"], row["gpus_allocated"]) for row in found] == [(1, 1)] * rows
    assert runs(books) == [("scavenge", 8, 1), ("owners", 12, 1)]
    assert runs(books, 12) == [("main", 20, 1), ("main", 40, 1), ("main", 60, 1)]
    assert runs(books, 13) == [("scavenge", 8, 1), ("main", 20, 1)]
    for number in (11, 13):
        document = books.job(number, **PERIOD)
        assert (document["gpus_allocated"], document["gpus_used"], document["findings"]) == (1, 1, [])
    assert books.whatif(4, **PERIOD)["jobs"] == 7


@pytest.mark.parametrize("card", [A, B])
def test_the_jobs_counters_go_on_over_runs_and_restarts(tmp_path, card):
    rig = Rig(tmp_path)
    first = rig.run(8, IDLE, census(job(11, "alice", A, partition="scavenge")))
    rig.run(2, IDLE, census())
    before = rig.run(12, WORKING, again := census(job(11, "alice", card, partition="owners")))
    assert states(before, "job_gpu") == {"idle": 8, "busy": 12}
    assert states(before, "user_gpu", partition="owners") == states(before, "job_run_gpu") == {"busy": 12}
    assert before.value("job_start_timestamp_seconds") == first.value("job_start_timestamp_seconds")
    of_the_job, of_the_run = {"jobid", "user", "run"}, {"jobid", "user", "run", "gpu", "uuid", "mig"}
    assert {s.name.removeprefix("gpuledger_job_run_"): set(s.labels) for s in before.samples if "run" in s.labels} == {
        "start_timestamp_seconds": of_the_job | {"account", "partition"},
        "end_timestamp_seconds": of_the_job,
        "gpu_seconds_total": of_the_run | {"state"},
        **dict.fromkeys(("dormant_seconds_total", "memory_active_seconds_total", "energy_joules_total"), of_the_run),
    }
    rig.restart()
    assert rig.run(0, WORKING, again).series.keys() == before.series.keys()
    assert rig.scrape().counters() == before.counters()
    shown = gpuledger("job", 11, "--state-dir", tmp_path, "--since", "2023-01-01").stdout
    assert "It ran 2 times" in shown and "scavenge" in shown and "owners" in shown


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        (job(11, "alice", A), [("main", 120, 1)]),
        (job(11, "alice", A, partition="forged", account_source="environment"), [("main", 120, 1)]),
        (job(11, "alice", A, partition="owners"), [("main", 10, 1), ("owners", 10, 1)]),
        (job(11, "alice", B), [("main", 10, 1), ("main", 10, 1)]),
    ],
)
def test_a_requeue_while_the_daemon_is_down(tmp_path, after, expected):
    rig = Rig(tmp_path)
    rig.run(10, IDLE, census(job(11, "alice", A)))
    rig.wait(100)
    rig.restart()
    rig.run(10, IDLE, census(after))
    assert runs(api.connect(state_dir=tmp_path)) == expected


@pytest.mark.parametrize("after", [job(11, "alice", A, partition="owners"), job(11, "alice", B)])
def test_a_requeue_between_two_samples(tmp_path, after):
    rig = Rig(tmp_path)
    rig.run(8, IDLE, census(job(11, "alice", A)))
    rig.run(12, WORKING, census(after))
    assert runs(api.connect(state_dir=tmp_path)) == [("main", 8, 1), (after.job.partition, 12, 1)]


def test_a_fault_excuses_only_the_run_that_met_it():
    rig, seen = Rig(), census(job(11, "alice", A))
    rig.run(1, IDLE, seen)
    rig.step(DeviceSample(tuple(IDLE), xids=(Xid(A.uuid, 79),)), seen)
    assert rig.run(10, IDLE, seen).value("job_quiet_seconds") == 2
    rig.run(120, IDLE, census())
    assert rig.run(10, IDLE, seen).value("job_quiet_seconds") == 10


def test_a_job_that_was_only_out_of_sight_has_one_run(tmp_path):
    rig, seen = Rig(tmp_path), census(job(11, "alice", A))
    rig.run(10, IDLE, seen)
    rig.run(100, IDLE, None)
    rig.run(2, IDLE, census()._replace(settling=True))
    rig.run(10, IDLE, seen)
    assert runs(api.connect(state_dir=tmp_path)) == [("main", 80, 1)]


def test_a_name_that_comes_late_takes_the_jobs_whole_history(tmp_path):
    rig, named = Rig(tmp_path), job(11, "alice", A)
    rig.run(20, WORKING, census(named._replace(job=named.job._replace(user=str(named.job.uid)))))
    scrape = rig.run(10, WORKING, census(named))
    assert scrape.labels("job_info", "user") == {("alice",)}
    assert scrape.total("user_gpu_seconds_total") == 30
    assert scrape.total("job_gpu_seconds_total") == scrape.total("user_gpu_seconds_total", user="alice") == 9
    assert seconds_by(api.connect(state_dir=tmp_path), "user") == {"alice": 30}
    assert runs(api.connect(state_dir=tmp_path)) == [("main", 30, 1)]


def test_an_earlier_runs_account_is_masked_too(tmp_path):
    rig = Rig()
    (tmp_path / "key").write_text("k" * 32)
    for seen in (census(job(11, "alice", A, account="def-alice")), census(), census(job(11, "alice", A))):
        rig.run(2, IDLE, seen)
    published = list(samples(masked(rig.snapshot, Pseudonyms(str(tmp_path / "key")))))
    assert [name for name, _, _ in published].count("job_run_start_timestamp_seconds") == 2
    assert "alice" not in str(published)

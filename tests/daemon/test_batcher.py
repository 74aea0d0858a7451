import threading
import time

import pytest
from gpuledger.daemon.batcher import Batcher, FlushSignal
from gpuledger.devices.records import DeviceSample, Process, Xid
from gpuledger.history.ledger_file import LedgerFile
from gpuledger.inputs.times import Period

from tests.support.node import ALICE
from tests.support.rig import START, A, B, Rig, census, job, reading
from tests.support.scrape import Growth
from tests.support.waiting import until

QUIET = DeviceSample((reading(A, 0.5, 7),))


def batch_lengths(surveys, bell):
    remaining = list(surveys)
    batcher = Batcher(lambda: remaining.pop(0), 0.2, bell)
    return [len(batcher.keep(3)) for _ in iter(lambda: bool(remaining), False)]


@pytest.mark.parametrize(
    "news",
    [
        DeviceSample((reading(A, 0.5, 8),)),
        DeviceSample((reading(A, 0.5),)),
        DeviceSample((reading(B, 0.5, 7),)),
        DeviceSample(),
        QUIET._replace(error="GPU 1: lost"),
        QUIET._replace(xids=(Xid(A.uuid, 48),)),
    ],
)
def test_news_ends_a_batch(news):
    assert batch_lengths([QUIET, QUIET, news], FlushSignal()) == [1, 2]


def test_activity_and_memory_are_no_news():
    assert batch_lengths([QUIET, QUIET, DeviceSample((reading(A, 0, Process(7, 1 << 30)),)), QUIET], FlushSignal()) == [
        1,
        3,
    ]


def test_an_output_ends_a_batch_and_gives_up_if_nothing_is_published():
    bell = FlushSignal()
    bell.ring()
    assert not bell.rings_within(0)
    with bell.expected():
        ringer = threading.Thread(target=bell.ring)
        ringer.start()
        ringer.join()
    assert batch_lengths([QUIET] * 5, bell) == [1, 1, 3]


def test_a_change_among_the_jobs_ends_the_batch_with_the_interval_that_it_fell_in():
    bell, samples = FlushSignal(), []

    def collect():
        samples.append(QUIET)
        bell.note_jobs_changed(len(samples) == 3)
        return DeviceSample()

    batch = Batcher(collect, 0.2, bell).keep(9)
    assert [each.jobs_changed_since for each in batch] == [False] * 3


def test_a_scrape_after_such_a_change_does_not_move_it_to_the_interval_before(monkeypatch):
    bell = FlushSignal()
    monkeypatch.setattr(bell, "rings_within", lambda seconds: bell.note_jobs_changed() or True)
    batcher = Batcher(lambda: DeviceSample(), 60, bell)
    assert [each.jobs_changed_since for each in batcher.keep(5)] == [True]


def test_a_job_with_no_gpu_process_is_booked_from_its_start_to_its_end_within_batches(node, serve, tmp_path):
    daemon = serve("--interval", 0.5)
    ledger = LedgerFile(str(tmp_path / "state/ledger.db"))

    def as_a_whole_batch_begins(change):
        commits = set()

        def has_committed_one():
            commits.add(ledger.opening().moment.wall)
            *_, first, second = 0, *sorted(commits)
            return first and second - first > 2

        until(has_committed_one)
        time.sleep(0.7)  # its first sample is taken
        before = time.time()
        change()
        return before, time.time()

    start = as_a_whole_batch_begins(lambda: node.slurm_task(11, 100, ALICE, gpus="1"))
    end = as_a_whole_batch_begins(lambda: node.end_slurm_job(11, 100))
    until(lambda: not any(ledger.opening().accounts.holders().values()))  # a scrape would end the batch
    scrape = daemon.scrape()
    assert start[0] - 0.6 < scrape.value("job_start_timestamp_seconds", jobid=11) < start[1] + 0.5
    assert end[0] < scrape.value("job_end_timestamp_seconds", jobid=11) < end[1] + 0.9


def test_a_pause_within_a_batch_is_not_smeared_over_the_time_before(tmp_path):
    rig, seen = Rig(tmp_path), census(job(1, "alice", A))
    rig.run(0, QUIET.readings, seen)
    for pause in (1, 1, 100, 1):
        rig.wait(pause)
        rig.pipeline.book(rig.now, QUIET, seen)
    rig.step(QUIET, seen)
    (before,) = LedgerFile(str(tmp_path / "ledger.db")).capacity(Period(START, START + 2), 1).steps
    assert (before["busy"], before["unmeasured"]) == (1, 0)


def test_unwatched_books_are_committed_in_batches_and_stay_exact(driver, node, serve, tmp_path):
    node.slurm_task(11, 100, ALICE, gpus="0")
    driver.cards[0].start(100)
    driver.cards[0].load(70)
    daemon = serve()
    before, ledger, commits = daemon.watch().after, LedgerFile(str(tmp_path / "state/ledger.db")), set()

    def has_committed_whole_batches():
        commits.add(ledger.opening().moment.wall)
        *_, first, second, third = 0, 0, *sorted(commits)
        return first and min(second - first, third - second) > 0.7

    until(has_committed_whole_batches)
    node.slurm_task(12, 101, ALICE, gpus="1")
    until(lambda: len(ledger.opening().accounts.holdings) == 2)
    assert Growth(before, daemon.scrape()).rate("job_gpu_seconds_total", jobid=11, state="busy") == pytest.approx(
        0.7, 1e-3
    )


def test_a_scrape_gets_the_last_interval_without_waiting_for_the_others(serve):
    daemon = serve()
    scrapes, steps = [daemon.watch(seconds=3).after], []

    def has_seen_a_run_of_single_intervals(scrape):
        if seconds := Growth(scrapes[-1], scrape).seconds:
            steps.append(seconds)
        scrapes.append(scrape)
        return len(steps) >= 3 and max(steps[-3:]) < 0.5

    daemon.when(has_seen_a_run_of_single_intervals)


def test_samples_are_fetched_once_a_batch_and_each_interval_gets_its_own(driver, node, serve):
    working, encoding = driver.cards
    for number, card in enumerate(driver.cards):
        node.slurm_task(11 + number, 100 + number, ALICE, gpus=str(number))
        card.start(100 + number)
        card.load(0)
    working.load(70)
    encoding.load(40, engine="encoder")
    daemon = serve("--interval", 0.5)
    before, calls = daemon.watch(2, settle=4).after, driver.trace()
    until(lambda: calls(working)["nvmlDeviceGetComputeRunningProcesses_v3"] >= 20)
    assert calls(working)["nvmlDeviceGetSamples"] < 12 and calls(encoding)["nvmlDeviceGetSamples"] < 20  # of 20 and 40
    after = daemon.scrape()
    rates = [Growth(before, after).rate("job_gpu_seconds_total", jobid=job, state="busy") for job in (11, 12)]
    assert rates == pytest.approx([0.7, 0.4], 1e-3)
    assert after.value("gpu_utilization_ratio", gpu=0) == pytest.approx(0.7)

    with driver.changing():
        working.load(0)
    stopped = time.monotonic()
    until(lambda: time.monotonic() > stopped + 4)
    assert daemon.scrape().value("job_quiet_seconds", jobid=11) == pytest.approx(time.monotonic() - stopped, abs=1.5)

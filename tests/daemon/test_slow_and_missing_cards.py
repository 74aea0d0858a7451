import os
from mmap import mmap

import pytest
from gpuledger.daemon import driver_watchdog
from gpuledger.daemon.batcher import TimedSample
from gpuledger.devices.records import DeviceSample
from pytest import approx

from tests.support.daemon import children, gpuledger
from tests.support.rig import A, B, reading

WEEK = 7 * 86400
ONE, BOTH = (reading(A, 0),), (reading(A, 0), reading(B, 0))


def worker_of(daemon):
    return children(daemon.process.pid)["gpul-devices"]


@pytest.mark.parametrize("blocks", [None, 1])
def test_cards_that_take_seconds_to_open_all_come_up_in_one_worker(driver, serve, blocks):
    driver.values["open_blocks"] = blocks
    for card in (*driver.cards, driver.add_card(), driver.add_card()):
        card.values["open_microseconds"] = 2_500_000
    counts = driver.trace()
    serve().when(lambda scrape: scrape.total("gpu_up") == 4 and scrape.value("collector_success", collector="devices"))
    assert counts()["nvmlInitWithFlags"] == 1


def test_a_card_that_takes_seconds_to_fail_is_not_tried_in_every_interval(driver, serve):
    driver.cards[0].values |= {"open_microseconds": 1_000_000, "open_fails": 1}
    counts = driver.trace()
    assert serve().watch(3).rate("gpu_seconds_total", gpu=1, state="free") == approx(1)
    assert counts(driver.cards[0])["nvmlDeviceGetHandleByIndex_v2"] <= counts()["nvmlInitWithFlags"]


def test_doctor_and_run_wait_for_slow_cards(driver, doctor):
    for card in driver.cards:
        card.values["open_microseconds"] = 3_000_000
    assert "2 GPUs" in doctor().stdout
    done = gpuledger("run", "--gpus", 2, "--exporter", "127.0.0.1:1", "true", env=os.environ | driver.environment)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("seen_by", ["library", "kernel"])
def test_a_card_that_was_taken_out_restarts_nothing_and_is_found_when_it_returns(driver, node, serve, seen_by):
    daemon = serve()
    daemon.watch(0.2)
    daemon.stop()
    node.boot("0b007000-0000-0000-0000-000000000001")
    with driver.changing():
        gone = driver.cards.pop()
        driver.values["fixed_count"] = 1 if seen_by == "kernel" else None
    if seen_by == "kernel":
        driver.show_in(node.proc)
    worker = worker_of(daemon.start())
    assert daemon.watch(6).after.total("gpu_up") == 1
    assert worker_of(daemon) == worker
    with driver.changing():
        driver.cards.append(gone)
    if seen_by == "kernel":
        driver.show_in(node.proc)
    daemon.when(lambda scrape: scrape.total("gpu_up") == 2)


@pytest.fixture
def restarts(monkeypatch):
    """The seconds at which the worker is replaced, on a node of two cards that gives `sample(second)`."""

    def play(sample, seconds, hung=0):
        class Worker:
            def ask(self, request, patience):
                return [TimedSample(0, 0, sample(now))]

            def replace(self):
                times.append(now)

        now, times = 0, []
        monkeypatch.setattr(driver_watchdog, "time", type("Clock", (), {"monotonic": lambda: now}))
        in_driver = mmap(-1, 2)
        in_driver[1] = hung
        watchdog = driver_watchdog.DriverWatchdog(Worker(), in_driver, 5)
        for now in range(0, seconds, 5):  # noqa: B007
            watchdog.survey([], 2, 1)
        return times

    return play


@pytest.mark.parametrize(("error", "early"), [("", []), ("GPU 1: lost", [5, 15, 35])])
def test_a_week_without_a_card(restarts, error, early):
    times = restarts(lambda now: DeviceSample(ONE, error=error), WEEK)
    assert [at for at in times if at < 3600] == early
    assert len(times) <= 10 + len(early)


def test_a_hung_card_is_tried_ever_less_often(restarts):
    assert restarts(lambda now: DeviceSample(ONE, error="no answer"), 700, hung=1) == [5, 15, 35, 75, 155, 315, 635]


def test_an_upgrade_is_still_noticed_while_a_card_is_missing(restarts):
    times = restarts(lambda now: DeviceSample(ONE) if now < 1000 else DeviceSample(error="mismatch"), 1200)
    assert times == [1005, 1015, 1035, 1095, 1155]


def test_a_card_that_fails_again_is_retried_at_once_again(restarts):
    times = restarts(lambda now: DeviceSample(BOTH) if 100 <= now < 200 else DeviceSample(ONE, error="lost"), 300)
    assert times == [5, 15, 35, 205, 215, 235]

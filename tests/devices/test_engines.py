"""The engines that run no kernels, and each process's use, as the ledger is given them."""

import json
import os
import pickle
import subprocess
import sys
import time

import pytest
from pytest import approx

from tests.fake_nvml.driver import ENGINES, build
from tests.support.waiting import until

PROGRAM = """
import mmap, pickle, sys, time
from gpuledger.devices.collector import MAX_CARDS, DeviceCollector
shared, held, count, pause = pickle.load(sys.stdin.buffer)
collector, samples = DeviceCollector(mmap.mmap(-1, MAX_CARDS)), []
for _ in range(count):
    samples.append(collector.survey(shared, held=held))
    time.sleep(pause)
pickle.dump(samples, sys.stdout.buffer)
"""
BATCHES = """
import json, mmap, sys, time
from gpuledger.devices.collector import MAX_CARDS, DeviceCollector
collector = DeviceCollector(mmap.mmap(-1, MAX_CARDS))
for line in sys.stdin:
    defer, intervals = json.loads(line)
    samples = [time.sleep(0.2) or collector.survey(defer=defer) for _ in range(intervals)]
    shares = [sample.readings[0].activity[""].engine_busy for sample in collector.settled(samples)]
    print(json.dumps(max((share for share in shares if share is not None), default=None)))
"""


@pytest.fixture
def read(driver):
    """Each card's activities in a few intervals, after those in which everything is read anyway."""

    def run(shared=(), held=(), count=4, pause=0.2, mig=""):
        driver.save()
        request = pickle.dumps(([card.uuid for card in shared], [card.uuid for card in held], count, pause))
        command, environment = [sys.executable, "-c", PROGRAM], os.environ | driver.environment
        samples = pickle.loads(subprocess.check_output(command, input=request, env=environment))[2:]
        return [[s.readings[gpu].activity.get(mig) for s in samples] for gpu in range(len(driver.cards))]

    return run


def uses(activity):
    return {process.pid: process.use for process in activity.processes}


def test_the_busiest_engine_of_a_card_in_use(driver, read):
    driver.cards.clear()
    for engine in ENGINES:
        card = driver.add_card()
        card.start(100)
        card.values |= {f"load.{kind}": [(0, 95 if name == engine else 5)] for name, kind in ENGINES.items()}
    driver.add_card().values["encoder"] = (95, 167_000)
    driver.add_card().start(100)
    *measured, without_engines = read(held=[driver.cards[-2]])
    assert {(activity.busy, activity.engine_busy) for card in measured for activity in card} == {(0, 0.95)}
    assert {activity.engine_busy for activity in without_engines} == {None}


def test_an_encoders_bursts_cannot_hide_between_readings(driver, read):
    driver.cards[0].start(100)
    driver.cards[0].load(100, period=1, on=0.3, engine="encoder")
    assert [activity.engine_busy for activity in read(pause=1)[0]] == approx([0.3, 0.3], abs=0.13)


def test_idle_engines_are_read_in_every_interval_only_where_they_decide_something(driver, read):
    driver.cards.clear()
    _free, working, held, waiting, display = (driver.add_card() for _ in range(5))
    for card in driver.cards:
        card.load(0, engine="decoder")
    for card, percent, kind in ((working, 80, "compute"), (waiting, 0, "compute"), (display, 80, "graphics")):
        card.values["load"] = [(0, percent)]
        card.start(100, kind=kind)
    found = read(held=[held, working], count=22, pause=0.02)
    assert [sum(activity.engine_busy == 0 for activity in card[-10:]) for card in found] == [1, 1, 10, 10, 10]
    assert [activity.engine_busy for activity in found[1][:8]] == [0] * 8, "a new process is watched"


def test_bursts_of_an_engine_beside_kernels_are_found_and_then_followed(driver, read):
    card = driver.cards[0]
    card.values["load"] = [(0, 20)]
    card.load(100, period=2, on=0.5, engine="encoder")
    ratios = [activity.engine_busy for activity in read(count=22)[0]][-10:]
    assert None not in ratios and min(ratios) == 0 and max(ratios) > 0.5


@pytest.mark.parametrize("known_metrics", [None, 51])
def test_an_instances_engines_come_from_gpm(driver, read, known_metrics):
    driver.values["gpm_metrics"] = known_metrics
    driver.cards[0].monitor()
    (instance,) = driver.partition(driver.cards[0], {2: 3})
    instance.monitor()
    instance.values |= {"gpm.30": 10, "gpm.33": 70, "gpm.40": 20}
    instance.start(100)
    assert {(activity.busy, activity.engine_busy) for activity in read(mig="2")[0]} == {(0, 0.7)}


def test_use_beside_a_display_server_and_on_each_engine(driver, read):
    driver.cards.clear()
    for engine in (None, *ENGINES):
        card = driver.add_card()
        card.values["load"] = [(0, 1)]
        card.start(50, kind="graphics", use=1)
        card.start(100, **({engine: 95} if engine else {}))
        card.values[engine or "encoder"] = (95 if engine else 0, 0)
    assert [uses(card[-1]) for card in read()] == [{50: 0.01, 100: 0.0}] + [{50: 0.01, 100: 0.95}] * len(ENGINES)


def test_a_process_is_not_called_idle_while_the_cards_work_is_unexplained(driver, read, tmp_path):
    driver.library = build(tmp_path / "old", "-DOLD_DRIVER")
    driver.cards.clear()
    no_rows, by_thread, under_mps, junk, encoding, idle = (driver.add_card() for _ in range(6))
    for card in driver.cards:
        card.values["load"] = [(0, 0 if card is idle else 80)]
        card.start(50, kind="graphics", use=None if card in (no_rows, idle) else 1)
    no_rows.start(100)
    by_thread.start(99, thread=100, use=79)
    under_mps.start(60, use=79)
    under_mps.start(100, kind="mps")
    junk.start(100, use=4000)
    encoding.start(100)
    encoding.values["encoder"] = (95, 0)
    idle.start(100)
    assert [uses(card[-1])[100] for card in read()] == [None] * 5 + [0.0]


def test_more_working_processes_than_the_first_buffer_holds(driver, read):
    driver.cards[0].values["load"] = [(0, 100)]
    for pid in range(1, 301):
        driver.cards[0].start(pid, use=1)
    assert uses(read(shared=[driver.cards[0]])[0][-1]) == dict.fromkeys(range(1, 301), 0.01)


@pytest.fixture
def batches(driver):
    """Reads batches of two intervals from an idle card with a process. Each gives its highest share of an engine."""
    driver.cards.pop()
    driver.cards[0].start(100)
    for engine in (None, *ENGINES):
        driver.cards[0].load(0, engine=engine)
    driver.save()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-uc", BATCHES], env=os.environ | driver.environment, **pipes) as process:

        def batch(defer=True, intervals=2):
            print(json.dumps([defer, intervals]), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield batch


@pytest.mark.parametrize("then_in_a_batch", [True, False])
def test_unused_engines_are_left_out_of_a_batch_and_a_burst_in_it_is_still_seen(driver, batches, then_in_a_batch):
    (card,) = driver.cards
    until(lambda: batches() == 0, pause=0)
    until(lambda: batches() is None, pause=0)
    with driver.changing():
        card.load(60, engine="jpeg")
    time.sleep(0.5)
    with driver.changing():
        card.load(0, engine="jpeg")
    assert 0 < until(lambda: batches(then_in_a_batch), seconds=20, pause=0) <= 0.6
    assert None not in [batches() for _ in range(3)]


def test_a_process_that_ends_gets_its_last_work_at_once(driver, batches):
    until(lambda: batches() == 0, pause=0)
    until(lambda: batches() is None, pause=0)
    with driver.changing():
        driver.cards[0].load(60, engine="encoder")
    time.sleep(0.5)
    with driver.changing():
        driver.cards[0].end(100)
    assert batches(intervals=1) > 0


def test_an_engine_with_no_samples_is_read_within_a_batch_and_the_kernels_after_it(driver, batches):
    with driver.changing():
        del driver.cards[0].values[f"load.{ENGINES['encoder']}"]
        driver.cards[0].values["encoder"] = (0, 167_000)
    batches(defer=False, intervals=3)
    with driver.changing():
        driver.cards[0].values["encoder"] = (40, 167_000)
        counts = driver.trace()
    assert batches(intervals=5) == 0.4
    assert counts()["nvmlDeviceGetEncoderUtilization"] == 5 and counts()["nvmlDeviceGetSamples"] <= 1 + len(ENGINES)


def test_no_batch_is_left_out_where_the_driver_keeps_few_samples(driver, batches):
    with driver.changing():
        driver.cards[0].values["sample_microseconds"] = 100_000
    assert None not in [batches() for _ in range(9)][1:]

import ctypes
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from gpuledger.daemon.supervisor import MAX_STUCK
from pytest import approx

from tests.fake_nvml.driver import CRASH, DRIVER_NOT_LOADED, HANG, LOST, MISMATCH, UNKNOWN
from tests.support.daemon import children, get
from tests.support.node import ALICE, BOB
from tests.support.waiting import until

PTRACE_SEIZE = 0x4206


@pytest.fixture(autouse=True)
def two_jobs(driver, node):
    for card, job, pid, uid in zip(driver.cards, (11, 22), (100, 200), (ALICE, BOB), strict=True):
        node.slurm_task(job, pid, uid)
        card.start(pid)
        card.values["load"] = [(0, 100)]


def up(scrape):
    return [sample.value for sample in scrape.select("gpu_up")]


@pytest.mark.parametrize("code", [LOST, UNKNOWN, HANG, CRASH])
def test_one_bad_card_does_not_blind_the_other_and_comes_back(driver, serve, code):
    daemon = serve()
    daemon.watch(0.2)
    with driver.changing():
        driver.cards[0].fail(code)
    daemon.when(lambda scrape: up(scrape) == [0, 1])
    growth = daemon.watch(6)
    assert growth.rate("job_gpu_seconds_total", jobid=11, state="unmeasured") == approx(1)
    assert growth.rate("job_gpu_seconds_total", jobid=22, state="busy") == approx(1)
    for name in ("gpu_power_watts", "gpu_temperature_celsius", "job_memory_used_bytes"):
        assert growth.after.labels(name, "gpu") == {("1",)}
    with driver.changing():
        driver.cards[0].mend()
    daemon.when(lambda scrape: up(scrape) == [1, 1])
    until(lambda: len(children(daemon.process.pid)) == 3)


def test_a_card_that_is_lost_from_the_start_is_down_with_no_uuid(driver, serve):
    driver.cards[0].fail(LOST)
    scrape = serve().scrape()
    assert (scrape.value("gpu_up", gpu=0, uuid=""), scrape.value("gpu_up", gpu=1)) == (0, 1)


def test_a_card_that_moves_up_into_a_lost_ones_index_keeps_its_own(driver, serve):
    daemon = serve()
    with driver.changing():
        lost = driver.cards.pop(0)
    daemon.when(lambda scrape: up(scrape) == [0, 1])
    scrape = daemon.watch(6).after
    assert up(scrape) == [0, 1]
    assert scrape.labels("job_gpu_info", "gpu", "uuid", jobid=22) == {("1", driver.cards[0].uuid)}
    with driver.changing():
        driver.cards.insert(0, lost)
    daemon.when(lambda scrape: up(scrape) == [1, 1])


def test_sigterm_is_obeyed_during_a_hang(driver, prepare):
    driver.fail(HANG)
    daemon = prepare().launch()
    until(lambda: get(f"{daemon.url}/metrics")[0] == 200)
    assert daemon.scrape().value("collector_success", collector="devices") == 0
    assert daemon.stop() == 0


@pytest.mark.parametrize("code", [DRIVER_NOT_LOADED, MISMATCH, CRASH])
def test_a_driver_that_fails_at_first_is_found_later(driver, serve, code):
    driver.fail(code, "nvmlInitWithFlags")
    daemon = serve()
    assert daemon.scrape().value("collector_success", collector="devices") == 0
    with driver.changing():
        driver.mend()
    scrape = daemon.when(lambda scrape: up(scrape) == [1, 1])
    assert scrape.value("collector_success", collector="devices") == 1
    assert daemon.log.count("version mismatch") == (code == MISMATCH)


def test_a_library_that_is_installed_later_is_found(driver, serve, tmp_path):
    library, driver.library = driver.library, tmp_path / "lib"
    daemon = serve()
    if up(daemon.scrape()):
        pytest.skip("this machine has a real NVIDIA driver")
    until(lambda: "no NVIDIA driver" in daemon.log)
    shutil.copytree(library, driver.library)
    daemon.when(lambda scrape: up(scrape) == [1, 1])


def test_an_upgrade_under_the_daemon(driver, serve):
    daemon = serve()
    with driver.changing():
        driver.fail(MISMATCH)
    daemon.when(lambda scrape: up(scrape) == [0, 0])
    old = children(daemon.process.pid)["gpul-devices"]
    until(lambda: old not in children(daemon.process.pid).values())
    with driver.changing():
        driver.mend()
        driver.values["driver"] = "600.1"
    scrape = daemon.when(lambda scrape: up(scrape) == [1, 1])
    assert scrape.labels("gpu_info", "driver") == {("600.1",)}
    assert len(scrape.select("job_info")) == 2


def test_a_scrape_never_calls_the_driver(driver, serve):
    daemon = serve("--interval", 300)
    calls = driver.calls
    with ThreadPoolExecutor(20) as scrapers:
        assert {status for status, _ in scrapers.map(get, [f"{daemon.url}/metrics"] * 200)} == {200}
    assert driver.calls == calls > 0


def test_children_that_cannot_be_ended_do_not_pile_up(driver, serve):
    """A traced process stays its parent's child after SIGKILL, as one stuck in the kernel does."""
    daemon, traced = serve(), set()
    listing = Path(f"/proc/{daemon.process.pid}/task/{daemon.process.pid}/children")

    def trace_readers():
        for pid in {int(word) for word in listing.read_text().split()} - traced:
            if Path(f"/proc/{pid}/comm").read_text() == "gpul-devices\n":
                if ctypes.CDLL(None).ptrace(PTRACE_SEIZE, pid, None, None):
                    pytest.skip("ptrace is not allowed here")
                traced.add(pid)
        return len(traced)

    try:
        trace_readers()
        with driver.changing():
            driver.fail(MISMATCH)
        until(lambda: trace_readers() > MAX_STUCK)
        daemon.watch(12)
        assert trace_readers() == MAX_STUCK + 1
    finally:
        for pid in traced:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    with driver.changing():
        driver.mend()
    daemon.when(lambda scrape: up(scrape) == [1, 1])

import os
import signal
from contextlib import suppress
from pathlib import Path

from pytest import approx

from tests.fake_nvml.driver import HANG
from tests.support.cost import family
from tests.support.daemon import children, gpuledger
from tests.support.node import ALICE, BOB


def has_driver_open(daemon, driver):
    for pid in family(daemon.process.pid):
        with suppress(OSError):
            if any(link.readlink() == driver.marker for link in Path(f"/proc/{pid}/fd").iterdir()):
                return True
    return False


def test_release_holds_across_a_restart_until_resume(driver, node, serve, tmp_path):
    node.slurm_task(11, 100, ALICE, gpus="0")
    node.process(200, BOB)
    driver.cards[1].start(200)
    daemon, state = serve(), ("--state-dir", tmp_path / "state")
    assert has_driver_open(daemon, driver)
    with driver.changing():
        driver.cards[0].fail(HANG)
    assert gpuledger("release", "--wait", *state).returncode == 0
    assert not has_driver_open(daemon, driver)

    daemon.stop()
    calls = driver.calls
    growth = daemon.start().watch()
    assert driver.calls == calls
    assert growth.rate("user_gpu_seconds_total", state="unmeasured") == approx(2)
    assert (growth.after.value("driver_released"), growth.after.total("gpu_up")) == (1, 0)

    with driver.changing():
        driver.cards[0].mend()
    assert gpuledger("resume", *state).returncode == 0
    after = daemon.when(lambda scrape: scrape.total("gpu_up") == 2)
    assert all(after.counters()[series] >= value for series, value in growth.after.counters().items())
    assert after.holdings() == growth.after.holdings()


def test_waiting_fails_while_the_driver_is_still_open(serve, tmp_path):
    books = children(serve().process.pid)["gpul-books"]
    os.kill(books, signal.SIGSTOP)
    done = gpuledger("release", "--wait", "--timeout", 0.5, "--state-dir", tmp_path / "state")
    os.kill(books, signal.SIGCONT)
    assert (done.returncode, "still open" in done.stderr) == (1, True)


def test_a_directory_that_no_daemon_uses_is_refused(tmp_path):
    done = gpuledger("release", "--wait", "--state-dir", tmp_path)
    assert (done.returncode, "no daemon has used" in done.stderr) == (1, True)

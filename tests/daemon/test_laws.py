"""The three laws through the real daemon: its workers, its batches, its file and a SIGKILL."""

import time
from itertools import pairwise

from gpuledger.history.ledger_file import LedgerFile
from gpuledger.ledger.accounts import SECOND
from pytest import approx

from tests.support.node import ALICE, BOB
from tests.support.scrape import Growth
from tests.support.waiting import until

INTERVAL = 0.2
HELD = ("busy", "idle", "unmeasured")


def test_the_laws_hold_in_batches_through_changes_and_a_kill(driver, node, serve, tmp_path):
    node.slurm_task(11, 100, ALICE, gpus="0")
    driver.cards[0].start(100)
    driver.cards[0].load(70)
    daemon = serve()
    scrapes, ledger = [daemon.watch().after], LedgerFile(str(tmp_path / "state/ledger.db"))
    commits = [ledger.opening()]

    def wait_for_two_batches():
        """A scrape would cut a batch short, so the file is watched."""
        start = len(commits)

        def has_seen_them():
            if (latest := ledger.opening()).moment != commits[-1].moment:
                commits.append(latest)
            steps = [(b.moment.monotonic - a.moment.monotonic) / SECOND for a, b in pairwise(commits[start:])]
            return sum(step > 3.5 * INTERVAL for step in steps) >= 2

        until(has_seen_them)
        scrapes.append(daemon.scrape())

    wait_for_two_batches()
    node.slurm_task(12, 101, BOB, gpus="1")
    wait_for_two_batches()
    watched = Growth(scrapes[0], scrapes[-1])
    daemon.kill()
    time.sleep(2 * INTERVAL)
    daemon.start()
    wait_for_two_batches()
    with driver.changing():
        driver.cards[0].end(100)
        driver.cards[0].load(0)
    node.end_slurm_job(11, 100)
    wait_for_two_batches()

    for before, after in pairwise(commits):
        elapsed = after.moment.monotonic - before.moment.monotonic
        for uuid, gpu in after.accounts.gpus.items():
            assert sum(gpu.states) - sum(before.accounts.gpus[uuid].states) == elapsed
    for before, after in pairwise(scrapes):
        growth = Growth(before, after)
        for state in HELD:
            held = growth("gpu_seconds_total", state=state)
            assert growth("user_gpu_seconds_total", state=state) == approx(held, abs=1e-4)
            assert growth("job_gpu_seconds_total", state=state) == approx(held, abs=1e-4)
        assert all(after.series[series] >= value for series, value in before.counters().items())

    # Books that knew nothing would keep the laws too.
    assert watched("gpu_seconds_total", state="unknown") == watched("gpu_seconds_total", state="unmeasured") == 0
    assert watched.rate("user_gpu_seconds_total", user=ALICE, state="busy") == approx(0.7, abs=1e-3)
    assert watched("user_gpu_seconds_total", user=BOB, state="idle") > 7 * INTERVAL
    whole = Growth(scrapes[0], scrapes[-1])
    assert whole("gpu_seconds_total", state="unknown") == 0
    assert whole("user_gpu_seconds_total", user=BOB, state="unmeasured") > 2 * INTERVAL

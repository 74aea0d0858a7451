"""Many short jobs through the real daemon, on the fake library, with faults of the driver, disk and clock."""

import argparse
import os
import random
import re
import resource
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from gpuledger import api

from tests.fake_nvml.driver import CRASH, HANG, LOST, MISMATCH, UNKNOWN, Driver, build
from tests.support import cost
from tests.support.clock import SteppedClock
from tests.support.daemon import Daemon, children, get
from tests.support.node import ALICE, Node
from tests.support.rig import A, Rig, census, job, reading
from tests.support.scrape import Growth, Scrape
from tests.support.waiting import until

BATCH, KILLS = 80, 100
FAULTS = (LOST, UNKNOWN, MISMATCH, HANG, CRASH)


class Soak:
    def __init__(self, directory: Path) -> None:
        self.driver, self.node = Driver(build(directory / "lib"), directory), Node(directory)
        for _ in range(8):
            self.driver.add_card().load(60)
        self.driver.save()
        config = self.node.write(directory / "config.yml", "keep_finished_jobs: 1s\nslurm_ask_controller: false")
        self.state = directory / "state"
        flags = ["--interval", "0.01", "--state-dir", self.state, "--config", config]
        roots = ["--path.procfs", self.node.proc, "--path.cgroupfs", self.node.cgroups]
        self.clock = SteppedClock(directory)
        environment = self.driver.environment | self.clock.environment
        self.daemon = Daemon(directory, ["serve", *flags, *roots], environment).start()
        self.faults: Counter[str] = Counter()
        self.chance = random.Random(1)
        self.running: range = range(0)
        self.first = self.last = self.daemon.scrape()
        self.started = self.ledger_started = time.monotonic()

    def end_jobs(self) -> None:
        for number in self.running:
            shutil.rmtree(self.node.proc / str(number), ignore_errors=True)
            shutil.rmtree(self.node.cgroups / f"system.slice/slurmstepd.scope/job_{number}", ignore_errors=True)

    def turn_over(self) -> None:
        """Replace all jobs, and wait until the new ones are booked."""
        self.end_jobs()
        self.running = range(max(1000, self.running.stop), max(1000, self.running.stop) + BATCH)
        self.start_jobs("main")

    def start_jobs(self, partition: str) -> None:
        for number in self.running:
            about = {"SLURM_JOB_PARTITION": partition}
            self.node.slurm_task(number, number, ALICE + number % 20, gpus=str(number % 8), env=about)
        with self.driver.changing():
            for index, card in enumerate(self.driver.cards):
                card.values["compute"] = [(pid, 1 << 28) for pid in self.running if pid % 8 == index]
        newest = re.compile(rf'gpuledger_job_info{{(?=.*jobid="{self.running[-1]}")(?=.*partition="{partition}")')
        until(lambda: newest.search(get(f"{self.daemon.url}/metrics")[1]))

    def inject_fault(self, restarts: bool) -> None:
        """Half are the driver's."""
        others = [self.requeue, self.step_clock, self.damage_log, *[self.fill_disk_and_restart] * restarts]
        fault = self.fail_driver if self.faults.total() % 2 else others[self.faults.total() // 2 % len(others)]
        self.faults[fault.__name__.replace("_", " ")] += 1
        fault()
        self.check_laws()

    def requeue(self) -> None:
        self.turn_over()
        self.end_jobs()
        with self.driver.changing():
            for card in self.driver.cards:
                card.values["compute"] = []
        self.daemon.when(lambda scrape: not scrape.holdings())
        self.start_jobs("owners")
        assert self.daemon.scrape().select("job_run_gpu_seconds_total", jobid=self.running[-1], run=2)

    def step_clock(self) -> None:
        for offset in (self.chance.choice((-3600, -60, 60, 3600, 400 * 86400)), 0):
            self.clock.set(offset)
            self.turn_over()

    def damage_log(self) -> None:
        log = self.state / "ledger.db-wal"
        self.chance.choice((log.unlink, lambda: os.truncate(log, 0)))()
        for is_healthy in (0, 1):
            self.daemon.when(lambda s, wanted=is_healthy: s.value("collector_success", collector="store") == wanted)
        for copy in self.state.glob("*damaged*"):
            copy.unlink()
        self.turn_over()

    def fill_disk_and_restart(self) -> None:
        """The one fault after which the counters may start from zero, with a new `first_seen`."""
        resource.prlimit(children(self.daemon.process.pid)["gpul-books"], resource.RLIMIT_FSIZE, (1, 1))
        self.turn_over()
        before = self.check_laws()
        assert before.value("collector_success", collector="store") == 0
        self.daemon.kill()
        self.first = self.last = self.daemon.start().scrape()
        self.started = time.monotonic()
        first_seen = (series for series in before.series if "first_seen" in series[0])
        assert all(self.first.series.get(series) != before.series[series] for series in first_seen)

    def check_history(self) -> None:
        """Once the daemon has stopped: the ledger has each second once, and the users have all that was held."""
        report = api.connect(state_dir=self.state).report(since="2y")
        cards = report["capacity"]
        assert abs(cards["installed_hours"] * 3600 / 8 - (self.stopped - self.ledger_started)) < 5, cards
        assert abs(cards["allocated_hours"] - report["total"]["allocated_hours"]) * 3600 < 0.01, report["total"]

    def stop(self) -> None:
        self.stopped = time.monotonic()
        self.daemon.stop()

    def fail_driver(self) -> None:
        card = self.chance.choice(self.driver.cards)
        with self.driver.changing():
            card.fail(self.chance.choice(FAULTS))
            card.xid(self.chance.choice((13, 31, 79)))
        self.turn_over()
        with self.driver.changing():
            card.mend()

    def kill(self, whole: bool) -> None:
        self.check_laws()
        if whole:
            self.daemon.kill()
            self.daemon.start()
        else:
            os.kill(children(self.daemon.process.pid)["gpul-books"], signal.SIGKILL)
            time.sleep(0.1)
            until(lambda: get(f"{self.daemon.url}/-/ready")[0] == 200)
        self.check_laws()

    def check_laws(self) -> Scrape:
        before, now = self.last.counters(), self.daemon.scrape()
        counters, growth = now.counters(), Growth(self.first, now)
        assert all(counters[series] >= value for series, value in before.items() if series in counters)
        assert all(series in counters for series in before if not series[0].startswith("gpuledger_job"))
        assert all(abs(growth("gpu_seconds_total", gpu=gpu) - growth.seconds) < 1e-5 for gpu in range(8))
        assert abs(growth.seconds - (time.monotonic() - self.started)) < 5
        for state in ("busy", "idle", "unmeasured"):
            assert abs(growth("gpu_seconds_total", state=state) - growth("user_gpu_seconds_total", state=state)) < 1e-4
        self.last = now
        return now

    def footprint(self) -> tuple[float, int, int]:
        """MiB, threads and open files, once all cards are back and the finished jobs have expired."""
        self.daemon.when(lambda scrape: scrape.total("gpu_up") == 8 and len(scrape.select("job_info")) == BATCH, 120)
        time.sleep(1)
        pid = self.daemon.process.pid
        counts = [
            [sum(len(os.listdir(f"/proc/{p}/{part}")) for p in cost.family(pid)) for _ in range(9)]
            for part in ("task", "fd")
        ]
        return cost.pss_mebibytes(pid), min(counts[0]), min(counts[1])


def store_sizes(directory: Path) -> list[float]:
    """MiB after each of four retentions, on a simulated clock."""
    directory.mkdir()
    rig, sizes = Rig(directory, interval=60, retention=3 * 86400), []
    for minute in range(1, 4 * 3 * 1440 + 1):
        rig.step([reading(A, 0.5)], census(job(100_000 + minute, "alice", A)))
        if minute % (3 * 1440) == 0:
            sizes.append((directory / "ledger.db").stat().st_size / 2**20)
    return sizes


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100_000)
    batches = parser.parse_args().jobs // BATCH
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        soak = Soak(Path(directory))
        try:
            # The kills come first, since only a process that lives on can show a leak.
            for batch in range(batches):
                is_due = batch % (25 if batch >= KILLS else 5) == 2
                soak.inject_fault(restarts=batch < KILLS) if is_due else soak.turn_over()
                if batch < KILLS:
                    soak.kill(whole=batch % 4 != 0)
                elif batch % 20 == 0:
                    soak.check_laws()
                if batch == KILLS + (batches - KILLS) // 5:
                    warm = soak.footprint()
            end = soak.footprint()
            soak.check_laws()
        finally:
            soak.stop()
        soak.check_history()
        assert "Traceback" not in soak.daemon.log, soak.daemon.log
        size = (soak.state / "ledger.db").stat().st_size
        sizes = store_sizes(Path(directory) / "retention")
    jobs = soak.running.stop - 1000
    print(f"{jobs} jobs, {KILLS} SIGKILLs, {soak.faults.total()} faults: the three laws held")
    print(", ".join(f"{name}: {times}" for name, times in soak.faults.items()))
    for name, early, late in zip(("MiB PSS", "threads", "open files"), warm, end, strict=True):
        print(f"{name}: {early:.1f} after warm-up, {late:.1f} at the end")
    print(f"ledger.db: {size / jobs:.0f} bytes a job; MiB after each retention:", *(f"{mib:.2f}" for mib in sizes))
    return end[0] - warm[0] < 5 and end[1] <= warm[1] and end[2] <= warm[2] and sizes[-1] < 1.05 * sizes[1]


if __name__ == "__main__":
    sys.exit(not main())

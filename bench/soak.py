"""Many short jobs through the real daemon, on the fake library, with driver faults and SIGKILLs."""

import argparse
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from tests.fake_nvml.driver import CRASH, HANG, LOST, MISMATCH, UNKNOWN, Driver, build
from tests.support import cost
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
        self.daemon = Daemon(directory, ["serve", *flags, *roots], self.driver.environment).start()
        self.chance = random.Random(1)
        self.running: range = range(0)
        self.first = self.last = self.daemon.scrape()
        self.started = time.monotonic()

    def turn_over(self) -> None:
        """Replace all jobs, and wait until the new ones are booked."""
        for number in self.running:
            shutil.rmtree(self.node.proc / str(number))
            shutil.rmtree(self.node.cgroups / f"system.slice/slurmstepd.scope/job_{number}")
        self.running = range(max(1000, self.running.stop), max(1000, self.running.stop) + BATCH)
        for number in self.running:
            self.node.slurm_task(number, number, ALICE + number % 20, gpus=str(number % 8))
        with self.driver.changing():
            for index, card in enumerate(self.driver.cards):
                card.values["compute"] = [(pid, 1 << 28) for pid in self.running if pid % 8 == index]
        newest = f'gpuledger_job_info{{jobid="{self.running[-1]}"'
        until(lambda: newest in get(f"{self.daemon.url}/metrics")[1])

    def inject_fault(self) -> None:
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
                soak.inject_fault() if batch % 25 == 12 else soak.turn_over()
                if batch < KILLS:
                    soak.kill(whole=batch % 4 != 0)
                elif batch % 20 == 0:
                    soak.check_laws()
                if batch == KILLS + (batches - KILLS) // 5:
                    warm = soak.footprint()
            end = soak.footprint()
            soak.check_laws()
        finally:
            soak.daemon.stop()
        assert "Traceback" not in soak.daemon.log, soak.daemon.log
        size = (soak.state / "ledger.db").stat().st_size
        sizes = store_sizes(Path(directory) / "retention")
    jobs = soak.running.stop - 1000
    print(f"{jobs} jobs, {KILLS} SIGKILLs, {batches // 25} faults: the three laws held")
    for name, early, late in zip(("MiB PSS", "threads", "open files"), warm, end, strict=True):
        print(f"{name}: {early:.1f} after warm-up, {late:.1f} at the end")
    print(f"ledger.db: {size / jobs:.0f} bytes a job; MiB after each retention:", *(f"{mib:.2f}" for mib in sizes))
    return end[0] - warm[0] < 5 and end[1] <= warm[1] and end[2] <= warm[2] and sizes[-1] < 1.05 * sizes[1]


if __name__ == "__main__":
    sys.exit(not main())

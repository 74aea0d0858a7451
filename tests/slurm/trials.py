"""Runs training.py as a Slurm job, and plays the driver by its progress."""

import os
import time
from pathlib import Path

from tests.slurm.guest import V2, granted, sbatch
from tests.slurm.kernel_figures import KernelFigures, cgroup_of
from tests.slurm.training import PROGRESS

PROGRAM = Path(__file__).with_name("training.py")


def throttle(pid, job, reads_a_second):
    """Makes the guest's disk slow for this job alone."""
    disk = Path("/sys/block/vda/dev").read_text().strip()
    if V2:
        directory = cgroup_of(pid, job)
        for parent in reversed(directory.parents[:-3]):
            (parent / "cgroup.subtree_control").write_text("+io")
        (directory / "io.max").write_text(f"{disk} riops={reads_a_second}")
    else:
        directory = Path(f"/sys/fs/cgroup/blkio/job_{job}")
        directory.mkdir()
        (directory / "blkio.throttle.read_iops_device").write_text(f"{disk} {reads_a_second}")
        (directory / "cgroup.procs").write_text(str(pid))
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            (directory / "cgroup.procs").write_text(child)


class Trial:
    def __init__(self, driver, slurm, program, script, reads_a_second):
        """`script` is the batch script, with a place for the program."""
        self._driver, self._progress = driver, Path(f"/dev/shm/progress-{time.monotonic_ns()}")
        self._reads_a_second = reads_a_second
        self._progress.write_bytes(PROGRESS.pack(0, 0))
        self._progress.chmod(0o666)
        options = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in program.items())
        command = f"python3 -S {PROGRAM} {self._progress} {options}"
        self.job = sbatch("alice", f"--gres=gpu:1 {slurm}", script.format(command))
        self._card = driver.cards[granted(self.job)[0]]
        self._pid, self._shown, self._at = 0, 0.0, time.monotonic()
        self.kernel = None

    def follow(self):
        """Shows the GPU time since the last call as the load until the next. True once the program has ended."""
        pid, busy = PROGRESS.unpack(self._progress.read_bytes())
        before, self._at = self._at, time.monotonic()
        has_ended = bool(pid) and not os.path.exists(f"/proc/{pid}")
        share = 0 if has_ended else min(1, (busy - self._shown) / (self._at - before))
        self._shown += share * (self._at - before)
        with self._driver.changing():
            if pid != self._pid:
                self._card.start(pid)
            if has_ended:
                self._card.end(pid)
            self._card.load(round(100 * share))
            self._card.draw(60 + 260 * share)
            self._card.values["memory_load"] = round(40 * share)
        if pid != self._pid and not has_ended:
            throttle(pid, self.job, self._reads_a_second)
            self.kernel = KernelFigures(pid, self.job)
        if self.kernel:
            self.kernel.read()
        self._pid = pid
        return has_ended

"""What the kernel counts for a job, read with none of the daemon's code."""

import os
import re
from contextlib import suppress
from pathlib import Path

from tests.slurm.guest import V2

_V2 = {
    "cpu_seconds": ("", "cpu.stat", r"usage_usec (\d+)", 1e6),
    "memory_limit_bytes": ("", "memory.max", r"(\d+)", 1),
    "peak_memory_bytes": ("", "memory.stat", r"^(?:anon|shmem|kernel) (\d+)", 1),
    "oom_kills": ("", "memory.events", r"oom_kill (\d+)", 1),
    "read_bytes": ("", "io.stat", r"rbytes=(\d+)", 1),
    "cpu_wait_seconds": ("", "cpu.pressure", r"some .*total=(\d+)", 1e6),
    "memory_wait_seconds": ("", "memory.pressure", r"some .*total=(\d+)", 1e6),
    "storage_wait_seconds": ("", "io.pressure", r"some .*total=(\d+)", 1e6),
}
_V1 = {
    "cpu_seconds": ("cpuacct", "cpuacct.usage", r"(\d+)", 1e9),
    "memory_limit_bytes": ("memory", "memory.limit_in_bytes", r"^(\d{1,15})$", 1),
    "peak_memory_bytes": ("memory", "memory.stat", r"^total_(?:rss|shmem) (\d+)", 1),
    "read_bytes": ("blkio", "blkio.throttle.io_service_bytes", r"Read (\d+)", 1),
}


def cgroup_of(pid, job, controller=""):
    """The job's directory, if it has one there. Version 2 names no controller."""
    listing = Path(f"/proc/{pid}/cgroup").read_text()
    found = re.search(rf":(?:\w+,)?{controller}:/(.*job_{job})\b", listing)
    return found and Path("/sys/fs/cgroup", controller, found[1])


class KernelFigures:
    def __init__(self, pid, job):
        self.highest = {"cores": len(os.sched_getaffinity(pid))}
        self._files = {
            name: (directory / file, re.compile(pattern, re.M), unit)
            for name, (controller, file, pattern, unit) in (_V2 if V2 else _V1).items()
            if (directory := cgroup_of(pid, job, controller))
        }

    def read(self):
        """The highest of each so far."""
        for name, (path, pattern, unit) in self._files.items():
            with suppress(OSError):  # the job has ended
                if numbers := pattern.findall(path.read_text()):
                    self.highest[name] = max(self.highest.get(name, 0), sum(map(int, numbers)) / unit)
        return self.highest

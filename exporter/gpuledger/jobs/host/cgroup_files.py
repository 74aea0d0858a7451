"""A job's use of the host as its cgroup counts it, on v1 and v2. A controller that is off gives no figure."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from gpuledger.jobs import files
from gpuledger.jobs.cgroups import directories_below
from gpuledger.jobs.records import HostUsage

_NO_LIMIT = 1 << 62
"""Version 1 spells "none" as a number above this."""
_LONGEST_FILE = 1 << 14


def _entry(*names: str) -> re.Pattern[str]:
    return re.compile(rf"(?:^|\n)(?:{'|'.join(names)}) ([0-9]{{1,20}})")


_NUMBER = re.compile(r"\A([0-9]{1,20})\s*\Z")
_CPU, _OOM_KILLS = _entry("usage_usec"), _entry("oom_kill")
_CACHED, _SHARED = _entry("file", "total_cache"), _entry("total_shmem")
_OWN_SHARED, _NAMES_CACHED = _entry("shmem"), _entry("slab_reclaimable")
_STALLED = re.compile(r"\Asome .* total=([0-9]{1,20})")
_TRAFFIC = re.compile(r"rbytes=([0-9]{1,20}) wbytes=([0-9]{1,20})")
_QUOTA = re.compile(r"([0-9]{1,20}) ([1-9][0-9]{0,19})")
_CORES = re.compile(r"([0-9]{1,6})(?:-([0-9]{1,6}))?")


class _Memory(NamedTuple):
    kernel_peak: int = 0
    cached: int = 0


class CgroupFiles:
    def __init__(self, directories: Sequence[str]) -> None:
        """`directories` has the job's own in each hierarchy."""
        self.directories = directories
        self._paths: dict[str, str | None] = {}
        self._last = _Memory()
        self._limits = HostUsage()

    def read(self, with_limits: bool) -> HostUsage:
        """Limits seldom change, and controllers seldom come, so both are looked for only `with_limits`."""
        if with_limits:
            self._paths = {name: path for name, path in self._paths.items() if path}
            limit = self._number("memory.max", "memory.limit_in_bytes")
            self._limits = HostUsage(
                cores=self._cores(), memory_limit_bytes=limit if limit and limit < _NO_LIMIT else None
            )
        cpu = self._find(_CPU, "cpu.stat")
        if cpu is None and (nanoseconds := self._number("cpuacct.usage")) is not None:
            cpu = nanoseconds // 1000
        traffic = _TRAFFIC.findall(self._text("io.stat"))
        used, peak = self._memory()
        return self._limits._replace(
            cpu=cpu,
            oom_kills=self._oom_kills(),
            read_bytes=sum(int(read) for read, _ in traffic) if traffic else None,
            written_bytes=sum(int(written) for _, written in traffic) if traffic else None,
            cpu_pressure=self._find(_STALLED, "cpu.pressure"),
            memory_pressure=self._find(_STALLED, "memory.pressure"),
            io_pressure=self._find(_STALLED, "io.pressure"),
            memory_bytes=used,
            memory_peak_bytes=peak,
        )

    def is_frozen(self) -> bool:
        """By the freezer of version 1. Slurm freezes the steps, and not the job's own cgroup."""
        if not self._text("freezer.state"):
            return False
        below = directories_below(str(self._paths["freezer.state"]).rpartition("/")[0])
        return any(files.read_or_empty(f"{path}/freezer.state").startswith("FR") for path in below)

    def _memory(self) -> tuple[int | None, int | None]:
        """Now and at its peak, without the kernel's caches, which fill any limit as soon as a job reads enough."""
        if (charged := self._number("memory.current", "memory.usage_in_bytes")) is None:
            return None, None
        stat = self._text("memory.stat")
        shared = _first(_SHARED, stat) or _first(_OWN_SHARED, stat) or 0
        # Of files' names and inodes. Version 1 does not set them apart from the kernel's other memory.
        names = _first(_NAMES_CACHED, stat) or self._number("memory.kmem.usage_in_bytes") or 0
        cached = max(0, (_first(_CACHED, stat) or 0) - shared) + names
        before = self._last
        self._last = now = _Memory(self._number("memory.peak", "memory.max_usage_in_bytes") or 0, cached)
        used = max(0, charged - now.cached)
        # The kernel's peak shows a spike between two readings, but includes the cache.
        spike = now.kernel_peak - max(now.cached, before.cached) if now.kernel_peak > before.kernel_peak else 0
        return used, max(used, spike)

    def _oom_kills(self) -> int | None:
        if (kills := self._find(_OOM_KILLS, "memory.events")) is not None:
            return kills
        if (own := self._find(_OOM_KILLS, "memory.oom_control")) is None:
            return None
        # Version 1 counts a kill only in the victim's own cgroup.
        top = str(self._paths["memory.oom_control"]).rpartition("/")[0]
        below = (files.read_or_empty(f"{path}/memory.oom_control") for path in directories_below(top) if path != top)
        return own + sum(_first(_OOM_KILLS, text) or 0 for text in below)

    def _cores(self) -> float | None:
        listed = _CORES.findall(self._text("cpuset.cpus.effective", "cpuset.effective_cpus", "cpuset.cpus"))
        quota = self._text("cpu.max") or " ".join(self._text(f"cpu.cfs_{n}_us").strip() for n in ("quota", "period"))
        bounds = (
            sum(int(last or first) - int(first) + 1 for first, last in listed),
            int(match[1]) / int(match[2]) if (match := _QUOTA.match(quota)) else 0,
        )
        return min((bound for bound in bounds if bound > 0), default=None)

    def _number(self, *names: str) -> int | None:
        return _first(_NUMBER, self._text(*names))

    def _find(self, pattern: re.Pattern[str], name: str) -> int | None:
        return _first(pattern, self._text(name))

    def _text(self, *names: str) -> str:
        """Of the first of these files that any of the directories has."""
        for name in names:
            if name not in self._paths:
                paths = (f"{directory}/{name}" for directory in self.directories)
                self._paths[name] = next((path for path in paths if files.owner(path) is not None), None)
            if path := self._paths[name]:
                return files.read_or_empty(path, _LONGEST_FILE)
        return ""


def _first(pattern: re.Pattern[str], text: str) -> int | None:
    """A figure that SQLite could not store is none."""
    return number if (match := pattern.search(text)) and (number := int(match[1])) < 1 << 63 else None

"""A job's use of the host as its processes show it, for whatever no cgroup counts."""

import re
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

import psutil

from gpuledger.jobs import files
from gpuledger.jobs.procfs import Procfs
from gpuledger.jobs.records import HostUsage

_NO_PID = 1 << 31
_QUEUED_NANOSECONDS = re.compile(r"[0-9]+ ([0-9]{1,19}) ")
Answer = TypeVar("Answer")


class _Counted(NamedTuple):
    """A process's counters include those of the children that it has waited for."""

    parent: int | None
    cpu: int | None
    read_bytes: int | None
    written_bytes: int | None


class ProcessTotals:
    def __init__(self, procfs: Procfs) -> None:
        self._procfs = procfs
        self._known: dict[int, _Counted] = {}
        self._departed = [0, 0, 0]
        """The counters of those that ended with no parent in the job to inherit them."""
        self._highest = [0, 0, 0]
        self._blocked = 0
        self._read_at: float | None = None
        self._queued: dict[int, int] = {}
        self._queued_in_all: int | None = None

    def read(self, pids: Iterable[int], known: HostUsage, is_frozen: Callable[[], bool] = lambda: False) -> HostUsage:
        """Fills in what `known` lacks, and reads no more than that takes."""
        processes = [self._procfs.process(pid) for pid in pids if pid < _NO_PID]
        cpu, read, written = self._counters(processes, known)
        found = HostUsage(cpu=cpu, read_bytes=read, written_bytes=written)
        if known.cpu_pressure is None:
            found = found._replace(cpu_pressure=self._time_queued(processes))
        if known.io_pressure is None:
            found = found._replace(blocked=self._time_blocked(processes, is_frozen))
        if known.memory_bytes is None and (sizes := _answers(psutil.Process.memory_info, processes)):
            used = sum(size.rss - size.shared for size in sizes) + max(size.shared for size in sizes)
            found = found._replace(memory_bytes=used, memory_peak_bytes=used)
        if known.cores is None and self._procfs.root == "/proc":  # the call takes a pid of this namespace
            allowed = {core for cores in _answers(psutil.Process.cpu_affinity, processes) for core in cores or ()}
            found = found._replace(cores=len(allowed) or None)
        return known.filled_from(found)

    def _counters(self, processes: list[psutil.Process], known: HostUsage) -> list[int | None]:
        before, self._known = self._known, {}
        for process in processes:
            times = _answer(psutil.Process.cpu_times, process) if known.cpu is None else None
            traffic = _answer(psutil.Process.io_counters, process) if known.read_bytes is None else None
            if times or traffic:
                earlier = before.get(process.pid)
                self._known[process.pid] = _Counted(
                    earlier.parent if earlier else (status := self._procfs.status(process.pid)) and status.parent,
                    round(1e6 * sum(times[:4])) if times else None,
                    *((traffic.read_bytes, traffic.write_bytes) if traffic else (None, None)),
                )
        for pid, last in before.items():
            if not self._lives_on(pid, before):
                self._departed = [total + (own or 0) for total, own in zip(self._departed, last[1:], strict=True)]
        columns = zip(*(counted[1:] for counted in self._known.values()), strict=True)
        live = [[value for value in column if value is not None] for column in columns] or [[], [], []]
        # A child that is reaped while its family is read is missed once.
        sums = (sum(own) + departed for own, departed in zip(live, self._departed, strict=True))
        self._highest = list(map(max, self._highest, sums))
        return [total if own else None for total, own in zip(self._highest, live, strict=True)]

    def _lives_on(self, pid: int | None, before: dict[int, _Counted]) -> bool:
        """Whether it still runs, or an ancestor does that has inherited its counters."""
        for _ in before:
            if pid in self._known or pid not in before:
                break
            pid = before[pid].parent
        return pid in self._known

    def _time_queued(self, processes: list[psutil.Process]) -> int | None:
        """Stands in for the pressure: between two readings, the longest that one process waited for a core."""
        texts = {each.pid: files.read_or_empty(f"{self._procfs.root}/{each.pid}/schedstat") for each in processes}
        now = {pid: int(found[1]) // 1000 for pid, text in texts.items() if (found := _QUEUED_NANOSECONDS.match(text))}
        if any(now.values()):  # a kernel that does not count gives zeros
            # What the first reading finds may have been booked before the daemon was restarted.
            before, self._queued = self._queued or now, now
            longest = max(total - before.get(pid, 0) for pid, total in now.items())
            self._queued_in_all = (self._queued_in_all or 0) + max(0, longest)
        return self._queued_in_all

    def _time_blocked(self, processes: list[psutil.Process], is_frozen: Callable[[], bool]) -> int | None:
        """An estimate: each look stands for the time since the one before."""
        if not (states := _answers(psutil.Process.status, processes)):
            return None
        before, self._read_at = self._read_at, time.monotonic()
        # The freezer of cgroup v1 gives a process the same state as a wait for storage does.
        if before is not None and psutil.STATUS_DISK_SLEEP in states and not is_frozen():
            self._blocked += round(1e6 * (self._read_at - before))
        return self._blocked


def _answer(ask: Callable[[psutil.Process], Answer], process: psutil.Process) -> Answer | None:
    """None for a process that has ended, is hidden, or has only a part of its files in a sandbox."""
    try:
        return ask(process)
    except (psutil.Error, OSError, LookupError, ValueError, RuntimeError):
        return None


def _answers(ask: Callable[[psutil.Process], Answer], processes: list[psutil.Process]) -> list[Answer]:
    return [answer for process in processes if (answer := _answer(ask, process)) is not None]

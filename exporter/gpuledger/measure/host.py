"""The program's use of the host: from its processes, under the limits of the cgroup around it."""

import os
import signal

from gpuledger.jobs.host.cgroup_files import CgroupFiles
from gpuledger.jobs.host.monitor import HostReader, HostSource
from gpuledger.jobs.records import HostUsage
from gpuledger.launch.choice import is_in_a_job
from gpuledger.measure import own_cgroup
from gpuledger.measure.processes import ProgramProcesses
from gpuledger.measure.session import End, Start

_PRESSURES = ("cpu_pressure", "memory_pressure", "io_pressure")


class ProgramHost:
    def __init__(self, start: Start, processes: ProgramProcesses) -> None:
        self._start, self._processes = start, processes
        self._source = HostSource(start.parent, leader=start.parent)
        self._reader = HostReader(processes, self._source)
        around = [CgroupFiles([directory]).read(with_limits=True) for directory in start.cgroups]
        self._memory_limit = min(filter(None, (usage.memory_limit_bytes for usage in around)), default=None)
        self._most_cores = min(filter(None, (usage.cores for usage in around)), default=None)
        self._cores: float = len(os.sched_getaffinity(0))
        # Outside a batch job, a cgroup's stalls are as likely to be another program's.
        self._job_cgroup = CgroupFiles(start.cgroups if is_in_a_job(os.environ) else ())
        self._stalls_before = self._job_cgroup.read(with_limits=False)
        self._last = HostUsage(0, None if start.oom_kills is None else 0, read_bytes=0, written_bytes=0)
        self.notes: list[tuple[str, str]] = []

    def read(self) -> HostUsage:
        usage, stalls = self._reader.read(), self._job_cgroup.read(with_limits=False)
        self._cores = usage.cores or self._cores
        pairs = {name: (getattr(self._stalls_before, name), getattr(stalls, name)) for name in _PRESSURES}
        self._last = usage._replace(
            cores=min(self._cores, self._most_cores or self._cores),
            memory_limit_bytes=self._memory_limit,
            **{name: now - before for name, (before, now) in pairs.items() if None not in (before, now)},
        ).after(self._last)
        return self._last

    def read_at(self, end: End) -> HostUsage:
        """The kernel's own sums include the processes that came and went between two readings."""
        seen, ended = self.read(), end.resources
        left = HostReader(self._processes, self._source).read()
        if count := len(self._processes.pids()):
            self.notes.append(("left_running", f"It left {count} of its processes running, counted up to its end."))
        return seen._replace(
            cpu=max(seen.cpu or 0, round(1e6 * ended.cpu_seconds) + (left.cpu or 0)),
            read_bytes=max(seen.read_bytes or 0, ended.read_bytes + (left.read_bytes or 0)),
            written_bytes=max(seen.written_bytes or 0, ended.written_bytes + (left.written_bytes or 0)),
            memory_peak_bytes=max(seen.memory_peak_bytes or 0, ended.largest_bytes) or None,
            oom_kills=self._oom_kills(end.status),
        )

    def _oom_kills(self, status: int) -> int | None:
        """The cgroup counts its other programs' too, so a kill is this one's only if it has failed."""
        before, now = self._start.oom_kills, own_cgroup.oom_kills(self._start.cgroups)
        if before is None or now is None:
            if status == -signal.SIGKILL:
                self.notes.append(("oom_unknown", "No cgroup here shows whether it was killed for its memory."))
            return None
        if now > before and status not in (-signal.SIGKILL, 128 + signal.SIGKILL):
            text = "A process in its cgroup was killed for lack of memory. It may have been another program's."
            self.notes.append(("oom_nearby", text))
        return now - before if status else 0

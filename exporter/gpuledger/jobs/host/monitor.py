"""Reads each GPU job's use of the host on a thread, since a process's files can block.

A scheduler removes a job's cgroup, and with it the sign of an OOM kill, moments after its processes end.
So the end of a process brings the next reading forward.
"""

import os
import select
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from gpuledger.jobs.cgroups import members_below
from gpuledger.jobs.host.cgroup_files import CgroupFiles
from gpuledger.jobs.host.processes import ProcessTotals
from gpuledger.jobs.procfs import Procfs
from gpuledger.jobs.records import HostUsage, JobKey

_STEADY_INTERVALS, _STEADY_SECONDS = 30, 30
_FIRST_INTERVALS = 2
"""A job is read again after this many, and then whenever its age has doubled, so that a short one has figures too."""
_IN_FULL_EVERY = 4
"""Steady readings. Limits, and processes whose cgroup has the main figures, are read only then."""
_MAX_PROCESSES, _MAX_WATCHED = 512, 4
_MAX_EXTRA_READINGS = 8
"""Between two regular ones, however many of a job's processes end."""


class HostSource(NamedTuple):
    """Where a job's figures are: in its cgroup's directories or, with none, in the processes below a leader."""

    identity: object
    """The same for as long as the counters are."""
    directories: tuple[str, ...] = ()
    leader: int | None = None
    gpu_pids: tuple[int, ...] = ()


class HostReader:
    def __init__(self, procfs: Procfs, source: HostSource) -> None:
        self.source = source
        self.pids: list[int] = []
        self._procfs = procfs
        self._cgroup, self._processes = CgroupFiles(()), ProcessTotals(procfs)

    def read(self, in_full: bool = True) -> HostUsage:
        source = self.source
        if source.directories != self._cgroup.directories:
            self._cgroup, in_full = CgroupFiles(source.directories), True
        usage = self._cgroup.read(in_full)
        if not in_full and None not in (usage.cpu, usage.memory_bytes, usage.io_pressure):
            return usage
        if source.leader is not None:
            self.pids = self._procfs.descendants(source.leader, _MAX_PROCESSES)
        else:
            listings = ([pid for _, pids in members_below(top) for pid in pids] for top in source.directories)
            self.pids = next(filter(None, listings), [])[:_MAX_PROCESSES]
        return self._processes.read(self.pids, usage, self._cgroup.is_frozen)


class _Job:
    def __init__(self, reader: HostReader) -> None:
        self.reader = reader
        self.began = self.due = time.monotonic()
        self.readings = self.extra_readings = 0
        self.watched: dict[int, int] = {}
        """Each pid's descriptor, which becomes readable when the process ends."""
        self.ended: set[int] = set()
        """A zombie is still listed, and its descriptor would be readable for ever."""


class HostMonitor:
    def __init__(self, procfs: Procfs, interval: float) -> None:
        self._procfs, self._interval = procfs, interval
        self._steady = min(_STEADY_INTERVALS * interval, max(_STEADY_SECONDS, interval))
        self._sources: Mapping[JobKey, HostSource] = {}
        self._fresh: dict[JobKey, tuple[object, HostUsage]] = {}
        self._lock = threading.Lock()
        self._wake = os.eventfd(0, os.EFD_CLOEXEC)
        self._poll = select.poll()
        self._poll.register(self._wake, select.POLLIN)
        threading.Thread(target=self._run, name="host", daemon=True).start()

    def take(self, sources: Mapping[JobKey, HostSource]) -> dict[JobKey, HostUsage]:
        """The readings since the last call, the last ones of ended jobs too. From now on `sources` are read."""
        if sources != self._sources:
            self._sources = sources
            os.eventfd_write(self._wake, 1)
        with self._lock:
            fresh, self._fresh = self._fresh, {}
        return {key: usage for key, (of, usage) in fresh.items() if key not in sources or sources[key].identity == of}

    def _run(self) -> None:
        jobs: dict[JobKey, _Job] = {}
        while True:
            due = min((job.due for job in jobs.values()), default=None)
            ready = dict(self._poll.poll(None if due is None else max(0, 1000 * (due - time.monotonic()))))
            for key, job in jobs.items():
                if ended := {pid for pid, descriptor in job.watched.items() if descriptor in ready}:
                    job.ended |= ended
                    job.extra_readings += 1
                    self._read(key, job, in_full=True)
            if self._wake in ready:
                os.eventfd_read(self._wake)
                jobs = self._follow(jobs, self._sources)
            for key, job in jobs.items():
                if job.due <= time.monotonic():
                    self._read_regularly(key, job)

    def _follow(self, before: dict[JobKey, _Job], sources: Mapping[JobKey, HostSource]) -> dict[JobKey, _Job]:
        jobs = {}
        for key, source in sources.items():
            job = before.get(key)
            if job is None or job.reader.source.identity != source.identity:
                job = _Job(HostReader(self._procfs, source))
            jobs[key], job.reader.source = job, source
            self._watch(job)
        for key, job in before.items():
            if jobs.get(key) is not job:
                self._watch(job, most=0)
        return jobs

    def _read_regularly(self, key: JobKey, job: _Job) -> None:
        now = time.monotonic()
        pause = min(self._steady, max(_FIRST_INTERVALS * self._interval, now - job.began))
        # All steady jobs are read in one waking.
        job.due = now + pause if pause < self._steady else (now // pause + 1) * pause
        job.readings, job.extra_readings = job.readings + 1, 0
        self._read(key, job, in_full=pause < self._steady or job.readings % _IN_FULL_EVERY == 0)

    def _read(self, key: JobKey, job: _Job, in_full: bool) -> None:
        usage = job.reader.read(in_full)
        if usage != HostUsage():
            with self._lock:
                identity, waiting = self._fresh.get(key, (None, usage))
                is_same = identity == job.reader.source.identity
                self._fresh[key] = job.reader.source.identity, usage.after(waiting) if is_same else usage
        self._watch(job)

    def _watch(self, job: _Job, most: int = _MAX_WATCHED) -> None:
        """A GPU process is the likeliest to be killed for its memory. Before there is one, the newest is."""
        listed = dict.fromkeys((*job.reader.source.gpu_pids, *sorted(job.reader.pids, reverse=True)))
        job.ended &= listed.keys()
        room = most if job.extra_readings < _MAX_EXTRA_READINGS else 0
        wanted = set(islice((pid for pid in listed if pid not in job.ended), room))
        for pid in job.watched.keys() - wanted:
            self._poll.unregister(job.watched[pid])
            os.close(job.watched.pop(pid))
        for pid in wanted - job.watched.keys():
            with suppress(OSError, OverflowError):  # it has ended, or the kernel is older than 5.3
                job.watched[pid] = os.pidfd_open(pid)
                self._poll.register(job.watched[pid], select.POLLIN)

"""Notices between two samples that a job may have begun or ended, so that the next sample is not put off."""

import os
import select
import threading
from collections.abc import Callable, Iterable

from gpuledger.jobs import files
from gpuledger.jobs.cgroups import JobCgroup
from gpuledger.jobs.inotify import Inotify
from gpuledger.jobs.scheduled import ScheduledJob

_MAX_DIRECTORIES = 32
"""Of one job."""


class JobWatcher:
    """Watches the inside of the jobs that have no GPU process. The driver's list shows when the others end."""

    def __init__(self) -> None:
        self.inotify = Inotify()
        self.polled: dict[str, str] = {}
        """The files that the kernel sends no events for, with what they held."""
        self._watched: dict[ScheduledJob, bool] = {}
        """Whether each was undecided."""
        self._owners: dict[str, ScheduledJob] = {}

    def stir(self) -> None:
        """Tells each job in which something has happened."""
        for change in self.inotify.changes():
            if job := self._owners.get(change.watched):
                job.stir()
        for path, text in self.polled.items():
            if path in self._owners and files.read_or_empty(path) != text:
                self._owners[path].stir()

    def watch(self, jobs: Iterable[ScheduledJob], services: Iterable[str]) -> None:
        """`services` are the lists of processes in which a job with no cgroup would appear."""
        before, self._watched = self._watched, {job: job.is_undecided for job in jobs if job.is_unseen_by_driver}
        for job, _ in before.items() - self._watched.items():
            for directory in job.cgroup.directories:
                self.inotify.forget(directory)
        polled, self._owners = list(services), {}
        for job, is_undecided in self._watched.items():
            events = [f"{top}/cgroup.events" for top in job.cgroup.directories]  # says, on v2, when it fills or empties
            paths = [*_directories(job.cgroup), *events] if is_undecided else events
            watched = [path for path in paths if self.inotify.watch(path, writes=True)]
            if not watched and job.cgroup.witness:
                polled.append(job.cgroup.witness)
            self._owners |= dict.fromkeys(watched or [job.cgroup.witness], job)
        self.polled = {path: files.read_or_empty(path) for path in polled}


def _directories(cgroup: JobCgroup) -> list[str]:
    queue = list(cgroup.directories)
    for directory in queue:
        queue += (entry.path for entry in files.subdirectories(directory)[: max(0, _MAX_DIRECTORIES - len(queue))])
    return queue


class ChangeAlarm:
    """A thread that calls `on_change` once after each `arm`. It sleeps throughout unless there are files to poll."""

    def __init__(self, sources: Iterable[Inotify], interval: float, on_change: Callable[[], None]) -> None:
        self._sources = list(sources)
        self._interval, self._on_change = interval, on_change
        self._polled: dict[str, str] = {}
        self._is_armed = False
        self._wake = os.eventfd(0, os.EFD_CLOEXEC)
        threading.Thread(target=self._run, daemon=True).start()

    def arm(self, polled: dict[str, str]) -> None:
        if not self._is_armed or polled != self._polled:
            self._polled, self._is_armed = polled, True
            os.eventfd_write(self._wake, 1)

    def _run(self) -> None:
        watched = [source.descriptor for source in self._sources if source.descriptor is not None]
        while True:
            descriptors, polled = (watched, self._polled) if self._is_armed else ([], {})
            ready = select.select([self._wake, *descriptors], [], [], self._interval if polled else None)[0]
            if self._wake in ready:
                os.eventfd_read(self._wake)
            elif ready or any(files.read_or_empty(path) != text for path, text in polled.items()):
                self._is_armed = False
                self._on_change()

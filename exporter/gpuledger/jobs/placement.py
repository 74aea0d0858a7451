"""Finds where each process that the driver lists belongs."""

from collections.abc import Set
from typing import NamedTuple

from gpuledger.devices.records import DeviceKey
from gpuledger.jobs import unscheduled
from gpuledger.jobs.apps import app_name
from gpuledger.jobs.cgroups import CgroupFinder, JobCgroup
from gpuledger.jobs.containers import container_of, container_path, real_user
from gpuledger.jobs.host.monitor import HostSource
from gpuledger.jobs.process_trees import TreeFinder
from gpuledger.jobs.procfs import Procfs, Status
from gpuledger.jobs.records import Job, RunningJob
from gpuledger.jobs.users import UserNames

_RECHECK_EVERY = 60  # cycles


class Placement(NamedTuple):
    """Where a GPU process belongs: in a job's cgroup, in a job of its own, or, with neither, nowhere."""

    process: Status
    cgroup: JobCgroup | None = None
    own_job: RunningJob | None = None
    paths: tuple[str, ...] = ()
    """The cgroup paths by which it was found in its job."""
    host: HostSource | None = None
    """Of a job of its own."""


class ProcessPlacer:
    def __init__(self, procfs: Procfs, cgroups: CgroupFinder, trees: TreeFinder, users: UserNames) -> None:
        self._procfs, self._cgroups, self._trees, self._users = procfs, cgroups, trees, users
        self._placements: dict[int, Placement] = {}
        self._cycle = 0
        self.missing: dict[int, int] = {}
        """The listed pids that are not under /proc, and for how many samples."""

    def place(
        self, pids: dict[int, set[DeviceKey]], cycles: int, jobs: Set[JobCgroup], jobs_changed: bool
    ) -> dict[int, Placement]:
        """A pid that the driver keeps listing stays the same process, so it is seldom read again.

        When other jobs come or go, that is news only for a process that could lie in one of them.
        """
        self._cycle += cycles
        known, self._placements = self._placements, {}
        missing, self.missing = self.missing, {}
        for pid, devices in pids.items():
            placement = known.get(pid)
            job = placement.cgroup if placement and placement.paths else None
            may_move = jobs_changed and (job is None or job not in jobs or job.may_host)
            if placement is None or may_move or not devices or (self._cycle + pid) % _RECHECK_EVERY < cycles:
                placement = self._locate(pid, placement, may_move)
            if placement:
                self._placements[pid] = placement
            elif devices:
                self.missing[pid] = missing.get(pid, 0) + 1
        return self._placements

    def _locate(self, pid: int, before: Placement | None, may_move: bool) -> Placement | None:
        procfs = self._procfs
        # Some drivers give the id of the thread that opened them, and keep giving it after that thread has ended.
        process = procfs.status(before.process.pid if before else pid)
        if process is None or not (before or procfs.is_the_drivers_pid(process.pid)):
            return None
        if unscheduled.is_system_program(procfs, process):
            return Placement(process)
        paths = procfs.cgroup_paths(process.pid)
        if before and before.paths and not may_move and (before.process, before.paths) == (process, tuple(paths)):
            return before
        if cgroup := self._cgroup_at(paths, before.cgroup if before else None):
            return Placement(process, cgroup, paths=tuple(paths))
        if tree := self._trees.locate(process):
            return Placement(process, tree)
        if before and before.own_job and before.process.uid == process.uid:
            return before  # even if its launcher has gone
        uid = real_user(procfs, process, paths)
        if container := container_of(paths, uid):
            job_id, uid = container
            host = HostSource(job_id, self._cgroups.directories_of(container_path(paths) or ""))
        else:
            leader = unscheduled.launcher(procfs, process)
            job_id = unscheduled.job_id(procfs, leader)
            host = HostSource(job_id, leader=leader.pid)
        job = Job(job_id, uid, self._users.name(uid), app=app_name(procfs, process))
        return Placement(process, own_job=RunningJob(job), host=host)

    def _cgroup_at(self, paths: list[str], before: JobCgroup | None) -> JobCgroup | None:
        # On cgroup v1 an inner scheduler uses only some of the hierarchies.
        found = max(filter(None, map(self._cgroups.locate, paths)), key=lambda job: bool(job.outer), default=None)
        if found and not found.directories and before and before.name == found.name:
            return before  # no scan shows it, so it would be a new job each time
        return found

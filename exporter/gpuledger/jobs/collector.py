"""Collects the schedulers' jobs, and the job of each GPU process."""

from collections.abc import Sequence
from typing import NamedTuple

from gpuledger.devices.records import Card, DeviceKey
from gpuledger.jobs import unscheduled
from gpuledger.jobs.apps import app_name
from gpuledger.jobs.cgroups import CgroupFinder, JobCgroup
from gpuledger.jobs.containers import container_of
from gpuledger.jobs.evidence import Inventory
from gpuledger.jobs.grants.device_files import device_files
from gpuledger.jobs.process_trees import TreeFinder
from gpuledger.jobs.procfs import Procfs, Status
from gpuledger.jobs.records import Job, JobKey, JobSample, RunningJob
from gpuledger.jobs.scheduled import ScheduledJob
from gpuledger.jobs.schedulers import SCHEDULERS
from gpuledger.jobs.users import UserNames
from gpuledger.settings.config import Config

_RECHECK_EVERY = 60  # cycles
_STEADY_CYCLES = 10
"""While no job or GPU process comes or goes, the last sample stands this long."""
_MISSING_AFTER = 3
"""Cycles. For less, a process that cannot be found has simply ended."""


class _Placement(NamedTuple):
    """Where a GPU process belongs: in a job's cgroup, in a job of its own, or, with neither, nowhere."""

    process: Status
    cgroup: JobCgroup | None = None
    own_job: RunningJob | None = None


class JobCollector:
    def __init__(self, procfs_root: str, cgroup_root: str, config: Config) -> None:
        self._procfs = Procfs(procfs_root)
        self._users = UserNames()
        self._blind_spots: set[str] = set()
        self._schedulers = {kind.name: kind(self._procfs, config, self._blind_spots) for kind in SCHEDULERS}
        self._finder = CgroupFinder(cgroup_root, [layout for kind in SCHEDULERS for layout in kind.layouts])
        self._trees = TreeFinder(self._procfs, cgroup_root, list(self._schedulers.values()))
        self._inventory = Inventory((), {})
        self._jobs: dict[JobCgroup, ScheduledJob] = {}
        self._placements: dict[int, _Placement] = {}
        self._missing: dict[int, int] = {}
        self._cycle = self._taken_at = 0
        self._pids: dict[int, set[DeviceKey]] = {}
        self._sample = JobSample({}, {})

    @property
    def cgroups(self) -> list[JobCgroup]:
        """Of all jobs in the last sample, with or without GPUs."""
        return list(self._jobs)

    def take(self, cards: Sequence[Card], pids: dict[int, set[DeviceKey]], cycles: int = 1) -> JobSample:
        """`pids` has each GPU process's devices: none for one that was last seen on a card now unreadable.

        `cycles` have passed since the last sample.
        """
        self._cycle += cycles
        scanned = list(self._finder.scan().values())
        in_cgroups = {cgroup.scheduler for cgroup in scanned}
        scanned += (tree for tree in self._trees.scan() if tree.scheduler not in in_cgroups)
        if self._cycle - self._taken_at >= _STEADY_CYCLES or not self._is_steady(cards, pids, scanned):
            self._sample = self._take_afresh(cards, pids, scanned, self._cycle - self._taken_at)
            self._taken_at, self._pids = self._cycle, pids
        return self._sample

    def _is_steady(self, cards: Sequence[Card], pids: dict[int, set[DeviceKey]], scanned: list[JobCgroup]) -> bool:
        same = (cards, pids, set(scanned)) == (self._inventory.cards, self._pids, set(self._jobs))
        return (
            same and not self._missing and all(pids.values()) and all(map(ScheduledJob.is_steady, self._jobs.values()))
        )

    def _take_afresh(
        self, cards: Sequence[Card], pids: dict[int, set[DeviceKey]], scanned: list[JobCgroup], cycles: int
    ) -> JobSample:
        if cards != self._inventory.cards:
            self._inventory = Inventory(cards, device_files(cards, self._procfs.root))
        self._place(pids, cycles, jobs_changed=self._jobs.keys() != set(scanned))

        on_gpu: dict[JobCgroup, dict[Status, set[DeviceKey]]] = {cgroup: {} for cgroup in scanned}
        for pid, placement in self._placements.items():
            if placement.cgroup:
                on_gpu.setdefault(placement.cgroup, {})[placement.process] = pids[pid]
        self._jobs = {cgroup: self._follow(cgroup, processes) for cgroup, processes in on_gpu.items()}
        for cgroup, job in self._jobs.items():
            job.look(self._inventory, on_gpu[cgroup], cycles)
        running = {cgroup: job.presence() for cgroup, job in self._jobs.items()}

        jobs = {_key(each): each for each in running.values() if each}
        owners: dict[int, JobKey | None] = {}
        for pid, placement in self._placements.items():
            if found := running[placement.cgroup] if placement.cgroup else placement.own_job:
                owners[pid] = _key(found)
                jobs.setdefault(_key(found), found)
            elif not placement.cgroup:
                owners[pid] = None
        unnamed = frozenset().union(*(job.granted for cgroup, job in self._jobs.items() if not running[cgroup]))
        settling = any(map(ScheduledJob.is_settling, self._jobs.values()))
        return JobSample(jobs, owners, unnamed, self._report_blind_spots(), settling)

    def _follow(self, cgroup: JobCgroup, on_gpu: dict[Status, set[DeviceKey]]) -> ScheduledJob:
        if (job := self._jobs.get(cgroup)) and not job.is_succeeded(on_gpu):
            return job
        return ScheduledJob(cgroup, self._schedulers[cgroup.scheduler], self._users)

    def _place(self, pids: dict[int, set[DeviceKey]], cycles: int, jobs_changed: bool) -> None:
        """A pid that the driver keeps listing stays the same process, so it is seldom read again."""
        known, self._placements = self._placements, {}
        missing, self._missing = self._missing, {}
        for pid, devices in pids.items():
            placement = known.get(pid)
            if placement is None or jobs_changed or not devices or (self._cycle + pid) % _RECHECK_EVERY < cycles:
                placement = self._locate(pid, placement)
            if placement:
                self._placements[pid] = placement
            elif devices:
                self._missing[pid] = missing.get(pid, 0) + 1

    def _locate(self, pid: int, before: _Placement | None) -> _Placement | None:
        procfs = self._procfs
        process = procfs.status(pid)
        if process is None or not (before or procfs.is_the_drivers_pid(pid)):
            return None
        if unscheduled.is_system_program(procfs, process):
            return _Placement(process)
        paths = procfs.cgroup_paths(pid)
        if cgroup := next(filter(None, map(self._finder.locate, paths)), None) or self._trees.locate(process):
            return _Placement(process, cgroup)
        if before and before.own_job and before.process.uid == process.uid:
            return before  # even if its launcher has gone
        job_id, uid = container_of(paths, process.uid) or (
            unscheduled.job_id(procfs, unscheduled.launcher(procfs, process)),
            process.uid,
        )
        job = Job(job_id, uid, self._users.name(uid), app=app_name(procfs, process))
        return _Placement(process, own_job=RunningJob(job))

    def _report_blind_spots(self) -> tuple[str, ...]:
        spots = set(self._blind_spots)
        if self._procfs.environment_refused:
            spots.add("environment")
        if any(cycles >= _MISSING_AFTER for cycles in self._missing.values()):
            spots.add("pid-namespace")
        return tuple(sorted(spots))


def _key(found: RunningJob) -> JobKey:
    return found.job.id, found.job.uid

"""Collects the schedulers' jobs, and the job of each GPU process."""

from collections.abc import Callable, Sequence

from gpuledger.devices.records import Card, DeviceKey
from gpuledger.jobs.cgroups import CgroupFinder, JobCgroup
from gpuledger.jobs.evidence import Inventory
from gpuledger.jobs.grants.device_files import device_files
from gpuledger.jobs.host.monitor import HostSource
from gpuledger.jobs.placement import Placement, ProcessPlacer
from gpuledger.jobs.process_trees import ProcessTree, TreeFinder
from gpuledger.jobs.procfs import Procfs, Status
from gpuledger.jobs.records import JobKey, JobSample, RunningJob
from gpuledger.jobs.scheduled import JobState, ScheduledJob
from gpuledger.jobs.schedulers import SCHEDULERS
from gpuledger.jobs.users import UserNames
from gpuledger.jobs.watcher import ChangeAlarm, JobWatcher
from gpuledger.settings.config import Config

_STEADY_CYCLES = 10
"""While no job or GPU process comes or goes, the last sample stands this long."""
_MISSING_AFTER = 3
"""Cycles. For less, a process that cannot be found has simply ended."""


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
        self._placer = ProcessPlacer(self._procfs, self._finder, self._trees, self._users)
        self._cycle = self._taken_at = 0
        self._pids: dict[int, set[DeviceKey]] = {}
        self._sample = JobSample({}, {})
        self._watcher = JobWatcher()
        self._alarm: ChangeAlarm | None = None
        self.host_sources: dict[JobKey, HostSource] = {}
        """For each job of the last sample."""

    def report_changes(self, on_change: Callable[[], None], interval: float) -> None:
        """From now on, `on_change` is called on a thread once a job may have begun or ended since the last sample."""
        self._alarm = ChangeAlarm((self._finder.inotify, self._watcher.inotify), interval, on_change)

    @property
    def cgroups(self) -> list[JobCgroup]:
        """Of all jobs in the last sample, with or without GPUs."""
        return list(self._jobs)

    def take(self, cards: Sequence[Card], pids: dict[int, set[DeviceKey]], cycles: int = 1) -> JobSample:
        """`pids` has each GPU process's devices: none for one that was last seen on a card now unreadable.

        `cycles` have passed since the last sample.
        """
        self._cycle += cycles
        self._watcher.stir()
        scanned = list(self._finder.scan().values())
        in_cgroups = {cgroup.scheduler for cgroup in scanned}
        scanned += (tree for tree in self._trees.scan(self._finder.has_changed) if tree.scheduler not in in_cgroups)
        if self._cycle - self._taken_at >= _STEADY_CYCLES or not self._is_steady(cards, pids, scanned):
            self._sample = self._take_afresh(cards, pids, scanned, self._cycle - self._taken_at)
            self._taken_at, self._pids = self._cycle, pids
            self._watcher.watch(self._jobs.values(), self._trees.services)
        if self._alarm:
            self._alarm.arm(self._watcher.polled)
        return self._sample

    def _is_steady(self, cards: Sequence[Card], pids: dict[int, set[DeviceKey]], scanned: list[JobCgroup]) -> bool:
        same = (cards, pids, set(scanned)) == (self._inventory.cards, self._pids, set(self._jobs))
        is_changing = self._sample.settling or self._finder.has_changed or self._trees.is_settling
        if not same or is_changing or self._placer.missing:
            return False
        return all(pids.values()) and all(map(ScheduledJob.is_steady, self._jobs.values()))

    def _take_afresh(
        self, cards: Sequence[Card], pids: dict[int, set[DeviceKey]], scanned: list[JobCgroup], cycles: int
    ) -> JobSample:
        if cards != self._inventory.cards:
            self._inventory = Inventory(cards, device_files(cards, self._procfs.root))
        present = set(scanned)
        placements = self._placer.place(pids, cycles, present, jobs_changed=self._jobs.keys() != present)

        on_gpu: dict[JobCgroup, dict[Status, set[DeviceKey]]] = {cgroup: {} for cgroup in scanned}
        for pid, placement in placements.items():
            if placement.cgroup:
                on_gpu.setdefault(placement.cgroup, {}).setdefault(placement.process, set()).update(pids[pid])
        self._jobs = {cgroup: self._follow(cgroup, processes) for cgroup, processes in on_gpu.items()}
        alone = sum(job.state is not JobState.ENDED for job in self._jobs.values()) == 1
        for cgroup, job in self._jobs.items():
            job.look(self._inventory, on_gpu[cgroup], cycles, alone)
        running = self._running()

        jobs: dict[JobKey, RunningJob] = {}
        for each in filter(None, running.values()):
            # Two pods on one machine can be two nodes of one job.
            other = jobs.get(_key(each))
            jobs[_key(each)] = each._replace(granted=each.granted | other.granted) if other else each
        unnamed = set().union(*(job.granted for at, job in self._jobs.items() if not (running[at] or at.homes)))
        settling = self._trees.is_settling or any(map(ScheduledJob.is_settling, self._jobs.values()))
        owners: dict[int, JobKey | None] = {}
        for pid, placement in placements.items():
            if not (placement.cgroup or placement.own_job):
                owners[pid] = None
            elif found := running[placement.cgroup] if placement.cgroup else self._named(placement.own_job):
                owners[pid] = _key(found)
                jobs.setdefault(_key(found), found)
            else:
                unnamed, settling = unnamed | pids[pid], True
        self.host_sources = _host_sources(running, placements, owners)
        return JobSample(jobs, owners, frozenset(unnamed), self._report_blind_spots(), settling)

    def _running(self) -> dict[JobCgroup, RunningJob | None]:
        running: dict[JobCgroup, RunningJob | None] = {}
        for cgroup, job in self._jobs.items():
            outer = self._jobs.get(cgroup.outer) if cgroup.outer else None
            running[cgroup] = job.presence(outer.granted if outer else frozenset())
        return running

    def _named(self, own_job: RunningJob | None) -> RunningJob | None:
        """None while its user's name is awaited."""
        if own_job is None:
            return None
        job = own_job.job
        user = self._users.named_late(job.uid, job.user)
        if _key(own_job) not in self._sample.jobs and self._users.is_awaited(job.uid):
            return None
        return own_job if user == job.user else RunningJob(job._replace(user=user))

    def _follow(self, cgroup: JobCgroup, on_gpu: dict[Status, set[DeviceKey]]) -> ScheduledJob:
        if (job := self._jobs.get(cgroup)) and not job.is_succeeded(on_gpu):
            return job
        return ScheduledJob(cgroup, self._schedulers[cgroup.scheduler], self._users)

    def _report_blind_spots(self) -> tuple[str, ...]:
        spots = set(self._blind_spots)
        if self._procfs.environment_refused:
            spots.add("environment")
        # The open kernel module lists no process that the caller cannot see, so nothing need be missing.
        if self._procfs.is_in_other_namespace or any(
            cycles >= _MISSING_AFTER for cycles in self._placer.missing.values()
        ):
            spots.add("pid-namespace")
        return tuple(sorted(spots))


def _host_sources(
    running: dict[JobCgroup, RunningJob | None], placements: dict[int, Placement], owners: dict[int, JobKey | None]
) -> dict[JobKey, HostSource]:
    sources: dict[JobKey, HostSource] = {}
    for cgroup, found in running.items():
        if found:
            leader = cgroup.top.pid if isinstance(cgroup, ProcessTree) else None
            sources.setdefault(_key(found), HostSource(cgroup, tuple(cgroup.directories), leader))
    for pid, key in owners.items():
        if key and (source := sources.get(key) or placements[pid].host):
            sources[key] = source._replace(gpu_pids=(*source.gpu_pids, placements[pid].process.pid))
    return sources


def _key(found: RunningJob) -> JobKey:
    return found.job.id, found.job.uid

"""Jobs of a scheduler that makes no cgroups: the processes below a child of its daemon."""

import re
from collections.abc import Iterator, Sequence

from gpuledger.jobs import files
from gpuledger.jobs.cgroups import CgroupLayout, JobCgroup
from gpuledger.jobs.procfs import FIRST_PERSONAL_UID, Procfs, Status
from gpuledger.jobs.schedulers.base import Scheduler

_MAX_ANCESTORS = 32
_MAX_PROCESSES = 256
_SEARCH_EVERY = 2  # scans
_SERVICES = re.compile(r"(sge|uge|gridengine|pbs|torque|lsf|condor|flux).*\.service")


class ProcessTree(JobCgroup):
    """Stands in for the cgroup that the job does not have."""

    def __init__(self, scheduler: str, procfs: Procfs, daemon: Status, top: Status) -> None:
        super().__init__(CgroupLayout(scheduler, ()), ())
        self.daemon, self.top = daemon, top
        self._procfs = procfs

    def is_populated(self) -> bool:
        now = self._procfs.status(self.top.pid)
        return now is not None and now.parent == self.daemon.pid

    def members(self) -> Iterator[tuple[str, list[int]]]:
        pids = [self.top.pid]
        for pid in pids:
            yield str(pid), [pid]
            pids += self._procfs.children(pid)[: _MAX_PROCESSES - len(pids)]


class TreeFinder:
    def __init__(self, procfs: Procfs, cgroup_root: str, schedulers: Sequence[Scheduler]) -> None:
        self._procfs = procfs
        self._slices = [f"{cgroup_root}/system.slice", f"{cgroup_root}/systemd/system.slice"]
        self._schedulers = [scheduler for scheduler in schedulers if scheduler.daemons]
        self._trees: dict[int, ProcessTree] = {}
        self._scans = 0

    def scan(self) -> list[ProcessTree]:
        """A job with no GPU process is found through the systemd service that it runs in."""
        self._trees = {pid: tree for pid, tree in self._trees.items() if tree.is_populated()}
        if self._scans % _SEARCH_EVERY == 0:
            entries = (entry for path in self._slices for entry in files.subdirectories(path))
            for service in (entry.path for entry in entries if _SERVICES.fullmatch(entry.name)):
                for word in files.read_or_empty(f"{service}/cgroup.procs").split():
                    if word.isdecimal() and (process := self._procfs.status(int(word))):
                        self._adopt(self._procfs.status(process.parent), process)
        self._scans += 1
        return list(self._trees.values())

    def locate(self, process: Status) -> ProcessTree | None:
        for _ in range(_MAX_ANCESTORS):
            parent = self._procfs.status(process.parent) if process.parent > 1 else None
            if parent is None:
                break
            if tree := self._adopt(parent, process):
                return tree
            process = parent
        return None

    def _adopt(self, daemon: Status | None, top: Status) -> ProcessTree | None:
        if top.pid in self._trees:
            return self._trees[top.pid]
        # A user can give a process any name, but not a system account's uid.
        if daemon is None or daemon.uid >= FIRST_PERSONAL_UID or top.uid < FIRST_PERSONAL_UID:
            return None
        for scheduler in self._schedulers:
            if re.fullmatch(scheduler.daemons, daemon.name):
                tree = ProcessTree(scheduler.name, self._procfs, daemon, top)
                if job_id := scheduler.id_below(daemon, top):
                    tree.fields["id"] = job_id
                    return self._trees.setdefault(top.pid, tree)
        return None

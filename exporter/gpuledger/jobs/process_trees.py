"""Jobs of a scheduler that makes no cgroups: the processes below a child of its daemon."""

import os
import re
from collections.abc import Iterator, Sequence

from gpuledger.jobs import files
from gpuledger.jobs.cgroups import CgroupLayout, JobCgroup
from gpuledger.jobs.procfs import FIRST_PERSONAL_UID, Procfs, Status
from gpuledger.jobs.schedulers.base import Scheduler

_MAX_ANCESTORS = 32
_MAX_PROCESSES = 256
_SEARCH_EVERY, _FIND_SERVICES_EVERY = 2, 10  # scans
_SETTLING_SCANS = 3
"""A new process takes a moment to change its user and get its variables."""
SERVICES = re.compile(r"(sge|uge|gridengine|pbs|torque|lsf|condor|flux).*\.service")


class ProcessTree(JobCgroup):
    """Stands in for the cgroup that the job does not have."""

    def __init__(self, scheduler: str, procfs: Procfs, daemon: Status, top: Status) -> None:
        super().__init__(CgroupLayout(scheduler, ()), ())
        self.daemon, self.top = daemon, top
        self.witness = f"{procfs.root}/{top.pid}/cgroup"
        self._procfs = procfs

    def is_populated(self) -> bool:
        now = self._procfs.status(self.top.pid)
        return now is not None and now.parent == self.daemon.pid

    def members(self) -> Iterator[tuple[str, list[int]]]:
        return ((str(pid), [pid]) for pid in self._procfs.descendants(self.top.pid, _MAX_PROCESSES))


class TreeFinder:
    def __init__(self, procfs: Procfs, cgroup_root: str, schedulers: Sequence[Scheduler]) -> None:
        self._procfs = procfs
        self._slices = [f"{cgroup_root}/system.slice", f"{cgroup_root}/systemd/system.slice"]
        self._schedulers = [scheduler for scheduler in schedulers if scheduler.daemons]
        self._trees: dict[int, ProcessTree] = {}
        self._scans = self._settling_scans = 0
        self.services: dict[str, str] = {}
        """The files that list the processes of the schedulers' services, with what they held."""

    @property
    def is_settling(self) -> bool:
        return self._settling_scans > 0

    def scan(self, cgroups_changed: bool = False) -> list[ProcessTree]:
        """A job with no GPU process is found through the systemd service that it runs in."""
        self._trees = {pid: tree for pid, tree in self._trees.items() if tree.is_populated()}
        is_due = self._scans % _SEARCH_EVERY == 0
        may_be_new = cgroups_changed or self._scans % _FIND_SERVICES_EVERY == 0
        listings = self._find_services() if may_be_new else self.services
        before, self.services = self.services, {path: files.read_or_empty(path) for path in listings}
        self._settling_scans = _SETTLING_SCANS if self.services != before else max(0, self._settling_scans - 1)
        for word in " ".join(self.services.values()).split() if is_due or self.is_settling else ():
            if word.isdecimal() and (process := self._procfs.status(int(word))):
                self._adopt(self._procfs.status(process.parent), process)
        self._scans += 1
        return list(self._trees.values())

    def _find_services(self) -> list[str]:
        entries = (entry for path in self._slices for entry in files.subdirectories(path))
        services = [entry.path for entry in entries if SERVICES.fullmatch(entry.name)]
        # HTCondor moves its daemons into `leaf`.
        leaves = filter(os.path.isdir, (f"{service}/leaf" for service in services))
        return [f"{directory}/cgroup.procs" for directory in (*services, *leaves)]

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

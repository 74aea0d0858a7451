"""Finds the schedulers' job cgroups, on v1, v2 and both at once."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from gpuledger.jobs import files
from gpuledger.jobs.inotify import Inotify
from gpuledger.jobs.procfs import FIRST_PERSONAL_UID

_PERSONAL = re.compile(r"user-\d{4,}\.slice")
_V1_HIERARCHIES = ("freezer", "devices", "cpuacct", "cpuset", "memory", "systemd", "unified")
_V1_MOUNT = re.compile(
    r"(,?(blkio|cpu|cpuacct|cpuset|devices|freezer|hugetlb|memory|misc|net_cls|net_prio|perf_event|pids|rdma))+"
    r"|systemd|unified"
)
_SHALLOW_SEARCH_EVERY, _SEARCH_FOR_MORE_EVERY, _DEEP_SEARCH_EVERY = 2, 10, 60  # scans
_DEEP_SEARCH_LEVELS, _INNER_LEVELS = 6, 4
_MAX_DIRECTORIES = 512
"""Of one job. Its user can make any number."""


class CgroupLayout(NamedTuple):
    """Where a scheduler puts its jobs, as a regular expression for each directory from its own down."""

    scheduler: str
    levels: tuple[re.Pattern[str], ...]
    may_host: bool = False
    """Whether another scheduler is looked for in each of its jobs, whoever the job's user is."""
    may_be_inner: bool = True
    """Whether its own directory, found inside another scheduler's job, shows that it runs there."""

    @classmethod
    def of(cls, scheduler: str, *levels: str, may_host: bool = False, may_be_inner: bool = True) -> "CgroupLayout":
        return cls(scheduler, tuple(re.compile(level, re.ASCII) for level in levels), may_host, may_be_inner)


_Homes = dict[str, list[CgroupLayout]]
"""The schedulers' own directories, by path."""


class JobCgroup:
    def __init__(self, layout: CgroupLayout, names: Sequence[str], outer: "JobCgroup | None" = None) -> None:
        self.scheduler = layout.scheduler
        self.name = _full_name(outer, "/".join(names))
        self.outer = outer
        """The job that its scheduler runs in."""
        self.may_host = layout.may_host
        self.homes: _Homes = {}
        """Of the schedulers that run in it."""
        self.fields: dict[str, str] = {}
        """What the layout's named groups caught."""
        for level, name in zip(layout.levels, names, strict=True):
            if match := level.fullmatch(name):
                self.fields |= {key: value for key, value in match.groupdict().items() if value}
        self.directories: dict[str, int] = {}
        """The job's directory in each hierarchy, with its inode."""
        self.witness = ""
        """A file that changes when its last process goes."""

    def is_populated(self) -> bool:
        """Costs one read for as long as the same leaf keeps a process."""
        if not (self.witness and files.read_or_empty(self.witness, 16).strip()):
            self.witness = next((f"{leaf}/cgroup.procs" for leaf, _ in self.members()), "")
        return bool(self.witness)

    def members(self) -> Iterator[tuple[str, list[int]]]:
        """Each directory that has processes, with the first few hundred of them."""
        for top in self.directories:
            yield from members_below(top)

    def directory_in(self, hierarchy: str) -> str | None:
        return next((path for path in self.directories if f"/{hierarchy}/" in path), None)


class CgroupFinder:
    """Trusts only what system accounts made: a user can name anything below a delegated cgroup."""

    def __init__(self, root: str, layouts: Sequence[CgroupLayout]) -> None:
        self._root = root
        self._layouts = layouts
        self._homes: _Homes = {}
        self._jobs: dict[str, JobCgroup] = {}
        self._scans = 0
        self._searched: dict[str, tuple[int, JobCgroup | None]] = {}
        """Where a scheduler's directory could yet appear, with the levels left to search, and the job around it."""
        self.inotify = Inotify()
        self.has_changed = False
        """Whether a directory came or went before the last scan."""

    def scan(self) -> dict[str, JobCgroup]:
        """By name, each before the jobs inside it.

        A job keeps its object while its directory lasts, so a requeued one gets a new one.
        """
        changes = [change for change in self.inotify.changes() if change.subdirectory]
        gone = {change.subdirectory for change in changes if change.is_gone}
        grown = {change.watched for change in changes if not change.is_gone}
        self.has_changed = bool(changes)
        deep = self._scans % _DEEP_SEARCH_EVERY == 0 or self._root in grown
        is_due = deep or self._scans % (_SEARCH_FOR_MORE_EVERY if self._jobs else _SHALLOW_SEARCH_EVERY) == 0
        self._scans += 1
        if is_due or gone:
            self._drop_lost_homes()
        if deep:
            self._searched = {}
        for hierarchy in self._hierarchies() if is_due else ():
            self._search(hierarchy, _DEEP_SEARCH_LEVELS, None, deep)
        for directory in grown & self._searched.keys():
            self._search(directory, *self._searched[directory], deep=True)
        known, self._jobs = self._jobs, {}
        self._list_jobs(None, known, gone)
        return self._jobs

    def locate(self, path: str) -> JobCgroup | None:
        """The innermost job that a process's cgroup lies in, even if it is younger than the last scan."""
        job, names = None, [name for name in path.split("/") if name not in ("", "..")]
        while (job is None or job.may_host) and (found := self._locate_in(job, names)):
            job, names = found
        return job

    def directories_of(self, path: str) -> tuple[str, ...]:
        """A cgroup's directory in each hierarchy that has it."""
        return tuple(filter(os.path.isdir, (f"{top}{path}" for top in self._hierarchies())))

    def _list_jobs(self, outer: JobCgroup | None, known: dict[str, JobCgroup], gone: set[str]) -> None:
        found: dict[str, tuple[CgroupLayout, dict[str, int]]] = {}
        for home, layouts in self._homes_in(outer).items():
            start = home.rfind("/") + 1
            for layout in layouts:
                for entry in self._descend(home, layout.levels[1:]):
                    found.setdefault(entry.path[start:], (layout, {}))[1][entry.path] = entry.inode()
        for name, (layout, directories) in found.items():
            job = known.get(_full_name(outer, name))
            lasting = (path for path, _ in job.directories.items() & directories.items()) if job else ()
            if job is None or job.outer is not outer or (job.directories and gone.issuperset(lasting)):
                job = JobCgroup(layout, name.split("/"), outer)
            job.directories = directories
            self._jobs[job.name] = job
            if job.may_host:
                for directory in directories:
                    if self._searched.get(directory) != (_INNER_LEVELS, job) and self._is_trusted(directory):
                        self._search(directory, _INNER_LEVELS, job, deep=True)
                self._list_jobs(job, known, gone)

    def _descend(self, directory: str, levels: Sequence[re.Pattern[str]]) -> Iterator[os.DirEntry[str]]:
        self.inotify.watch(directory)
        for entry in files.subdirectories(directory):
            if levels[0].fullmatch(entry.name):
                yield from self._descend(entry.path, levels[1:]) if levels[1:] else (entry,)

    def _locate_in(self, outer: JobCgroup | None, names: list[str]) -> tuple[JobCgroup, list[str]] | None:
        """The first job along a path, and the rest of the path."""
        for start, name in enumerate(names):
            if _PERSONAL.fullmatch(name):
                break
            for layout in self._layouts_in(outer):
                end = start + len(layout.levels)
                if end <= len(names) and all(map(re.Pattern.fullmatch, layout.levels, names[start:end])):
                    job = self._adopt(outer, layout, names[:start], names[start:end])
                    return (job, names[end:]) if job else None
        return None

    def _adopt(
        self, outer: JobCgroup | None, layout: CgroupLayout, above: list[str], own: list[str]
    ) -> JobCgroup | None:
        """A real job's name is not enough, since a user could copy it below a cgroup of their own."""
        homes = []
        for top in outer.directories if outer else self._hierarchies():
            chain = [os.path.join(top, *[*above, *own][:depth]) for depth in range(len(above) + 2)]
            if not all(map(self._is_trusted, chain)):
                return None
            homes.append(chain[-1])
        if known := self._jobs.get(_full_name(outer, "/".join(own))):
            return known
        job = JobCgroup(layout, own, outer)
        for home in homes:
            directory = os.path.join(home, *own[1:])
            with suppress(OSError):
                job.directories[directory] = os.stat(directory).st_ino
                self._add_home(home, outer)
        if outer and not job.directories:
            return None
        self._jobs[job.name] = job
        return job

    def _hierarchies(self) -> list[str]:
        # Controllers mounted together are reached through links.
        paths = (os.path.join(self._root, name) for name in _V1_HIERARCHIES)
        return [self._root, *dict.fromkeys(os.path.realpath(path) for path in paths if os.path.isdir(path))]

    def _search(self, directory: str, levels: int, outer: JobCgroup | None, deep: bool) -> None:
        """The deep search is for a scheduler that runs in a container."""
        if deep:
            self.inotify.watch(directory)
            self._searched[directory] = levels, outer
        for entry in files.subdirectories(directory):
            if _PERSONAL.fullmatch(entry.name) or self._add_home(entry.path, outer):
                continue
            is_hierarchy = directory == self._root and _V1_MOUNT.fullmatch(entry.name)
            wanted = (deep and not is_hierarchy) or (
                entry.name.endswith(".slice") and (levels == _DEEP_SEARCH_LEVELS or entry.name.startswith("user-"))
            )
            if wanted and levels > 1 and self._is_trusted(entry.path):
                self._search(entry.path, levels - 1, outer, deep)

    def _add_home(self, path: str, outer: JobCgroup | None) -> bool:
        name, homes = path.rpartition("/")[2], self._homes_in(outer)
        layouts = [layout for layout in self._layouts_in(outer) if layout.levels[0].fullmatch(name)]
        if layouts and (path in homes or self._is_trusted(path)):
            homes[path] = layouts
        return bool(layouts)

    def _drop_lost_homes(self) -> None:
        for homes in (self._homes, *(job.homes for job in self._jobs.values())):
            for home in [home for home in homes if not os.path.isdir(home)]:
                del homes[home]
                self.inotify.forget(home)

    def _homes_in(self, outer: JobCgroup | None) -> _Homes:
        return outer.homes if outer else self._homes

    def _layouts_in(self, outer: JobCgroup | None) -> Sequence[CgroupLayout]:
        if outer is None:
            return self._layouts
        return [layout for layout in self._layouts if layout.may_be_inner and layout.scheduler != outer.scheduler]

    def _is_trusted(self, path: str) -> bool:
        owner = files.owner(path) or 0
        return owner < FIRST_PERSONAL_UID or owner == files.owner(self._root)


def directories_below(top: str) -> Iterator[str]:
    """Itself first."""
    queue = [top]
    for directory in queue:
        yield directory
        if len(queue) < _MAX_DIRECTORIES:
            queue += sorted(entry.path for entry in files.subdirectories(directory))[:_MAX_DIRECTORIES]


def members_below(top: str) -> Iterator[tuple[str, list[int]]]:
    for directory in directories_below(top):
        listed = files.read_or_empty(f"{directory}/cgroup.procs")
        words = listed.split()[: -1 if len(listed) == 4096 else None]
        if pids := [int(word) for word in words if word.isdecimal() and word != "0"]:
            yield directory, pids


def _full_name(outer: JobCgroup | None, name: str) -> str:
    return f"{outer.name}/{name}" if outer else name

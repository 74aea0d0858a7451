"""Finds the schedulers' job cgroups, on v1, v2 and both at once."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpuledger.jobs import files
from gpuledger.jobs.procfs import FIRST_PERSONAL_UID

_PERSONAL = re.compile(r"user-\d{4,}\.slice")
_V1_HIERARCHIES = ("freezer", "devices", "cpuacct", "cpuset", "memory", "systemd", "unified")
_SHALLOW_SEARCH_EVERY, _SEARCH_FOR_MORE_EVERY, _DEEP_SEARCH_EVERY = 2, 10, 60  # scans
_DEEP_SEARCH_LEVELS = 6
_MAX_DIRECTORIES = 512
"""Of one job. Its user can make any number."""


class CgroupLayout(NamedTuple):
    """Where a scheduler puts its jobs, as a regular expression for each directory from its own down."""

    scheduler: str
    levels: tuple[re.Pattern[str], ...]

    @classmethod
    def of(cls, scheduler: str, *levels: str) -> "CgroupLayout":
        return cls(scheduler, tuple(re.compile(level, re.ASCII) for level in levels))


class JobCgroup:
    def __init__(self, layout: CgroupLayout, names: Sequence[str]) -> None:
        self.scheduler = layout.scheduler
        self.name = "/".join(names)
        self.fields: dict[str, str] = {}
        """What the layout's named groups caught."""
        for level, name in zip(layout.levels, names, strict=True):
            if match := level.fullmatch(name):
                self.fields |= {key: value for key, value in match.groupdict().items() if value}
        self.directories: dict[str, int] = {}
        """The job's directory in each hierarchy, with its inode."""
        self._witness = ""

    def is_populated(self) -> bool:
        """Costs one read for as long as the same leaf keeps a process."""
        if not (self._witness and files.read_or_empty(self._witness, 16).strip()):
            self._witness = next((f"{leaf}/cgroup.procs" for leaf, _ in self.members()), "")
        return bool(self._witness)

    def members(self) -> Iterator[tuple[str, list[int]]]:
        """Each directory that has processes, with the first few hundred of them."""
        for top in self.directories:
            queue = [top]
            for directory in queue:
                listed = files.read_or_empty(f"{directory}/cgroup.procs")
                words = listed.split()[: -1 if len(listed) == 4096 else None]
                if pids := [int(word) for word in words if word.isdecimal() and word != "0"]:
                    yield directory, pids
                if len(queue) < _MAX_DIRECTORIES:
                    queue += sorted(entry.path for entry in files.subdirectories(directory))[:_MAX_DIRECTORIES]

    def directory_in(self, hierarchy: str) -> str | None:
        return next((path for path in self.directories if f"/{hierarchy}/" in path), None)


class CgroupFinder:
    """Trusts only what system accounts made: a user can name anything below a delegated cgroup."""

    def __init__(self, root: str, layouts: Sequence[CgroupLayout]) -> None:
        self._root = root
        self._layouts = layouts
        self._homes: dict[str, list[CgroupLayout]] = {}
        self._jobs: dict[str, JobCgroup] = {}
        self._scans = 0

    def scan(self) -> dict[str, JobCgroup]:
        """By name. A job keeps its object while its directory lasts, so a requeued one gets a new one."""
        if self._scans % (_SEARCH_FOR_MORE_EVERY if self._jobs else _SHALLOW_SEARCH_EVERY) == 0:
            self._homes = {home: layouts for home, layouts in self._homes.items() if os.path.isdir(home)}
            for hierarchy in self._hierarchies():
                self._search(hierarchy, _DEEP_SEARCH_LEVELS, self._scans % _DEEP_SEARCH_EVERY == 0)
        self._scans += 1
        found: dict[str, tuple[CgroupLayout, dict[str, int]]] = {}
        for home, layouts in self._homes.items():
            start = home.rfind("/") + 1
            for layout in layouts:
                for entry in _descend(home, layout.levels[1:]):
                    found.setdefault(entry.path[start:], (layout, {}))[1][entry.path] = entry.inode()
        known, self._jobs = self._jobs, {}
        for name, (layout, directories) in found.items():
            job = known.get(name)
            if job is None or (job.directories and not job.directories.items() & directories.items()):
                job = JobCgroup(layout, name.split("/"))
            job.directories = directories
            self._jobs[name] = job
        return self._jobs

    def locate(self, path: str) -> JobCgroup | None:
        """The job that a process's cgroup lies in, even if it is younger than the last scan."""
        names = [name for name in path.split("/") if name not in ("", "..")]
        for layout in self._layouts:
            for start in range(len(names)):
                own = names[start : start + len(layout.levels)]
                if _PERSONAL.fullmatch(names[start]) or len(own) < len(layout.levels):
                    break
                if all(map(re.Pattern.fullmatch, layout.levels, own)):
                    if job := self._jobs.get("/".join(own)) or self._adopt(layout, names[:start], own):
                        return job
                    break
        return None

    def _adopt(self, layout: CgroupLayout, above: list[str], own: list[str]) -> JobCgroup | None:
        job = JobCgroup(layout, own)
        for hierarchy in self._hierarchies():
            chain = [os.path.join(hierarchy, *[*above, *own][:depth]) for depth in range(1, len(above) + 2)]
            if not all(map(self._is_trusted, chain)):
                return None
            directory = os.path.join(chain[-1], *own[1:])
            try:
                job.directories[directory] = os.stat(directory).st_ino
            except OSError:
                continue
            self._add_home(chain[-1])
        self._jobs[job.name] = job
        return job

    def _hierarchies(self) -> list[str]:
        # Controllers mounted together are reached through links.
        paths = (os.path.join(self._root, name) for name in _V1_HIERARCHIES)
        return [self._root, *dict.fromkeys(os.path.realpath(path) for path in paths if os.path.isdir(path))]

    def _search(self, directory: str, levels: int, deep: bool) -> None:
        """The deep search is for a scheduler that runs in a container."""
        for entry in files.subdirectories(directory):
            if _PERSONAL.fullmatch(entry.name) or self._add_home(entry.path):
                continue
            is_hierarchy = directory == self._root and "." not in entry.name
            wanted = (deep and not is_hierarchy) or (
                entry.name.endswith(".slice") and (levels == _DEEP_SEARCH_LEVELS or entry.name.startswith("user-"))
            )
            if wanted and levels > 1 and self._is_trusted(entry.path):
                self._search(entry.path, levels - 1, deep)

    def _add_home(self, path: str) -> bool:
        name = path.rpartition("/")[2]
        layouts = [layout for layout in self._layouts if layout.levels[0].fullmatch(name)]
        if layouts and (path in self._homes or self._is_trusted(path)):
            self._homes[path] = layouts
        return bool(layouts)

    def _is_trusted(self, path: str) -> bool:
        owner = files.owner(path) or 0
        return owner < FIRST_PERSONAL_UID or owner == files.owner(self._root)


def _descend(directory: str, levels: Sequence[re.Pattern[str]]) -> Iterator[os.DirEntry[str]]:
    for entry in files.subdirectories(directory):
        if levels[0].fullmatch(entry.name):
            yield from _descend(entry.path, levels[1:]) if levels[1:] else (entry,)

"""Processes, read under the procfs root. Only named pids are read: /proc is never listed.

psutil reads command lines and environments. The rest is read here, because psutil's way would not do: its `name`
and `exe` turn to the command line, which can block and which users choose; its `children` lists all of /proc; and it
has no cgroups, no device files and no start time in ticks.
"""

import os
import re
from contextlib import suppress
from itertools import dropwhile
from operator import not_
from typing import NamedTuple

import psutil

from gpuledger.common import linux
from gpuledger.jobs import files
from gpuledger.jobs.background import BackgroundCall

FIRST_PERSONAL_UID = 1000
DRIVER_FILES = ("/dev/nvidia", "/dev/kfd")
"""The beginnings of what a process on a GPU has open."""
_HOST_PID_NAMESPACE = "pid:[4026531836]"  # a constant of the kernel
_MAX_TEXT_BYTES = 8 << 20
"""More than exec allows. Only a process that has moved its own bounds has more, and psutil would read it all."""
_STARTED, _ARGUMENTS_START, _ARGUMENTS_END, _ENVIRONMENT_START, _ENVIRONMENT_END = 22, 48, 49, 50, 51
"""Fields of /proc/PID/stat, as proc(5) numbers them."""
_MAX_STUCK, _MAX_STUCK_PER_USER = 32, 2
_STATUS = {name: re.compile(rf"^{name}:[ \t]*(.*)$", re.M) for name in ("Name", "Uid", "PPid", "Tgid")}


class Status(NamedTuple):
    pid: int
    uid: int
    """The real uid."""
    parent: int
    name: str


class UidMapping(NamedTuple):
    """A block of uids in a user namespace, and the host's that they are."""

    inside: int
    outside: int
    length: int


class Details(NamedTuple):
    """What can block, since the kernel reads it out of the process's own memory."""

    argv: tuple[str, ...] = ()
    environment: dict[str, str] | None = None
    started: int | None = None
    """In clock ticks since boot."""


class _Process(psutil.Process):
    def _get_ident(self) -> tuple[int, None]:
        """psutil would read the process's stat here, to notice a reused pid later. This object is used once."""
        return self.pid, None


def boot_id(root: str) -> str:
    return files.read_or_empty(f"{root}/sys/kernel/random/boot_id").strip()


class Procfs:
    def __init__(self, root: str) -> None:
        self.root = root
        self.boot = boot_id(root)
        self.environment_refused = False
        namespace = self._link("self/ns/pid")
        self.is_hosts = namespace == _HOST_PID_NAMESPACE
        self.is_in_other_namespace = bool(namespace) and not self.is_hosts
        self._stuck: dict[int, tuple[int, BackgroundCall[Details]]] = {}

    def status(self, pid: int) -> Status | None:
        """For a thread's id, that of its process."""
        text = files.read_or_empty(f"{self.root}/{pid}/status")
        name, uids, parent, leader = (match[1] if (match := field.search(text)) else "" for field in _STATUS.values())
        if leader.isdecimal() and int(leader) != pid:
            return self.status(int(leader))
        uid = (uids.split() or [""])[0]
        if not uid.isdecimal() or int(uid) >= 1 << 32:
            return None
        return Status(pid, int(uid), int(parent) if parent.isdecimal() else 0, name)

    def cgroup_paths(self, pid: int) -> list[str]:
        lines = files.read_or_empty(f"{self.root}/{pid}/cgroup", 1 << 16).split("\n")
        return list(dict.fromkeys(line.split(":", 2)[2] for line in lines if line.count(":") >= 2))

    def children(self, pid: int) -> list[int]:
        words = files.read_or_empty(f"{self.root}/{pid}/task/{pid}/children").split()
        return [int(word) for word in words if word.isdecimal()]

    def descendants(self, top: int, most: int) -> list[int]:
        """Itself first, and each parent before its children."""
        pids = [top]
        for pid in pids:
            pids += self.children(pid)[: most - len(pids)]
        return pids

    def process(self, pid: int) -> psutil.Process:
        psutil.PROCFS_PATH = self.root
        return _Process(pid)

    def uid_mapping(self, process: Status) -> UidMapping | None:
        """The block that its own uid is in."""
        rows = re.findall(r"(\d+) +(\d+) +(\d+)", files.read_or_empty(f"{self.root}/{process.pid}/uid_map", 1 << 14))
        blocks = (UidMapping(*map(int, row)) for row in rows)
        return next((block for block in blocks if 0 <= process.uid - block.outside < block.length), None)

    def user_namespace_owner(self, pid: int) -> int | None:
        with suppress(OSError):
            return linux.user_namespace_owner(f"{self.root}/{pid}/ns/user")
        return None

    def executable(self, pid: int) -> str:
        return self._link(f"{pid}/exe")

    def working_directory(self, pid: int) -> str:
        return self._link(f"{pid}/cwd")

    def is_the_drivers_pid(self, pid: int) -> bool:
        """The driver speaks of host pids. Elsewhere the same number may be a bystander's."""
        if self.is_hosts:
            return True
        try:
            targets = [self._link(f"{pid}/fd/{name}") for name in os.listdir(f"{self.root}/{pid}/fd")]
        except OSError:
            return True
        return any(target.startswith(DRIVER_FILES) for target in targets)

    def details(self, process: Status, with_environment: bool = False) -> Details:
        """Empty for a process whose files block, which is then set aside until they no longer do."""
        self._stuck = {pid: entry for pid, entry in self._stuck.items() if not entry[1].done}
        of_user = sum(uid == process.uid for uid, _ in self._stuck.values())
        if process.pid in self._stuck or of_user >= _MAX_STUCK_PER_USER or len(self._stuck) >= _MAX_STUCK:
            return Details()
        task = BackgroundCall(lambda: self._read(process.pid, with_environment), patience=0.25 if self._stuck else 1.0)
        details = task.result()
        if details is None:
            self._stuck[process.pid] = process.uid, task
        return details or Details()

    def _read(self, pid: int, with_environment: bool) -> Details:
        # The name, which is the second field, may itself hold spaces and brackets.
        words = files.read_or_empty(f"{self.root}/{pid}/stat").rpartition(")")[2].split()
        stat = {number: int(word) for number, word in enumerate(words, 3) if word.isdecimal()}
        details = Details(started=stat.get(_STARTED))
        bounds = ((_ARGUMENTS_START, _ARGUMENTS_END), (_ENVIRONMENT_START, _ENVIRONMENT_END))
        if any(stat.get(end, 0) - stat.get(start, 0) > _MAX_TEXT_BYTES for start, end in bounds):
            return details
        try:
            process = self.process(pid)
            # A rewritten title is padded with empty words.
            details = details._replace(argv=tuple(reversed([*dropwhile(not_, reversed(process.cmdline()))])))
            return details._replace(environment=process.environ()) if with_environment else details
        except (psutil.Error, OSError) as error:
            self.environment_refused |= with_environment and isinstance(error, psutil.AccessDenied)
            return details

    def _link(self, path: str) -> str:
        with suppress(OSError):
            return os.readlink(f"{self.root}/{path}")
        return ""

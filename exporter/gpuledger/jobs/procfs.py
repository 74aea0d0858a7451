"""Processes, read under the procfs root. Only named pids are read: /proc is never listed."""

import os
import re
from contextlib import suppress
from typing import NamedTuple

from gpuledger.jobs import files
from gpuledger.jobs.task import Task

FIRST_PERSONAL_UID = 1000
_HOST_PID_NAMESPACE = "pid:[4026531836]"  # a constant of the kernel
_MAX_ENVIRONMENT_BYTES = 1 << 20
_MAX_STUCK, _MAX_STUCK_PER_USER = 32, 2
_STATUS = {name: re.compile(rf"^{name}:[ \t]*(.*)$", re.M) for name in ("Name", "Uid", "PPid")}


class Status(NamedTuple):
    pid: int
    uid: int
    """The real uid."""
    parent: int
    name: str


class Details(NamedTuple):
    """What can block, since the kernel reads it out of the process's own memory."""

    argv: tuple[str, ...] = ()
    environment: dict[str, str] | None = None
    started: int | None = None
    """In clock ticks since boot."""


def boot_id(root: str) -> str:
    return files.read_or_empty(f"{root}/sys/kernel/random/boot_id").strip()


class Procfs:
    def __init__(self, root: str) -> None:
        self.root = root
        self.boot = boot_id(root)
        self.environment_refused = False
        self.is_hosts = self._link("self/ns/pid") == _HOST_PID_NAMESPACE
        self._stuck: dict[int, tuple[int, Task[Details]]] = {}

    def status(self, pid: int) -> Status | None:
        text = files.read_or_empty(f"{self.root}/{pid}/status")
        name, uids, parent = (match[1] if (match := field.search(text)) else "" for field in _STATUS.values())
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

    def executable(self, pid: int) -> str:
        return self._link(f"{pid}/exe")

    def is_the_drivers_pid(self, pid: int) -> bool:
        """The driver speaks of host pids. Elsewhere the same number may be a bystander's."""
        if self.is_hosts:
            return True
        try:
            targets = [self._link(f"{pid}/fd/{name}") for name in os.listdir(f"{self.root}/{pid}/fd")]
        except OSError:
            return True
        return any(target.startswith("/dev/nvidia") for target in targets)

    def details(self, process: Status, with_environment: bool = False) -> Details:
        """Empty for a process whose files block, which is then set aside until they no longer do."""
        self._stuck = {pid: entry for pid, entry in self._stuck.items() if not entry[1].done}
        of_user = sum(uid == process.uid for uid, _ in self._stuck.values())
        if process.pid in self._stuck or of_user >= _MAX_STUCK_PER_USER or len(self._stuck) >= _MAX_STUCK:
            return Details()
        task = Task(lambda: self._read(process.pid, with_environment), patience=0.25 if self._stuck else 1.0)
        details = task.result()
        if details is None:
            self._stuck[process.pid] = process.uid, task
        return details or Details()

    def _read(self, pid: int, with_environment: bool) -> Details:
        argv = files.read_or_empty(f"{self.root}/{pid}/cmdline").rstrip("\0").split("\0")
        # The fields that follow the name, which may itself hold spaces and brackets.
        stat = files.read_or_empty(f"{self.root}/{pid}/stat").rpartition(")")[2].split()
        started = int(stat[19]) if len(stat) > 19 and stat[19].isdecimal() else None
        environment = None
        if with_environment:
            try:
                entries = files.read(f"{self.root}/{pid}/environ", _MAX_ENVIRONMENT_BYTES).split("\0")
                environment = dict(entry.partition("=")[::2] for entry in reversed(entries))
            except OSError as error:
                self.environment_refused |= isinstance(error, PermissionError)
        return Details(tuple(argv) if argv != [""] else (), environment, started)

    def _link(self, path: str) -> str:
        with suppress(OSError):
            return os.readlink(f"{self.root}/{path}")
        return ""

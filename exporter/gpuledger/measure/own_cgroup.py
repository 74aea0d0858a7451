"""The cgroup that this process is in. It is read before the program starts, so this module loads little."""

import os
import re

from gpuledger.jobs import files

_MOUNT = re.compile(r"^\S+ \S+ \S+ (\S+) (\S+) .* - (cgroup2?) \S+ (\S+)$", re.M)
_WANTED = {"", "memory", "cpu"}
_OOM_KILLS = re.compile(r"^oom_kill (\d+)$", re.M)


def directories(procfs: str = "/proc") -> list[str]:
    """In each hierarchy its own, and then those above it, whose limits apply too."""
    try:
        with open(f"{procfs}/self/mountinfo", errors="replace") as file:
            mounts = _MOUNT.findall(file.read())
    except OSError:
        return []
    found = []
    for controllers, path in re.findall(r"^\d+:([^:]*):(.*)$", files.read_or_empty(f"{procfs}/self/cgroup"), re.M):
        wanted = _WANTED.intersection(controllers.split(","))
        for root, mount, kind, options in mounts:
            # A container sees only its own part of a hierarchy.
            names = os.path.relpath(path or "/", root).split("/")
            if wanted & ({""} if kind == "cgroup2" else set(options.split(","))) and ".." not in names:
                found += [os.path.normpath(os.path.join(mount, *names[:n])) for n in range(len(names), -1, -1)]
                break
    return list(dict.fromkeys(found))


def oom_kills(directories: list[str]) -> int | None:
    """In the nearest cgroup that counts them."""
    paths = (f"{directory}/{name}" for directory in directories for name in ("memory.events", "memory.oom_control"))
    return next((int(match[1]) for path in paths if (match := _OOM_KILLS.search(files.read_or_empty(path)))), None)

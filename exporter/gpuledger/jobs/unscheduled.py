"""GPU processes outside any scheduler: which are one job, and which are no job at all."""

import os
import re
import time

from gpuledger.jobs.apps import is_shell, split_command
from gpuledger.jobs.procfs import FIRST_PERSONAL_UID, Procfs, Status

_MAX_ANCESTORS = 16

# As in /proc/PID/status, which cuts names to 15 characters.
_SYSTEM_PROGRAMS = re.compile(
    r"X|Xorg|Xwayland|gnome-shell|gnome-remote-de|kwin_(x11|wayland)|nvidia-(cuda-mps|persiste|powerd|gridd|imex)"
    r"|nv-(hostengine|fabricmanage)|dcgm-exporter"
)
_SESSION_HOSTS = re.compile(
    r"sshd.*|tmux.*|screen|SCREEN|zellij|mosh-server|login|su|sudo|systemd|init|crond?|atd|jupyter.*|code.*|node"
    r"|rserver|rsession|containerd-shim.*|conmon|gnome-.*|konsole|xterm|plasmashell|emacs.*"
)


def is_system_program(procfs: Procfs, process: Status) -> bool:
    """A display server or driver daemon. A user's program cannot pass for one by its name alone."""
    if not _SYSTEM_PROGRAMS.fullmatch(process.name[:15]):
        return False
    if process.uid < FIRST_PERSONAL_UID:
        return True
    program = procfs.executable(process.pid)
    return program.startswith(("/usr/bin/", "/usr/lib", "/bin/")) and bool(
        _SYSTEM_PROGRAMS.fullmatch(os.path.basename(program)[:15])
    )


def launcher(procfs: Procfs, process: Status) -> Status:
    """The topmost ancestor that belongs to the same piece of work: below a login, terminal or notebook server."""
    cgroups = procfs.cgroup_paths(process.pid)
    for _ in range(_MAX_ANCESTORS):
        parent = procfs.status(process.parent) if process.parent > 1 else None
        if parent is None or parent.uid != process.uid or procfs.cgroup_paths(parent.pid) != cgroups:
            break
        argv = procfs.details(parent).argv
        script = split_command(argv)[1] if argv else None
        if _SESSION_HOSTS.fullmatch(parent.name) or (script or "").startswith("jupyter"):
            break
        if is_shell(parent.name) and not script:
            break
        process = parent
    return process


def job_id(procfs: Procfs, leader: Status) -> str:
    """A pid, its start time and the boot together name one process for ever, on any node."""
    started = procfs.details(leader).started
    when = f"t{int(time.time())}" if started is None else str(started)
    return "-".join(filter(None, ("pid", str(leader.pid), when, procfs.boot[:8])))

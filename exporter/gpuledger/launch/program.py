"""Runs the program as if nothing stood between it and its caller."""

import os
import resource
import signal
import sys
from collections.abc import Mapping, Sequence
from typing import NoReturn

from gpuledger.common import linux

_PASSED_ON = {
    getattr(signal, f"SIG{name}") for name in ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM", "XCPU", "WINCH")
}
_FROM_THE_TERMINAL = 0x80
"""SI_KERNEL. The terminal signals the whole group, so the program has it already."""


def run(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Returns its exit status, or dies by the signal that it died by."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask, parent = signal.pthread_sigmask(signal.SIG_BLOCK, {*_PASSED_ON, signal.SIGCHLD}), os.getpid()
    if not (child := os.fork()):
        linux.die_with_parent()  # or it would keep the GPU with no reservation
        for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        _become(command, environment) if os.getppid() == parent else os._exit(1)
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        received = signal.sigwaitinfo({*_PASSED_ON, signal.SIGCHLD})
        if received.si_signo != signal.SIGCHLD and received.si_code != _FROM_THE_TERMINAL:
            os.kill(child, received.si_signo)
    if (status := os.waitstatus_to_exitcode(ended[1])) < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
        signal.raise_signal(-status)
    return status if status >= 0 else 128 - status


def _become(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    try:
        os.execvpe(command[0], list(command), environment)
    except (OSError, ValueError) as error:
        print(f"gpuledger: cannot run {command[0]}: {getattr(error, 'strerror', error)}", file=sys.stderr, flush=True)
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)

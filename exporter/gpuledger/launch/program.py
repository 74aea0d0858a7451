"""Runs the program as if nothing stood between it and its caller."""

import errno
import os
import resource
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple, NoReturn

from gpuledger.common import linux
from gpuledger.common.text import printable
from gpuledger.launch import signals

_AWAITED = {*signals.PASSED_ON, signal.SIGCHLD}


class Resources(NamedTuple):
    """What the kernel counted for processes that have ended, with the children that they waited for."""

    cpu_seconds: float = 0
    read_bytes: int = 0
    written_bytes: int = 0
    largest_bytes: int = 0
    """The highest resident size of any one of them."""

    def plus(self, usage: resource.struct_rusage) -> "Resources":
        return Resources(
            self.cpu_seconds + usage.ru_utime + usage.ru_stime,
            self.read_bytes + 512 * usage.ru_inblock,
            self.written_bytes + 512 * usage.ru_oublock,
            max(self.largest_bytes, 1024 * usage.ru_maxrss),
        )


class Program:
    def __init__(self) -> None:
        """From now on signals wait, here and in any child but the program."""
        self._on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
        self._relay = signals.SignalRelay()
        self.helpers = {self._relay.witness} if self._relay.witness else set()
        """Children that are not the program's."""
        self.pid = 0
        self.resources = Resources()

    def start(self, command: Sequence[str], environment: Mapping[str, str]) -> bool:
        """If it cannot, it has said why, and `wait` gives 126 or 127."""
        parent, early = os.getpid(), signal.sigpending() - {signal.SIGCHLD}
        failed, failing = os.pipe()
        self.pid = os.fork()
        if not self.pid:
            linux.die_with_parent()  # since SIGKILL cannot be passed on
            for number in (signal.SIGPIPE, signal.SIGXFSZ):  # which Python ignores
                signal.signal(number, signal.SIG_DFL)
            if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.signal(signal.SIGCHLD, self._on_child)
            signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)
            _become(command, environment, failing) if os.getppid() == parent else os._exit(1)
        os.close(failing)
        with open(failed, "rb") as answer:
            has_started = not answer.read()
        for each in early:  # even one to the whole group came too soon for it
            signal.sigtimedwait([each], 0)
            os.kill(self.pid, each)
        return has_started

    def wait(self) -> int:
        """Its exit status, or minus the signal that it died by."""
        while (status := self._reap()) is None:
            received = signal.sigwaitinfo(_AWAITED)
            if received.si_signo != signal.SIGCHLD and received.si_pid != os.getpid():
                self._relay.pass_on(received, self.pid)
                stops = received.si_signo in signals.STOPS and signal.getsignal(received.si_signo) == signal.SIG_DFL
                if stops and signal.SIGCONT not in signal.sigpending():
                    signals.act_on(received.si_signo)  # or the shell would go on waiting
        self._relay.close()
        return status

    def _reap(self) -> int | None:
        status = None
        with suppress(ChildProcessError):
            while (ended := os.wait4(-1, os.WNOHANG))[0]:
                if ended[0] in self.helpers:
                    self.helpers.remove(ended[0])
                else:
                    self.resources = self.resources.plus(ended[2])
                if ended[0] == self.pid:
                    status = os.waitstatus_to_exitcode(ended[1])
        return status


def run(command: Sequence[str], environment: Mapping[str, str]) -> int:
    """Returns its exit status, or dies by the signal that it died by."""
    program = Program()
    program.start(command, environment)
    return end_as(program.wait())


def end_as(status: int) -> int:
    """Dies by the signal, or returns what to exit with. A container's first process cannot signal itself."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError, ValueError):  # the C library keeps two signals for itself
            signals.act_on(-status)
    return status if status >= 0 else 128 - status


def given_environment() -> dict[str, str]:
    """In the C locale, Python sets LC_CTYPE for itself as it starts."""
    environment = dict(os.environ)
    with suppress(OSError), open("/proc/self/environ", "rb") as file:
        given = [entry for entry in os.fsdecode(file.read()).split("\0") if entry.startswith("LC_CTYPE=")]
        environment.pop("LC_CTYPE", None)
        environment.update(("LC_CTYPE", entry.partition("=")[2]) for entry in given[:1])
    return environment


def _become(command: Sequence[str], environment: Mapping[str, str], failing: int) -> NoReturn:
    try:
        try:
            os.execvpe(command[0], list(command), environment)
        except OSError as error:
            if error.errno != errno.ENOEXEC:
                raise
            # A script with no #! line. The shell runs it, and refuses another machine's binary.
            os.execve("/bin/sh", ["sh", "-c", '"$@"', "sh", *command], environment)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", "its name is empty")
        with suppress(OSError):
            os.write(failing, b"!")
            os.write(2, f"gpuledger: cannot run {printable(command[0])}: {cause}\n".encode())
        os._exit(127 if isinstance(error, FileNotFoundError | ValueError) else 126)

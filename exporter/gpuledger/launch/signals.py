"""Passes signals on to a program, but not those that it has had already."""

import os
import select
import signal
import socket
import sys
from contextlib import suppress

STOPS = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
PASSED_ON = set(signal.valid_signals()) - {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD}
_FROM_THE_TERMINAL = 0x80
"""SI_KERNEL."""
_PATIENCE_SECONDS = 1
_WITNESS = """
import os, _signal
while asked := os.read(0, 1):
    got = _signal.sigtimedwait([asked[0]], 0.05)
    os.write(0, b"%d" % (got.si_pid if got else -1))
"""
"""It waits a moment, since a scheduler signals a job's processes one by one."""


class SignalRelay:
    """Nothing in a signal tells whether it went to this process alone, or to its whole group or batch job.

    So a second process stands by in the group. What reaches that one too has reached the program. It is not a mere
    fork, since then a search of processes by this command's name would signal both.
    """

    def __init__(self) -> None:
        """The signals must be blocked by now."""
        self.witness: int | None = None
        self._socket: socket.socket | None = None
        with suppress(OSError, ValueError):
            ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
            with theirs:
                streams = [(os.POSIX_SPAWN_DUP2, theirs.fileno(), number) for number in range(3)]
                arguments = ["/proc/self/exe", "-I", "-S", "-c", _WITNESS]
                self.witness = os.posix_spawn(sys.executable, arguments, os.environ, file_actions=streams)
            self._socket = ours

    def pass_on(self, received: signal.struct_siginfo, program: int) -> None:
        with suppress(OSError):  # it may have become another user's
            if not (self._went_to_the_group(received) and os.getpgid(program) == os.getpgrp()):
                os.kill(program, received.si_signo)

    def close(self) -> None:
        if self._socket:
            self._socket.close()
            self._socket = None

    def _went_to_the_group(self, received: signal.struct_siginfo) -> bool:
        if received.si_signo in STOPS and received.si_code == _FROM_THE_TERMINAL:
            return True  # to ask would delay the stop, and the SIGCONT that follows wipes the witness's copy
        if self._socket:
            with suppress(OSError, ValueError):
                self._socket.send(bytes([received.si_signo]), socket.MSG_NOSIGNAL)
                if select.select([self._socket], [], [], _PATIENCE_SECONDS)[0]:
                    return int(self._socket.recv(32)) == received.si_pid
            self.close()
        return received.si_code == _FROM_THE_TERMINAL


def act_on(number: int) -> None:
    """Takes a signal's default action, as to stop or to die. It is blocked afterwards."""
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {number})
    signal.pthread_sigmask(signal.SIG_BLOCK, {number})

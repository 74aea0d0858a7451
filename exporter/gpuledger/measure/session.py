"""Runs the program beside a child that records it. Nothing that befalls the recorder can reach the program."""

import fcntl
import json
import os
import resource
import select
import signal
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

from gpuledger.common import linux
from gpuledger.common.errors import Problem
from gpuledger.launch.program import Program, Resources, given_environment
from gpuledger.measure import own_cgroup

_PATIENCE_SECONDS = 30
_GIVING_UP = {signal.SIGINT, signal.SIGQUIT}


class Start(NamedTuple):
    command: Sequence[str]
    parent: int
    """The program's processes are all below this one, as are the `helpers`."""
    helpers: frozenset[int]
    monotonic: float
    wall: float
    cgroups: list[str]
    oom_kills: int | None
    sysfs: str = "/sys"


class End(NamedTuple):
    status: int
    monotonic: float
    resources: Resources


class Session:
    def __init__(self, command: Sequence[str], sysfs: str = "/sys") -> None:
        self._program = program = Program()
        linux.adopt_orphans()
        cgroups = own_cgroup.directories()
        kills = own_cgroup.oom_kills(cgroups)
        start = Start(
            command, os.getpid(), frozenset(program.helpers), time.monotonic(), time.time(), cgroups, kills, sysfs
        )
        self._own_bytes = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        try:
            self.has_started = program.start(command, given_environment())
        except OSError as error:
            raise Problem(f"cannot run {command[0]}: {error.strerror}") from error
        self.start = start
        self._socket: socket.socket | None = None
        self._failure = ""
        if self.has_started:
            self._start_recorder(start)

    def wait(self) -> End:
        status, resources = self._program.wait(), self._program.resources
        if resources.largest_bytes <= 1.1 * self._own_bytes:  # the program began as a copy of this process
            resources = resources._replace(largest_bytes=0)
        end = End(status, time.monotonic(), resources)
        with suppress(OSError):
            if self._socket:
                self._socket.sendall(json.dumps(end).encode() + b"\n")
        while signal.sigtimedwait(_GIVING_UP, 0):  # those were meant for the program
            pass
        return end

    def document(self) -> dict[str, Any]:
        """After `wait`. Raises Problem if there is none."""
        if not self._socket:
            raise Problem(self._failure)
        received, deadline = b"", time.monotonic() + _PATIENCE_SECONDS
        with self._socket, suppress(ConnectionError):
            while not received.endswith(b"\n"):
                if signal.sigtimedwait(_GIVING_UP, 0):
                    raise Problem("interrupted")
                if time.monotonic() > deadline:
                    raise Problem("the recorder does not answer")
                if select.select([self._socket], [], [], 0.1)[0]:
                    if not (more := self._socket.recv(1 << 20)):
                        break
                    received += more
        answer = json.loads(received) if received.endswith(b"\n") else "the recorder was killed"
        if not isinstance(answer, dict):
            raise Problem(answer)
        return answer

    def _start_recorder(self, start: Start) -> None:
        try:
            ours, theirs = socket.socketpair()
            if not (pid := os.fork()):
                _record(start, theirs)
        except OSError as error:
            self._failure = f"cannot start the recorder: {error.strerror}"
        else:
            theirs.close()
            self._socket = ours
            self._program.helpers.add(pid)


def _record(start: Start, connection: socket.socket) -> NoReturn:
    """It keeps none of the caller's descriptors, so that a pipeline ends even if the driver never lets go."""
    try:
        kept = fcntl.fcntl(connection, fcntl.F_DUPFD_CLOEXEC, 3)
        connection.close()
        os.setsid()
        nothing = os.open(os.devnull, os.O_RDWR)
        for number in range(3):
            os.dup2(nothing, number)
        os.closerange(3, kept)
        os.closerange(kept + 1, os.sysconf("SC_OPEN_MAX"))
        connection = socket.socket(fileno=kept)
        answer: object
        try:
            from gpuledger.measure import recorder

            answer = recorder.record(start, connection)
        except Exception as error:
            answer = str(error) if isinstance(error, Problem) else f"the recorder failed: {error!r}"
        connection.sendall(json.dumps(answer).encode() + b"\n")
    finally:
        os._exit(0)

"""Reads the cards in a child process, which is replaced if the driver crashes or hangs."""

import mmap
import multiprocessing
import os
import resource
import signal
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from gpuledger.common import linux
from gpuledger.devices.collector import MAX_CARDS, DeviceCollector
from gpuledger.devices.records import DeviceSample

NO_ANSWER = DeviceSample(error="the driver does not answer")
_CRASHED = DeviceSample(error="the driver crashed")
_HUNG_AFTER_SECONDS = 60
_FIRST_REST_SECONDS, _LONGEST_REST_SECONDS = 1, 600


class Driver:
    def __init__(self, sysfs: str = "/sys") -> None:
        self._sysfs = sysfs
        self._child: tuple[BaseProcess, Connection] | None = None
        self._asked_at: float | None = None
        self._failure, self._rest, self._rest_until = NO_ANSWER, _FIRST_REST_SECONDS, 0.0

    @property
    def awaited(self) -> list[Connection]:
        """Becomes readable once `answer` has one."""
        return [self._child[1]] if self._child and self._asked_at else []

    def ask(self, shared: Sequence[str], held: Sequence[str]) -> None:
        """Unless the last question is still open."""
        if self._asked_at or time.monotonic() < self._rest_until:
            return
        try:
            self._child = self._child or _start(self._sysfs)
            self._child[1].send((shared, held))
            self._asked_at = time.monotonic()
        except OSError:
            self._give_up(_CRASHED)

    def answer(self) -> DeviceSample:
        """It does not wait."""
        if not (self._child and self._asked_at):
            return self._failure
        try:
            if not self._child[1].poll():
                return (
                    self._give_up(NO_ANSWER) if time.monotonic() - self._asked_at > _HUNG_AFTER_SECONDS else NO_ANSWER
                )
            sample: DeviceSample = self._child[1].recv()
        except (EOFError, OSError):
            return self._give_up(_CRASHED)
        self._asked_at = None
        return sample if sample.readings or sample.opening else self._give_up(sample)

    def close(self) -> None:
        if self._child:
            self._child[0].kill()
            self._child[1].close()
        self._child = self._asked_at = None

    def _give_up(self, failure: DeviceSample) -> DeviceSample:
        self.close()
        self._failure, self._rest_until = failure._replace(xids=()), time.monotonic() + self._rest
        self._rest = min(2 * self._rest, _LONGEST_REST_SECONDS)
        return failure


def _start(sysfs: str) -> tuple[BaseProcess, Connection]:
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(target=_serve, args=(theirs, sysfs), daemon=True)
    child.start()
    theirs.close()
    return child, ours


def _serve(connection: Connection, sysfs: str) -> None:
    linux.become_child("gpul-devices")
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT})
    # A driver that never lets go must not keep the recorder's connection open.
    os.closerange(3, connection.fileno())
    os.closerange(connection.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
    collector = DeviceCollector(mmap.mmap(-1, MAX_CARDS), sysfs=sysfs)
    while True:
        shared, held = connection.recv()
        connection.send(collector.survey(shared, held=held))

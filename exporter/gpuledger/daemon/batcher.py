"""Lets the devices worker collect several intervals while nothing changes on the node.

Most of what a second costs is waking processes with cold caches. So the worker reads the cards every interval by
itself, and answers only when something has changed, when its batch is full, or when an output asks for a flush.
"""

import os
import select
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from gpuledger.devices.records import DeviceSample

_PATIENCE_SECONDS = 0.25


class TimedSample(NamedTuple):
    monotonic: int
    wall: float
    survey: DeviceSample

    @classmethod
    def now(cls, survey: DeviceSample) -> "TimedSample":
        return cls(time.monotonic_ns() // 1000, time.time_ns() // 1_000_000 / 1000, survey)


class FlushSignal:
    """Lets an output end the worker's batch early. It is made before the processes are forked."""

    def __init__(self) -> None:
        self._descriptor = os.eventfd(0, os.EFD_CLOEXEC)
        self._is_published = threading.Event()
        self._is_published.set()

    @contextmanager
    def expected(self) -> Iterator[None]:
        """From asking for a batch until it is published."""
        self._is_published.clear()
        try:
            yield
        finally:
            self._is_published.set()

    def ring(self) -> None:
        """Asks for a flush. Returns once the batch is published, or soon if a worker or the disk holds it up."""
        if not self._is_published.is_set():
            os.eventfd_write(self._descriptor, 1)
            self._is_published.wait(_PATIENCE_SECONDS)

    def rings_within(self, seconds: float) -> bool:
        return bool(select.select([self._descriptor], [], [], seconds)[0] and os.eventfd_read(self._descriptor))


class Batcher:
    def __init__(self, survey: Callable[..., DeviceSample], interval: float, bell: FlushSignal) -> None:
        self._collect, self._interval, self._flush = survey, interval, bell
        self._last = DeviceSample()

    def keep(self, most: int, *arguments: object) -> Sequence[TimedSample]:
        """Collects up to `most` samples, the first at once. Only the last can differ from the one before."""
        began, batch = time.monotonic(), []
        while True:
            before, self._last = self._last, self._collect(*arguments)
            batch.append(TimedSample.now(self._last))
            if len(batch) >= most or self._last.is_news_after(before):
                return batch
            pause = began + len(batch) * self._interval - time.monotonic()
            if pause < 0 or self._flush.rings_within(pause):
                return batch

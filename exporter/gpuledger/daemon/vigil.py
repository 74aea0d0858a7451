"""The devices worker's rounds while the node is quiet.

Most of what a second costs is waking processes with cold caches. So this one reads the cards every interval by itself,
and wakes the books only with news, with a full batch, or when an output wants what it has.
"""

import os
import select
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from gpuledger.devices.readings import Survey

_PATIENCE_SECONDS = 0.25


class Sighting(NamedTuple):
    monotonic: int
    wall: float
    survey: Survey

    @classmethod
    def now(cls, survey: Survey) -> "Sighting":
        return cls(time.monotonic_ns() // 1000, time.time_ns() // 1_000_000 / 1000, survey)


class Bell:
    """Made before the processes are forked. The books' outputs ring it, and the worker hears it."""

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
        """Returns once the batch is published, or soon if a worker or the disk holds it up."""
        if not self._is_published.is_set():
            os.eventfd_write(self._descriptor, 1)
            self._is_published.wait(_PATIENCE_SECONDS)

    def rings_within(self, seconds: float) -> bool:
        return bool(select.select([self._descriptor], [], [], seconds)[0] and os.eventfd_read(self._descriptor))


class Vigil:
    def __init__(self, survey: Callable[..., Survey], interval: float, bell: Bell) -> None:
        self._survey, self._interval, self._bell = survey, interval, bell
        self._last = Survey()

    def keep(self, most: int, *arguments: object) -> Sequence[Sighting]:
        """The first at once. Only the last can be news."""
        began, batch = time.monotonic(), []
        while True:
            before, self._last = self._last, self._survey(*arguments)
            batch.append(Sighting.now(self._last))
            if len(batch) >= most or self._last.is_news_after(before):
                return batch
            pause = began + len(batch) * self._interval - time.monotonic()
            if pause < 0 or self._bell.rings_within(pause):
                return batch

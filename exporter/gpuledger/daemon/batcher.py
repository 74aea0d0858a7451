"""Lets the devices worker collect several intervals while nothing changes on the node.

Most of what a second costs is waking processes with cold caches. So the worker reads the cards every interval by
itself, and answers only when something has changed, when its batch is full, or when an output asks for a flush.
A job that has no GPU process changes nothing on the cards, so the jobs worker says when one may have begun or ended.
"""

import mmap
import os
import select
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from gpuledger.devices.records import Card, DeviceKey, DeviceSample
from gpuledger.jobs.collector import JobCollector
from gpuledger.jobs.records import JobSample

_PATIENCE_SECONDS = 0.25
_DEFER_FROM_SECONDS = 0.5
"""A shorter interval has too few of the driver's samples to be told from its neighbours afterwards."""


class TimedSample(NamedTuple):
    monotonic: int
    wall: float
    survey: DeviceSample
    jobs_changed_since: bool = False
    """The jobs as they are now are not those of this sample's interval."""

    @classmethod
    def now(cls, survey: DeviceSample) -> "TimedSample":
        return cls(time.monotonic_ns() // 1000, time.time_ns() // 1_000_000 / 1000, survey)


class FlushSignal:
    """Lets an output or the jobs worker end a batch early. It is made before the processes are forked."""

    def __init__(self) -> None:
        self._descriptor = os.eventfd(0, os.EFD_CLOEXEC)
        self._is_published = threading.Event()
        self._is_published.set()
        self._jobs_changed = mmap.mmap(-1, 1)

    @property
    def jobs_changed(self) -> bool:
        return bool(self._jobs_changed[0])

    def note_jobs_changed(self, changed: bool = True) -> None:
        """This wakes nobody. The batch ends with the interval that the change fell in."""
        self._jobs_changed[0] = changed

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


def reporting_changes(jobs: JobCollector, interval: float, bell: FlushSignal) -> Callable[..., JobSample]:
    """The jobs worker's side: `jobs.take`, which between its calls ends the batch if a job may have begun or ended."""
    jobs.report_changes(bell.note_jobs_changed, interval)

    def take(cards: Sequence[Card], pids: dict[int, set[DeviceKey]], cycles: int) -> JobSample:
        bell.note_jobs_changed(False)
        return jobs.take(cards, pids, cycles)

    return take


class Batcher:
    def __init__(
        self,
        survey: Callable[..., DeviceSample],
        interval: float,
        bell: FlushSignal,
        settled: Callable[[list[DeviceSample]], list[DeviceSample]] | None = None,
    ) -> None:
        """With `settled`, a batch's costliest readings are taken once, at its end."""
        self._settled = settled if interval >= _DEFER_FROM_SECONDS else None
        self._collect, self._interval, self._flush = survey, interval, bell
        self._last = DeviceSample()

    def keep(self, most: int, *arguments: object) -> Sequence[TimedSample]:
        """Collects up to `most` samples, the first at once. Only the last can differ from the one before."""
        if most == 1 or not self._settled:
            return self._batch(most, lambda: self._collect(*arguments))
        batch = self._batch(most, lambda: self._collect(*arguments, defer=True))
        samples = self._settled([each.survey for each in batch])
        return [each._replace(survey=sample) for each, sample in zip(batch, samples, strict=True)]

    def _batch(self, most: int, collect: Callable[[], DeviceSample]) -> list[TimedSample]:
        began, batch = time.monotonic(), []
        while True:
            before, self._last = self._last, collect()
            batch.append(TimedSample.now(self._last))
            if len(batch) >= most or self._flush.jobs_changed or self._last.is_news_after(before):
                return batch
            pause = began + len(batch) * self._interval - time.monotonic()
            if pause < 0 or self._flush.rings_within(pause):
                return [*batch[:-1], batch[-1]._replace(jobs_changed_since=self._flush.jobs_changed)]

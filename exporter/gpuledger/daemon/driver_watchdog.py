"""Gets samples out of a driver that may be missing, upgraded, hung or crashing."""

import time
from collections.abc import Sequence
from mmap import mmap

from gpuledger.daemon.batcher import TimedSample
from gpuledger.daemon.workers import RETRY_SECONDS, Worker, WorkerCrashed, WorkerUnresponsive
from gpuledger.devices.records import DeviceSample

_LONGEST_RETRY_SECONDS = 60
"""While no card can be read, and a new worker has nothing to lose."""
_LAST_QUICK_RETRY_SECONDS, _FIRST_RARE_RETRY_SECONDS, _LONGEST_RARE_RETRY_SECONDS = 20, 3600, 86400
"""While some can. Each new worker interrupts the reading of those, and the old one notices most cards' return."""


class DriverWatchdog:
    def __init__(self, worker: Worker, in_driver: mmap, interval: float) -> None:
        self._interval = interval
        self._worker = worker
        self._in_driver = in_driver
        self._retry_at: float | None = None
        self._pause = RETRY_SECONDS
        self._fewest_read: int | None = None
        """Since all was well."""
        self._crashing: list[int] = []
        self._in_turn = False

    def survey(
        self, shared: list[str], expected_cards: int, most: int, held: Sequence[str] = ()
    ) -> Sequence[TimedSample]:
        if self._retry_at is not None and time.monotonic() >= self._retry_at:
            # A driver's library sees an upgrade, or a card that has come back, only in a new process.
            self._retry_at, self._crashing = None, []
            self._start_afresh()
        batch = self._ask(shared, held, most)
        if batch is None:
            return [TimedSample.now(DeviceSample(error="the driver does not answer, or crashes"))]
        self._plan_retry(batch[-1].survey, expected_cards)
        return batch

    def _plan_retry(self, sample: DeviceSample, expected_cards: int) -> None:
        now, read = time.monotonic(), len(sample.readings)
        if sample.opening:  # a new worker would start from the first card again
            self._retry_at = None
        elif sample.has_new_cards:
            self._retry_at, self._pause, self._fewest_read = now, RETRY_SECONDS, None
        elif not sample.error and read >= expected_cards:
            self._retry_at, self._pause, self._fewest_read, self._in_turn = None, RETRY_SECONDS, None, False
        else:
            if self._fewest_read is None or read < self._fewest_read:  # another card has failed
                self._retry_at, self._pause, self._fewest_read = None, RETRY_SECONDS, read
            if not sample.error:  # the driver is sound, and counts a card fewer than the books
                self._fewest_read, self._in_turn = read, False
                if self._pause <= _FIRST_RARE_RETRY_SECONDS:
                    self._retry_at, self._pause = None, _FIRST_RARE_RETRY_SECONDS
            if self._retry_at is None:
                self._retry_at, self._pause = now + self._pause, self._longer_pause()
            if not read:
                self._retry_at = min(self._retry_at, now + _LONGEST_RETRY_SECONDS)

    def _longer_pause(self) -> float:
        pause = 2 * self._pause
        needs_new_worker = self._crashing or any(self._in_driver[:])  # the old one cannot try a crashing or hung card
        if pause > _LAST_QUICK_RETRY_SECONDS and not needs_new_worker:
            pause = max(pause, _FIRST_RARE_RETRY_SECONDS)
        return min(pause, _LONGEST_RARE_RETRY_SECONDS)

    def release(self) -> Sequence[TimedSample]:
        self._worker.stop()
        self._retry_at, self._fewest_read, self._crashing = None, None, []
        return [TimedSample.now(DeviceSample(error="the driver is released until `gpuledger resume`"))]

    def _ask(self, shared: list[str], held: Sequence[str], most: int) -> Sequence[TimedSample] | None:
        """After a crash, find the card that caused it and read the others in the same interval."""
        for _ in range(3):
            try:
                request = most, shared, list(self._crashing), self._in_turn, list(held)
                batch: Sequence[TimedSample] = self._worker.ask(request, (most - 1) * self._interval)
                return batch
            except WorkerCrashed:
                suspects = [index for index, flag in enumerate(self._in_driver[:]) if flag]
                if not suspects:
                    break
                if self._in_turn:
                    self._crashing += suspects
                self._in_turn = True
                self._start_afresh()
            except WorkerUnresponsive:
                break
        return None

    def _start_afresh(self) -> None:
        if self._worker.replace():
            self._in_driver[:] = bytes(len(self._in_driver))

"""Gets samples out of a driver that may be missing, upgraded, hung or crashing."""

import time
from collections.abc import Sequence
from mmap import mmap

from gpuledger.daemon.batcher import TimedSample
from gpuledger.daemon.workers import RETRY_SECONDS, Worker, WorkerCrashed, WorkerUnresponsive
from gpuledger.devices.records import DeviceSample

_LONGEST_RETRY_SECONDS = 60


class DriverWatchdog:
    def __init__(self, worker: Worker, in_driver: mmap, interval: float) -> None:
        self._interval = interval
        self._worker = worker
        self._in_driver = in_driver
        self._retry_at: float | None = None
        self._pause = RETRY_SECONDS
        self._crashing: list[int] = []
        self._in_turn = False

    def survey(self, shared: list[str], expected_cards: int, most: int) -> Sequence[TimedSample]:
        now = time.monotonic()
        if self._retry_at is not None and now >= self._retry_at:
            # A driver's library sees an upgrade, or a card that has come back, only in a new process.
            self._retry_at, self._crashing = None, []
            self._start_afresh()
        batch = self._ask(shared, most)
        if batch is None:
            return [TimedSample.now(DeviceSample(error="the driver does not answer, or crashes"))]
        last = batch[-1].survey
        if not last.error and len(last.readings) >= expected_cards:
            self._retry_at, self._pause, self._in_turn = None, RETRY_SECONDS, False
        elif self._retry_at is None:
            self._retry_at = now + (self._pause if last.readings else RETRY_SECONDS)
            self._pause = min(_LONGEST_RETRY_SECONDS, 2 * self._pause)
        return batch

    def release(self) -> Sequence[TimedSample]:
        self._worker.stop()
        self._retry_at = None
        return [TimedSample.now(DeviceSample(error="the driver is released until `gpuledger resume`"))]

    def _ask(self, shared: list[str], most: int) -> Sequence[TimedSample] | None:
        """After a crash, find the card that caused it and read the others in the same interval."""
        for _ in range(3):
            try:
                request = most, shared, list(self._crashing), self._in_turn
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

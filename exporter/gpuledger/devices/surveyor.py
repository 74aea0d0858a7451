"""Reads all cards, each on a thread of its own, so that one that hangs does not blind the others."""

import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from mmap import mmap
from queue import Empty, SimpleQueue

from gpuledger.devices.card import CardReader
from gpuledger.devices.mig import ImpossibleLayout
from gpuledger.devices.nvml import DriverError, api, describe, start
from gpuledger.devices.plausible import Sieve
from gpuledger.devices.readings import Reading, Survey
from gpuledger.devices.xids import XidListener

CARD_DEADLINE_SECONDS = 2.0
MAX_CARDS = 64


class _CardThread:
    def __init__(self, index: int, open_card: Callable[[int], CardReader], in_driver: mmap) -> None:
        self.index = index
        self._in_driver = in_driver
        self._open_card = open_card
        self._requests: SimpleQueue[frozenset[str]] = SimpleQueue()
        self._answers: SimpleQueue[Reading | str] = SimpleQueue()
        self._overdue = False
        threading.Thread(target=self._serve, name=f"gpu{index}", daemon=True).start()

    def ask(self, shared: frozenset[str]) -> None:
        if self._overdue and not self._answers.empty():
            self._answers.get()  # stale by now
            self._overdue = False
        if not self._overdue:
            self._requests.put(shared)

    def answer(self, deadline: float) -> Reading | str:
        """The reading, or why there is none."""
        if not self._overdue:
            try:
                return self._answers.get(timeout=max(0.0, deadline - time.monotonic()))
            except Empty:
                self._overdue = True
        return "the driver does not answer"

    def _serve(self) -> None:
        reader = None
        while True:
            shared = self._requests.get()
            self._in_driver[self.index] = 1
            try:
                reader = reader or self._open_card(self.index)
                answer: Reading | str = reader.read(shared)
            except (DriverError, ImpossibleLayout, UnicodeDecodeError) as error:
                reader = None
                answer = describe(error) if isinstance(error, DriverError) else str(error)
            self._in_driver[self.index] = 0
            self._answers.put(answer)


class Surveyor:
    def __init__(self, in_driver: mmap, with_extras: bool = False) -> None:
        """`in_driver` has a byte for each index, set while it is being read. It outlives a crash."""
        self._in_driver = in_driver
        self._with_extras = with_extras
        self._sieve = Sieve()
        self._xids: XidListener | None = None
        self._threads: list[_CardThread] = []

    def survey(self, shared: Sequence[str] = (), skip: Sequence[int] = (), in_turn: bool = False) -> Survey:
        """`shared` names the cards whose time must be split between jobs.

        Reading the cards `in_turn` shows which of them crashes the driver; that one goes into `skip`.
        """
        if not self._threads:
            try:
                start()
                count = api.nvmlDeviceGetCount()
                self._xids = self._xids or XidListener(self._sieve)
            except DriverError as error:
                return Survey(error=describe(error))
            if not 0 < count <= MAX_CARDS:
                return Survey(error=f"the driver counts {count} GPUs")
            open_card = partial(CardReader, sieve=self._sieve, xids=self._xids, with_extras=self._with_extras)
            self._threads = [_CardThread(index, open_card, self._in_driver) for index in range(count)]

        answers: dict[int, Reading | str] = dict.fromkeys(skip, "reading it crashes the driver")
        threads = [thread for thread in self._threads if thread.index not in answers]
        request = frozenset(shared)
        for batch in [[thread] for thread in threads] if in_turn else [threads]:
            deadline = time.monotonic() + CARD_DEADLINE_SECONDS
            for thread in batch:
                thread.ask(request)
            answers |= {thread.index: thread.answer(deadline) for thread in batch}

        readings: dict[str, Reading] = {}
        errors = {}
        for index, answer in answers.items():
            if isinstance(answer, str):
                errors[index] = answer
            elif answer.card.uuid in readings:  # the cards have moved up into a lost one's index
                errors[index] = "its UUID stands at another index too"
            else:
                readings[answer.card.uuid] = answer
        dropped, self._sieve.dropped = self._sieve.dropped, []
        causes = "; ".join(f"GPU {index}: {cause}" for index, cause in errors.items())
        return Survey(
            tuple(readings.values()), tuple(errors), causes, tuple(dropped), self._xids.drain() if self._xids else ()
        )

"""Reads all cards, in turn, which costs least. If one is slow the rest get threads, so that it cannot blind them."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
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
_IN_TURN_SECONDS = 0.25
MAX_CARDS = 64


class _Slot:
    """One index of the driver."""

    def __init__(self, index: int, open_card: Callable[[int], CardReader], in_driver: mmap) -> None:
        self.index = index
        self._in_driver = in_driver
        self._open_card = open_card
        self._reader: CardReader | None = None
        self.is_reading = False

    def read(self, shared: frozenset[str]) -> Reading | str:
        """The reading, or why there is none."""
        self._in_driver[self.index], self.is_reading = 1, True
        try:
            self._reader = self._reader or self._open_card(self.index)
            return self._reader.read(shared)
        except (DriverError, ImpossibleLayout, UnicodeDecodeError) as error:
            self._reader = None
            return describe(error) if isinstance(error, DriverError) else str(error)
        finally:
            self._in_driver[self.index], self.is_reading = 0, False


class _Round:
    """Cards to be read once, by whichever threads are free. An answer that comes late goes with the round."""

    def __init__(self, slots: Sequence[_Slot], shared: frozenset[str]) -> None:
        self.waiting = deque(slots)
        self.answers: dict[int, Reading | str] = {}
        self._count, self._shared = len(slots), shared
        self._finished: SimpleQueue[None] = SimpleQueue()

    def work(self) -> None:
        while True:
            try:
                slot = self.waiting.popleft()
            except IndexError:
                return
            self.answers[slot.index] = slot.read(self._shared)
            if len(self.answers) == self._count:
                self._finished.put(None)

    def wait(self, seconds: float) -> bool:
        with suppress(Empty):
            self._finished.get(timeout=seconds)
        return len(self.answers) == self._count


class _Reader:
    """A thread that works through rounds, and ends when it is given None."""

    def __init__(self) -> None:
        self.rounds: SimpleQueue[_Round | None] = SimpleQueue()
        threading.Thread(target=self._serve, name="cards", daemon=True).start()

    def _serve(self) -> None:
        while current := self.rounds.get():
            current.work()


class Surveyor:
    def __init__(self, in_driver: mmap, with_extras: bool = False) -> None:
        """`in_driver` has a byte for each index, set while it is being read. It outlives a crash."""
        self._in_driver = in_driver
        self._with_extras = with_extras
        self._sieve = Sieve()
        self._xids: XidListener | None = None
        self._slots: list[_Slot] = []
        self._reader = _Reader()

    def survey(self, shared: Sequence[str] = (), skip: Sequence[int] = (), in_turn: bool = False) -> Survey:
        """`shared` names the cards whose time must be split between jobs.

        Reading the cards `in_turn` shows which of them crashes the driver; that one goes into `skip`.
        """
        if not self._slots:
            try:
                start()
                count = api.nvmlDeviceGetCount()
                self._xids = self._xids or XidListener(self._sieve)
            except DriverError as error:
                return Survey(error=describe(error))
            if not 0 < count <= MAX_CARDS:
                return Survey(error=f"the driver counts {count} GPUs")
            open_card = partial(CardReader, sieve=self._sieve, xids=self._xids, with_extras=self._with_extras)
            self._slots = [_Slot(index, open_card, self._in_driver) for index in range(count)]

        answers: dict[int, Reading | str] = dict.fromkeys(skip, "reading it crashes the driver")
        slots = [slot for slot in self._slots if slot.index not in answers]
        answers |= {slot.index: "the driver does not answer" for slot in slots}
        ready = [slot for slot in slots if not slot.is_reading]
        for batch in [[slot] for slot in ready] if in_turn or not ready else [ready]:
            answers |= self._read(_Round(batch, frozenset(shared)))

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

    def _read(self, current: _Round) -> dict[int, Reading | str]:
        self._reader.rounds.put(current)
        if not current.wait(_IN_TURN_SECONDS):
            self._reader.rounds.put(None)
            self._reader = _Reader()
            for _ in range(len(current.waiting)):
                threading.Thread(target=current.work, name="card", daemon=True).start()
            current.wait(CARD_DEADLINE_SECONDS)
        return current.answers.copy()

"""Reads all cards, in turn, which costs least. If one is slow the rest get threads, so that it cannot blind them."""

import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from mmap import mmap
from queue import Empty, SimpleQueue

from gpuledger.devices import backend
from gpuledger.devices.backend import Backend, BackendFactory, DeviceError, NoDriver, OpenCard
from gpuledger.devices.range_check import RangeCheck
from gpuledger.devices.records import DeviceSample, Reading

CARD_DEADLINE_SECONDS = 2.0
_IN_TURN_SECONDS = 0.25
MAX_CARDS = 64
_BACKENDS = backend.factories()
"""Imported before any fork, since a worker with no driver is replaced every few seconds."""


class _Slot:
    """One card's place: `index` among all cards, and `own_index` among its back end's."""

    def __init__(self, index: int, source: Backend, own_index: int, in_driver: mmap) -> None:
        self.index = index
        self._backend, self._own_index = source, own_index
        self._in_driver = in_driver
        self._card: OpenCard | None = None
        self.is_reading = False

    def read(self, shared: frozenset[str]) -> Reading | str:
        """The reading, or why there is none."""
        self._in_driver[self.index], self.is_reading = 1, True
        try:
            self._card = self._card or self._backend.open_card(self._own_index)
            reading = self._card.read(shared)
        except DeviceError as error:
            self._card = None
            return str(error)
        finally:
            self._in_driver[self.index], self.is_reading = 0, False
        if reading.card.gpu != self.index:
            return reading._replace(card=reading.card._replace(gpu=self.index))
        return reading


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


class DeviceCollector:
    def __init__(
        self, in_driver: mmap, with_extras: bool = False, backends: Sequence[BackendFactory] = _BACKENDS
    ) -> None:
        """`in_driver` has a byte for each index, set while it is being read. It outlives a crash."""
        self._in_driver = in_driver
        self._check = RangeCheck()
        self._backends = [create(self._check, with_extras) for create in backends]
        self._slots: list[_Slot] = []
        self._driver_errors: list[str] = []
        self._reader = _Reader()

    def survey(self, shared: Sequence[str] = (), skip: Sequence[int] = (), in_turn: bool = False) -> DeviceSample:
        """`shared` names the cards whose time must be split between jobs.

        Reading the cards `in_turn` shows which of them crashes the driver; that one goes into `skip`.
        """
        if not self._slots:
            self._start_backends()
        if not self._slots:
            return DeviceSample(error="; ".join(self._driver_errors))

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
        dropped, self._check.dropped = self._check.dropped, []
        causes = "; ".join([*self._driver_errors, *(f"GPU {index}: {cause}" for index, cause in errors.items())])
        faults = tuple(fault for source in self._backends for fault in source.take_faults())
        return DeviceSample(tuple(readings.values()), tuple(errors), causes, tuple(dropped), faults)

    def _start_backends(self) -> None:
        errors: list[DeviceError] = []
        for source in self._backends:
            try:
                count, first = source.start(), len(self._slots)
                if not 0 < count <= MAX_CARDS - first:
                    raise DeviceError(f"the driver counts {count} GPUs")
                self._slots += (_Slot(first + own, source, own, self._in_driver) for own in range(count))
            except DeviceError as error:
                errors.append(error)
        self._driver_errors = [str(error) for error in errors if not (self._slots and isinstance(error, NoDriver))]

    def _read(self, current: _Round) -> dict[int, Reading | str]:
        self._reader.rounds.put(current)
        if not current.wait(_IN_TURN_SECONDS):
            self._reader.rounds.put(None)
            self._reader = _Reader()
            for _ in range(len(current.waiting)):
                threading.Thread(target=current.work, name="card", daemon=True).start()
            current.wait(CARD_DEADLINE_SECONDS)
        return current.answers.copy()

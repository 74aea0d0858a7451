"""Reads all cards, in turn, which costs least. If one is slow the rest get threads, so that it cannot blind them."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from mmap import mmap
from operator import methodcaller
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

from gpuledger.devices import backend
from gpuledger.devices.backend import Backend, BackendFactory, Deferring, DeviceError, NodeAware, NoDriver, OpenCard
from gpuledger.devices.blind_spots import OTHER_PID_NAMESPACE, is_outside_host_pid_namespace
from gpuledger.devices.range_check import RangeCheck
from gpuledger.devices.records import Activity, DeviceSample, Reading, busiest
from gpuledger.devices.sensors import Sensor

CARD_DEADLINE_SECONDS = 2.0
_IN_TURN_SECONDS = 0.25
_OPENING_SECONDS = 20
"""Without persistence mode a driver brings its cards up one by one, in seconds each. This long, none may come up."""
_LONGEST_REST_SECONDS = 60
_RECOUNT_EVERY = 10  # samples
MAX_CARDS = 64
_NO_ANSWER = "the driver does not answer"
_BACKENDS = backend.factories()
"""Imported before any fork, since a worker with no driver is replaced every few seconds."""

_Answer = TypeVar("_Answer")


class _Slot:
    """One card's place: `index` among all cards, and `own_index` among its back end's."""

    def __init__(self, index: int, source: Backend, own_index: int, in_driver: mmap) -> None:
        self.index = index
        self._backend, self._own_index = source, own_index
        self._in_driver = in_driver
        self._card: OpenCard | None = None
        self._failure, self._rest_until = "", 0.0
        self._deferring: Deferring | None = None
        self._uuid = ""
        self.is_reading = False
        self.has_answered = False

    def settle(self) -> tuple[str, list[Activity]]:
        """Its UUID, and the busy shares that its last readings lack."""
        self._in_driver[self.index], self.is_reading = 1, True
        try:
            return self._uuid, self._deferring.settle() if self._card and self._deferring else []
        except DeviceError:
            self._card = None
            return self._uuid, []
        finally:
            self._in_driver[self.index], self.is_reading = 0, False

    def read(self, shared: frozenset[str], defer: bool) -> Reading | str:
        """The reading, or why there is none."""
        if self._card is None and time.monotonic() < self._rest_until:
            return self._failure
        self._in_driver[self.index], self.is_reading = 1, True
        try:
            self._card = self._card or self._open()
            reading = self._deferring.read_deferring(shared) if defer and self._deferring else self._card.read(shared)
            self._uuid = reading.card.uuid
        except DeviceError as error:
            self._card = None
            return str(error)
        finally:
            self._in_driver[self.index], self.is_reading, self.has_answered = 0, False, True
        if reading.card.gpu != self.index:
            return reading._replace(card=reading.card._replace(gpu=self.index))
        return reading

    def _open(self) -> OpenCard:
        began = time.monotonic()
        try:
            card = self._backend.open_card(self._own_index)
            self._deferring = card if isinstance(card, Deferring) else None
            return card
        except DeviceError as error:
            # A card that takes seconds to fail would hold up every sample.
            if (spent := time.monotonic() - began) > _IN_TURN_SECONDS:
                self._failure, self._rest_until = str(error), began + min(_LONGEST_REST_SECONDS, 10 * spent)
            raise


class _Round(Generic[_Answer]):
    """Cards to be read once, by whichever threads are free. An answer that comes late goes with the round."""

    def __init__(self, slots: Sequence[_Slot], ask: Callable[[_Slot], _Answer]) -> None:
        self.waiting = deque(slots)
        self.answers: dict[int, _Answer] = {}
        self._count, self._ask = len(slots), ask
        self._finished: SimpleQueue[None] = SimpleQueue()

    def work(self) -> None:
        while True:
            try:
                slot = self.waiting.popleft()
            except IndexError:
                return
            self.answers[slot.index] = self._ask(slot)
            if len(self.answers) == self._count:
                self._finished.put(None)

    def wait(self, seconds: float) -> bool:
        with suppress(Empty):
            self._finished.get(timeout=seconds)
        return len(self.answers) == self._count


class _Reader:
    """A thread that works through rounds, and ends when it is given None."""

    def __init__(self) -> None:
        self.rounds: SimpleQueue[_Round[Any] | None] = SimpleQueue()
        threading.Thread(target=self._serve, name="cards", daemon=True).start()

    def _serve(self) -> None:
        while current := self.rounds.get():
            current.work()


class DeviceCollector:
    def __init__(
        self,
        in_driver: mmap,
        with_extras: bool = False,
        backends: Sequence[BackendFactory] = _BACKENDS,
        procfs: str = "/proc",
        sysfs: str = "/sys",
    ) -> None:
        """`in_driver` has a byte for each index, set while it is being read. It outlives a crash."""
        self._in_driver = in_driver
        self._check = RangeCheck()
        self._backends = [create(self._check, with_extras) for create in backends]
        self._node_aware = [source for source in self._backends if isinstance(source, NodeAware)]
        for source in self._node_aware:
            source.use_roots(procfs, sysfs)
        self._blind_spots = {OTHER_PID_NAMESPACE} if is_outside_host_pid_namespace(procfs) else set()
        self._held: Sequence[str] = ()
        self._slots: list[_Slot] = []
        self._unopened: list[int] = []
        self._progress_at = 0.0
        self._samples = 0
        self._has_new_cards = False
        self._driver_errors: list[str] = []
        self._reader = _Reader()

    def survey(
        self,
        shared: Sequence[str] = (),
        skip: Sequence[int] = (),
        in_turn: bool = False,
        held: Sequence[str] = (),
        defer: bool = False,
    ) -> DeviceSample:
        """`shared` names the cards whose time must be split between jobs, and `held` those that any job holds.

        Reading the cards `in_turn` shows which of them crashes the driver; that one goes into `skip`.
        With `defer`, the sample may lack busy shares until it has passed through `settled`.
        """
        if not self._slots:
            self._start_backends()
        if not self._slots:
            return DeviceSample(error="; ".join(self._driver_errors))

        if held != self._held:
            self._held = held
            for source in self._node_aware:
                source.note_held(frozenset(held))

        answers: dict[int, Reading | str] = dict.fromkeys(skip, "reading it crashes the driver")
        slots = [slot for slot in self._slots if slot.index not in answers]
        answers |= {slot.index: _NO_ANSWER for slot in slots}
        unopened = [slot.index for slot in slots if not slot.has_answered]
        ready = [slot for slot in slots if not slot.is_reading]
        for batch in [[slot] for slot in ready] if in_turn or not ready else [ready]:
            answers |= self._read(
                _Round(batch, methodcaller("read", frozenset(shared), defer and not self._blind_spots))
            )
        opening = self._opening(unopened, answers)
        answers |= dict.fromkeys(opening, "the driver is still opening it")

        readings: dict[str, Reading] = {}
        errors = {}
        for index, answer in answers.items():
            if isinstance(answer, str):
                errors[index] = answer
            elif answer.card.uuid in readings:  # the cards have moved up into a lost one's index
                errors[index] = "its UUID stands at another index too"
            else:
                readings[answer.card.uuid] = _without_empty_lists(answer) if self._blind_spots else answer
        dropped, self._check.dropped = self._check.dropped, []
        causes = "; ".join([*self._driver_errors, *(f"GPU {index}: {cause}" for index, cause in errors.items())])
        faults = tuple(fault for source in self._backends for fault in source.take_faults())
        spots = tuple(sorted(self._blind_spots.union(*(reading.blind_spots for reading in readings.values()))))
        self._recount()
        return DeviceSample(
            tuple(readings.values()), tuple(errors), causes, tuple(dropped), faults, opening, self._has_new_cards, spots
        )

    def settled(self, samples: Sequence[DeviceSample]) -> list[DeviceSample]:
        """All deferred samples, with their busy shares. A card that does not answer now stays unmeasured in them."""
        slots = [slot for slot in self._slots if not slot.is_reading]
        late = dict(self._read(_Round(slots, _Slot.settle)).values()) if slots else {}

        def filled(reading: Reading) -> Reading:
            own = late.get(reading.card.uuid)
            return _completed(reading, own.pop()) if own and "" in reading.activity else reading

        return [sample._replace(readings=tuple(map(filled, sample.readings))) for sample in reversed(samples)][::-1]

    def _opening(self, unopened: list[int], answers: dict[int, Reading | str]) -> tuple[int, ...]:
        """The silent cards, while the driver gets on with opening any. That can hold up the open ones too."""
        now = time.monotonic()
        if unopened != self._unopened:
            self._unopened, self._progress_at = unopened, now
        if not unopened or now - self._progress_at > _OPENING_SECONDS:
            return ()
        return tuple(index for index, answer in answers.items() if answer == _NO_ANSWER)

    def _recount(self) -> None:
        self._samples += 1
        # This thread has no deadline, so it stays out of a driver in which another is stuck.
        if self._samples % _RECOUNT_EVERY == 0 and not any(slot.is_reading for slot in self._slots):
            with suppress(DeviceError):
                self._has_new_cards |= any(source.has_new_cards() for source in self._node_aware)

    def _start_backends(self) -> None:
        errors: list[DeviceError] = []
        for source in self._backends:
            try:
                count, first = source.start(), len(self._slots)
                if not 0 < count <= MAX_CARDS - first:
                    raise (DeviceError if count else NoDriver)(f"the driver counts {count} GPUs")
                self._slots += (_Slot(first + own, source, own, self._in_driver) for own in range(count))
            except DeviceError as error:
                errors.append(error)
        failures = [error for error in errors if not isinstance(error, NoDriver)]
        self._driver_errors = [str(error) for error in (failures if failures or self._slots else errors) if error.args]

    def _read(self, current: _Round[_Answer]) -> dict[int, _Answer]:
        self._reader.rounds.put(current)
        if not current.wait(_IN_TURN_SECONDS):
            self._reader.rounds.put(None)
            self._reader = _Reader()
            for _ in range(len(current.waiting)):
                threading.Thread(target=current.work, name="card", daemon=True).start()
            current.wait(CARD_DEADLINE_SECONDS)
        return current.answers.copy()


def _without_empty_lists(reading: Reading) -> Reading:
    """On a device with no measure of its work, a list that may be incomplete must not pass for idleness."""
    activity = {
        mig: each._replace(processes=None) if each.busy is None and not each.processes else each
        for mig, each in reading.activity.items()
    }
    return reading._replace(activity=activity)


def _completed(reading: Reading, late: Activity) -> Reading:
    known = reading.activity[""]
    activity = known._replace(busy=late.busy, engine_busy=busiest(known.engine_busy, late.engine_busy))
    values = reading.fast_values if late.busy is None else reading.fast_values | {(Sensor.UTILIZATION,): late.busy}
    return reading._replace(activity={"": activity}, fast_values=values)

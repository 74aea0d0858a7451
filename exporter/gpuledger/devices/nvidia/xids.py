"""Listens for Xids on a thread of its own, since the worst of them come from a card that cannot be read."""

import ctypes
import math
import threading
import time
from collections import deque
from typing import Any

from gpuledger.devices.nvidia.nvml import DriverError, api, optional
from gpuledger.devices.range_check import RangeCheck
from gpuledger.devices.records import Xid

_WHOLE_CARD = 0xFFFFFFFF
_MAX_WAITING = 4096
_OFF_THE_BUS, _GSP_TIMEOUT, _GSP_ERROR, _UNKNOWN = 79, 119, 120, 999
_FATAL = (_OFF_THE_BUS, _GSP_TIMEOUT, _GSP_ERROR)
"""Each may be announced as the card becoming unavailable, and again for every channel that was open on it."""
_SAME_FAULT_SECONDS = 3
_SETTLE_SECONDS, _ANSWER_SECONDS = 0.5, 1.0
_EVENTS = (api.nvmlEventTypeXidCriticalError, api.nvmlEventTypeGpuUnavailableError, api.nvmlEventTypeGpuRecoveryAction)


def _address(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value


class XidListener:
    def __init__(self, sieve: RangeCheck) -> None:
        self._check = sieve
        self._events = optional(api.nvmlEventSetCreate)
        self._cards: dict[int | None, tuple[Any, str]] = {}
        self._heard: deque[Xid] = deque(maxlen=_MAX_WAITING)
        self._fatal_at: dict[tuple[str, int], float] = {}
        self._unavailable: set[str] = set()
        self._listening, self._reporting = threading.Lock(), threading.Lock()
        self.troubled: set[str] = set()
        """Cards whose health may have changed. Whoever reads it takes the card out."""

    def watch(self, handle: Any, uuid: str) -> None:
        if self._events is None:
            return
        self._cards[_address(handle)] = handle, uuid
        for kind in _EVENTS:  # one that the driver lacks would fail the others with it
            optional(api.nvmlDeviceRegisterEvents, handle, kind, self._events)
        if self._listening.acquire(blocking=False):
            threading.Thread(target=self._listen, name="xids", daemon=True).start()

    def drain(self) -> tuple[Xid, ...]:
        return tuple(self._heard.popleft() for _ in range(len(self._heard)))

    def _listen(self) -> None:
        while True:
            try:
                event = api.nvmlEventSetWait_v2(self._events, 10_000)
            except DriverError as error:
                time.sleep(0.05 if error.value == api.NVML_ERROR_TIMEOUT else 1)
                continue
            if card := self._cards.get(_address(event.device)):
                self._hear(event, *card)

    def _hear(self, event: Any, handle: Any, uuid: str) -> None:
        self.troubled.add(uuid)
        if event.eventType == api.nvmlEventTypeGpuRecoveryAction:
            return
        if event.eventType == api.nvmlEventTypeGpuUnavailableError and not 0 < event.eventData < _UNKNOWN:
            if uuid not in self._unavailable:
                self._unavailable.add(uuid)
                threading.Thread(target=self._name_fault, args=(handle, uuid), name="xid", daemon=True).start()
        elif self._check.within("xid", event.eventData, _UNKNOWN, lowest=1):
            is_whole = event.gpuInstanceId == _WHOLE_CARD or event.eventData in _FATAL
            self._report(Xid(uuid, event.eventData, "" if is_whole else str(event.gpuInstanceId)))

    def _name_fault(self, handle: Any, uuid: str) -> None:
        """The kernel calls a card unavailable for two causes, and the library does not pass on which."""
        began, is_lost = time.monotonic(), threading.Event()

        def ask() -> None:
            try:
                api.nvmlDeviceGetMemoryInfo(handle)
            except DriverError as error:
                if error.value == api.NVML_ERROR_GPU_IS_LOST:
                    is_lost.set()

        time.sleep(_SETTLE_SECONDS)
        threading.Thread(target=ask, name="xid", daemon=True).start()  # after a GSP timeout it may never return
        code = _OFF_THE_BUS if is_lost.wait(_ANSWER_SECONDS) else _GSP_TIMEOUT
        if all(self._fatal_at.get((uuid, known), -math.inf) < began - _SAME_FAULT_SECONDS for known in _FATAL):
            self._report(Xid(uuid, code))
        self._unavailable.discard(uuid)

    def _report(self, xid: Xid) -> None:
        with self._reporting:
            if xid.code in _FATAL:
                now = time.monotonic()
                if now - self._fatal_at.get((xid.uuid, xid.code), -math.inf) < _SAME_FAULT_SECONDS:
                    return
                self._fatal_at[xid.uuid, xid.code] = now
            self._heard.append(xid)

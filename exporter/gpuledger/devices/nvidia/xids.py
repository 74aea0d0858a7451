"""Listens for Xids on a thread of its own, since the worst of them come from a card that cannot be read."""

import ctypes
import threading
import time
from collections import deque
from typing import Any

from gpuledger.devices.nvidia.nvml import DriverError, api, optional
from gpuledger.devices.range_check import RangeCheck
from gpuledger.devices.records import Xid

_WHOLE_CARD = 0xFFFFFFFF
_MAX_WAITING = 4096


def _address(handle: Any) -> int | None:
    return ctypes.cast(handle, ctypes.c_void_p).value


class XidListener:
    def __init__(self, sieve: RangeCheck) -> None:
        self._check = sieve
        self._events = optional(api.nvmlEventSetCreate)
        self._uuids: dict[int | None, str] = {}
        self._heard: deque[Xid] = deque(maxlen=_MAX_WAITING)
        self._listening = threading.Lock()

    def watch(self, handle: Any, uuid: str) -> None:
        if self._events is None:
            return
        self._uuids[_address(handle)] = uuid
        optional(api.nvmlDeviceRegisterEvents, handle, api.nvmlEventTypeXidCriticalError, self._events)
        if self._listening.acquire(blocking=False):
            threading.Thread(target=self._listen, name="xids", daemon=True).start()

    def drain(self) -> tuple[Xid, ...]:
        return tuple(self._heard.popleft() for _ in range(len(self._heard)))

    def _listen(self) -> None:
        while True:
            try:
                event = api.nvmlEventSetWait_v2(self._events, 10_000)
            except DriverError:  # a timeout, mostly
                time.sleep(1)
                continue
            uuid = self._uuids.get(_address(event.device))
            if uuid and self._check.within("xid", event.eventData, 999, lowest=1):
                instance = "" if event.gpuInstanceId == _WHOLE_CARD else str(event.gpuInstanceId)
                self._heard.append(Xid(uuid, event.eventData, instance))

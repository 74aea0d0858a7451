"""The memory, power and energy of a card, which are read often, into buffers that are kept."""

import ctypes
from collections.abc import Callable
from typing import Any

from gpuledger.devices.nvidia import sensors
from gpuledger.devices.nvidia.nvml import api, function, optional, raise_if_gone
from gpuledger.devices.range_check import MAX_COUNTER, MAX_WATTS, RangeCheck
from gpuledger.devices.sensors import Sensor, SensorKey, SensorValues

_MEMORY_KEYS: list[SensorKey] = [(Sensor.MEMORY_USED,), (Sensor.MEMORY_TOTAL,), (Sensor.MEMORY_RESERVED,)]


class FastSensors:
    def __init__(self, handle: Any, sieve: RangeCheck) -> None:
        self._handle, self._check = handle, sieve
        self._milliwatts, self._millijoules = ctypes.c_uint(), ctypes.c_ulonglong()
        self._memory = api.c_nvmlMemory_v2_t(version=api.nvmlMemory_v2)
        self._fill_power = _filler("nvmlDeviceGetPowerUsage", handle, self._milliwatts)
        self._fill_energy = _filler("nvmlDeviceGetTotalEnergyConsumption", handle, self._millijoules)
        self._fill_memory = _filler("nvmlDeviceGetMemoryInfo_v2", handle, self._memory)
        self._raw_memory: bytes | None = None
        self._memory_values: SensorValues = {}

    def memory(self) -> SensorValues:
        """The same object for as long as the driver's answer is the same."""
        raw = bytes(self._memory) if self._fill_memory() else None
        if raw is None or raw != self._raw_memory:
            figures = zip(_MEMORY_KEYS, sensors.memory(self._handle, self._check), strict=True)
            self._raw_memory, self._memory_values = raw, {key: size for key, size in figures if size is not None}
        return self._memory_values

    def watts(self) -> float | None:
        if not self._fill_power():
            return None
        milliwatts = self._check.within("power", self._milliwatts.value, MAX_WATTS * 1000)
        return None if milliwatts is None else milliwatts / 1000

    def millijoules(self) -> int | None:
        if not self._fill_energy():
            return None
        return self._check.within("energy", self._millijoules.value, MAX_COUNTER)


def _filler(name: str, handle: Any, buffer: Any) -> Callable[[], bool]:
    """A call that fills the buffer, and says whether it could."""
    call, reference = optional(function, name), ctypes.byref(buffer)

    def fill() -> bool:
        if call is None:
            return False
        if code := call(handle, reference):
            raise_if_gone(code)
        return not code

    return fill

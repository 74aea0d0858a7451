"""The share of an interval in which a kernel ran, from the driver's buffer of samples."""

import ctypes
import struct
import time
from collections.abc import Iterator
from typing import Any

from gpuledger.devices.nvidia.nvml import api, check, function, if_supported, optional
from gpuledger.devices.range_check import RangeCheck

_CLOCK_STEP_MICROSECONDS = 500_000
_MAX_SAMPLES = 256
_ROWS = {kind: struct.Struct(f"=Q{value}") for kind, value in enumerate(("d", "I4x", "Q", "Q", "q", "i4x", "H6x"))}
"""nvmlSample_t, by the type of its value."""


class Utilization:
    """Reads one whole card. NVML stamps its samples with wall time, which can jump."""

    def __init__(self, sieve: RangeCheck) -> None:
        self._check = sieve
        self._clock_offset: int | None = None
        self._newest_sample = 0
        self._interval = (0, 0)
        self._rows = ctypes.create_string_buffer(_MAX_SAMPLES * ctypes.sizeof(api.c_nvmlSample_t))

    def of_card(self, handle: Any) -> float | None:
        now = time.time_ns() // 1000
        previous, self._clock_offset = self._clock_offset, now - time.monotonic_ns() // 1000
        if previous is None or abs(self._clock_offset - previous) > _CLOCK_STEP_MICROSECONDS:
            self._newest_sample = now
            self._interval = (now - 1_000_000, now)
        else:
            self._interval = (self._interval[1], now)
            if samples := self._new_samples(handle, now):
                return sum(samples) / len(samples)
        spot = if_supported(api.nvmlDeviceGetUtilizationRates, handle)
        return self._check.percent("utilization", spot and spot.gpu)

    def _new_samples(self, handle: Any, now: int) -> list[float]:
        since, samples = self._newest_sample, []
        for stamp, percent in optional(self._fetch, handle, since) or ():
            if since < stamp <= now + _CLOCK_STEP_MICROSECONDS:
                self._newest_sample = max(self._newest_sample, stamp)
                if 0 <= percent <= 100:
                    samples.append(percent / 100)
                else:
                    self._check.dropped.append("utilization")
        return samples

    def _fetch(self, handle: Any, since: int) -> Iterator[tuple[int, float]]:
        value_type, count = ctypes.c_uint(), ctypes.c_uint(_MAX_SAMPLES)
        kind, outputs = api.NVML_GPU_UTILIZATION_SAMPLES, (ctypes.byref(value_type), ctypes.byref(count), self._rows)
        check(function("nvmlDeviceGetSamples")(handle, kind, ctypes.c_ulonglong(since), *outputs))
        row = _ROWS.get(value_type.value)
        return row.iter_unpack(memoryview(self._rows)[: count.value * row.size]) if row else iter(())

    def by_process(self, handle: Any) -> dict[int, float]:
        """Each active pid's mean use over the interval that `of_card` last read."""
        since = self._interval[0]
        samples: dict[int, list[float]] = {}
        for row in optional(api.nvmlDeviceGetProcessUtilization, handle, since) or ():
            if row.timeStamp > since:
                use = self._check.percent("process_utilization", row.smUtil)
                if use is not None:
                    samples.setdefault(row.pid, []).append(use)
        return {pid: sum(uses) / len(uses) for pid, uses in samples.items()}

"""One engine's busy share, from the driver's buffer of samples."""

import ctypes
import struct
import time
from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

from gpuledger.devices.nvidia.nvml import api, function, optional, raise_if_gone
from gpuledger.devices.range_check import RangeCheck

_MAX_SAMPLES = 256
_ROWS = {kind: struct.Struct(f"=Q{value}") for kind, value in enumerate(("d", "I4x", "Q", "Q", "q", "i4x", "H6x"))}
"""nvmlSample_t, by the type of its value."""
_SAME_SAMPLE_MICROSECONDS = 10_000
"""The library may work a stamp out afresh in each call, so the last sample can return a little later."""
_CLOCK_STEP_MICROSECONDS = 500_000
_LONGEST_PERIOD_MICROSECONDS = 1_100_000
_UNIX_STAMPS_FROM = 10**15
"""The year 2001, or 31 years since boot."""


class SampleBuffer:
    """Stamps are Unix time on some cards and time since boot on others, so only the driver's own are handed back."""

    def __init__(self, kind: int, check: RangeCheck) -> None:
        self._kind, self._check = kind, check
        self._rows = ctypes.create_string_buffer(_MAX_SAMPLES * ctypes.sizeof(api.c_nvmlSample_t))
        self._type, self._count = ctypes.c_uint(), ctypes.c_uint()
        self._outputs = ctypes.byref(self._type), ctypes.byref(self._count), self._rows
        self._call = optional(function, "nvmlDeviceGetSamples")
        self._newest = self._clock_offset = self._called_at = 0
        self._fresh_at: int | None = None
        self.since = 0
        """The stamp after which the samples of the last mean began, or 0 where there is no recent one."""
        self.is_unsupported = False
        self.is_dry = False
        """No sample has come for longer than a driver takes to make one."""

    def mean(self, handle: Any, seconds: float | None = None) -> float | None:
        """Of the samples since the last call, or of their last `seconds`. None if there is none."""
        now, wall = time.monotonic_ns() // 1000, time.time_ns() // 1000
        step, self._clock_offset = abs(wall - now - self._clock_offset), wall - now
        elapsed, self._called_at = now - self._called_at, now
        if self._fresh_at is None or (step > _CLOCK_STEP_MICROSECONDS and self._newest > _UNIX_STAMPS_FROM):
            self._fresh_at = now
            self._find_newest(handle, wall)
            self.since = max(0, self._newest - _LONGEST_PERIOD_MICROSECONDS)
            return None
        rows = self._fetch(handle, self._newest, wall)
        if not rows:
            self.is_dry = now - self._fresh_at > _LONGEST_PERIOD_MICROSECONDS
            if self.is_dry and self._newest:  # the driver's clock may have started again
                self._find_newest(handle, wall)
                self.since = 0
            return None
        newest = max(rows)[0]
        if not self._newest:  # a buffer that was empty, or could not be read, may now hold older samples too
            seconds = seconds or elapsed / 1e6
        self.since = self._newest if seconds is None else max(self._newest, newest - round(seconds * 1e6))
        self._newest, self._fresh_at, self.is_dry = newest, now, False
        return self._mean([percent for stamp, percent in rows if stamp > self.since])

    def means(self, handle: Any, ends: Sequence[float]) -> list[float | None]:
        """In one call, of the intervals that ended at those monotonic times. Later samples are left for the next."""
        now, wall = time.monotonic_ns() // 1000, time.time_ns() // 1000
        has_stepped = abs(wall - now - self._clock_offset) > _CLOCK_STEP_MICROSECONDS
        if has_stepped or not (rows := sorted(self._fetch(handle, self._newest, wall))):
            return [self.mean(handle)] * len(ends)
        # Only the stamps' distances are known. The newest is half a period old, on average.
        offset = now - rows[-1][0] - (rows[-1][0] - rows[0][0]) / max(1, len(rows) - 1) / 2
        percents: list[list[float]] = [[] for _ in ends]
        for stamp, percent in rows:
            if (interval := bisect_left(ends, (stamp + offset) / 1e6)) < len(ends):
                percents[interval].append(percent)
                self._newest = stamp
        self._fresh_at = self._called_at = now
        return [self._mean(own or [percent for _, percent in rows]) for own in percents]

    def seconds_kept(self, handle: Any) -> float:
        """How far back the driver's samples go at present."""
        stamps = [stamp for stamp, _ in self._fetch(handle, 0, time.time_ns() // 1000)]
        return (max(stamps) - min(stamps)) / 1e6 if stamps else 0.0

    def _mean(self, percents: list[float]) -> float | None:
        possible = [percent for percent in percents if 0 <= percent <= 100]
        self._check.dropped += ["utilization"] * (len(percents) - len(possible))
        return sum(possible) / len(possible) / 100 if possible else None

    def _find_newest(self, handle: Any, wall: int) -> None:
        self._newest = max(self._fetch(handle, 0, wall), default=(0, 0))[0]

    def _fetch(self, handle: Any, since: int, wall: int) -> list[tuple[int, float]]:
        """Without those stamped before the wall clock was set back."""
        if self._call is None:
            return []
        self._count.value = _MAX_SAMPLES
        if code := self._call(handle, self._kind, ctypes.c_ulonglong(since), *self._outputs):
            raise_if_gone(code)
            self.is_unsupported = code == api.NVML_ERROR_NOT_SUPPORTED
            return []
        self.is_unsupported = False
        if (row := _ROWS.get(self._type.value)) is None:
            return []
        after, until = since + _SAME_SAMPLE_MICROSECONDS, wall + _CLOCK_STEP_MICROSECONDS
        rows = row.iter_unpack(memoryview(self._rows)[: self._count.value * row.size])
        return [sample for sample in rows if after < sample[0] <= until]

"""The share of an interval in which a kernel ran, from the driver's buffer of samples."""

import time
from typing import Any

from gpuledger.devices.nvml import api, if_supported, number, optional
from gpuledger.devices.plausible import Sieve

_CLOCK_STEP_MICROSECONDS = 500_000


class Utilization:
    """Reads one whole card. NVML stamps its samples with wall time, which can jump."""

    def __init__(self, sieve: Sieve) -> None:
        self._sieve = sieve
        self._clock_offset: int | None = None
        self._newest_sample = 0
        self._interval = (0, 0)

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
        return self._sieve.percent("utilization", spot and spot.gpu)

    def _new_samples(self, handle: Any, now: int) -> list[float]:
        since = self._newest_sample
        answer = optional(api.nvmlDeviceGetSamples, handle, api.NVML_GPU_UTILIZATION_SAMPLES, since)
        if answer is None:
            return []
        value_type, rows = answer
        samples = []
        for row in rows:
            stamp = row.timeStamp
            if since < stamp <= now + _CLOCK_STEP_MICROSECONDS:
                self._newest_sample = max(self._newest_sample, stamp)
                value = self._sieve.percent("utilization", number(value_type, row.sampleValue))
                if value is not None:
                    samples.append(value)
        return samples

    def by_process(self, handle: Any) -> dict[int, float]:
        """Each active pid's mean use over the interval that `of_card` last read."""
        since = self._interval[0]
        samples: dict[int, list[float]] = {}
        for row in optional(api.nvmlDeviceGetProcessUtilization, handle, since) or ():
            if row.timeStamp > since:
                use = self._sieve.percent("process_utilization", row.smUtil)
                if use is not None:
                    samples.setdefault(row.pid, []).append(use)
        return {pid: sum(uses) / len(uses) for pid, uses in samples.items()}

"""The share of an interval in which a whole card ran kernels, and each process's part in its work."""

import ctypes
from collections.abc import Sequence
from typing import Any

from gpuledger.devices.nvidia.nvml import api, check, function, if_supported, optional
from gpuledger.devices.nvidia.sample_buffer import SampleBuffer
from gpuledger.devices.range_check import RangeCheck

_FIRST_ROWS, _MAX_ROWS = 128, 1 << 16
_ENGINES = ("smUtil", "encUtil", "decUtil", "jpgUtil", "ofaUtil")


class Utilization:
    def __init__(self, sieve: RangeCheck) -> None:
        self._check = sieve
        self._samples = SampleBuffer(api.NVML_GPU_UTILIZATION_SAMPLES, sieve)
        self._room = _FIRST_ROWS
        self._newest_row = 0
        self.has_samples = False

    def of_intervals(self, handle: Any, ends: Sequence[float]) -> list[float | None]:
        means = self._samples.means(handle, ends)
        self.has_samples = None not in means
        return means if self.has_samples else [self.of_card(handle)] * len(ends)

    def of_card(self, handle: Any) -> float | None:
        mean = self._samples.mean(handle)
        self.has_samples = mean is not None
        if self.has_samples:
            return mean
        spot = if_supported(api.nvmlDeviceGetUtilizationRates, handle)
        if spot and self._samples.is_dry:
            self._check.dropped.append("utilization_samples")
        return self._check.percent("utilization", spot and spot.gpu)

    def by_process(self, handle: Any) -> dict[int, float]:
        """Each active pid's mean use of its busiest engine, over the interval that `of_card` last read."""
        return {pid: max(uses) for pid, uses in self.by_process_and_engine(handle).items() if uses}

    def by_process_and_engine(self, handle: Any, all_engines: bool = False) -> dict[int, list[float]]:
        """The first figure is of kernels. A pid whose figures are impossible has none.

        Only `all_engines` asks for JPEG and optical flow, which older drivers do not count by process.
        """
        since = self._samples.since or self._newest_row
        rows = optional(self._fetch_all_engines, handle, since) if all_engines else None
        if rows is None:
            rows = optional(self._fetch, handle, since) or ()
        samples: dict[int, list[list[float]]] = {}
        self._newest_row = 0  # so that a clock that was set back costs one interval
        for row in rows:
            if row.timeStamp > since:
                self._newest_row = max(self._newest_row, row.timeStamp)
                percents, own = [getattr(row, name, 0) for name in _ENGINES], samples.setdefault(row.pid, [])
                if self._check.percent("process_utilization", max(percents)) is not None:
                    own.append(percents)
        return {pid: [sum(each) / len(own) / 100 for each in zip(*own, strict=True)] for pid, own in samples.items()}

    # pynvml's wrappers first ask for the size, which would double the cost of these two.

    def _fetch(self, handle: Any, since: int) -> Any:
        call = function("nvmlDeviceGetProcessUtilization")
        while True:
            rows, count = (api.c_nvmlProcessUtilizationSample_t * self._room)(), ctypes.c_uint(self._room)
            if self._fitted(call(handle, rows, ctypes.byref(count), ctypes.c_ulonglong(since)), count.value):
                return rows[: count.value]

    def _fetch_all_engines(self, handle: Any, since: int) -> Any:
        call = function("nvmlDeviceGetProcessesUtilizationInfo")
        while True:
            rows = (api.c_nvmlProcessUtilizationInfo_v1_t * self._room)()
            request = api.c_nvmlProcessesUtilizationInfo_v1_t(api.ProcessesUtilizationInfo_v1, self._room, since, rows)
            if self._fitted(call(handle, ctypes.byref(request)), request.processSamplesCount):
                return rows[: request.processSamplesCount]

    def _fitted(self, code: int, needed: int) -> bool:
        if code == api.NVML_ERROR_INSUFFICIENT_SIZE and self._room < needed <= _MAX_ROWS:
            self._room = 2 * needed
            return False
        check(code)
        return True

"""PCIe and NVLink traffic of a card that has no performance monitor."""

import time
from typing import Any

from gpuledger.devices.nvidia.fields import read_fields
from gpuledger.devices.nvidia.nvml import api, optional
from gpuledger.devices.range_check import RangeCheck

_ALL_LINKS = 0xFFFFFFFF
_MAX_BYTES_PER_SECOND = 1e14
_NVLINK_FIELDS = {
    ("nvlink_transmit", 1024): (api.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX, _ALL_LINKS),
    ("nvlink_receive", 1024): (api.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, _ALL_LINKS),
    ("nvlink_transmit", 1): (api.NVML_FI_DEV_NVLINK_COUNT_XMIT_BYTES, _ALL_LINKS),
    ("nvlink_receive", 1): (api.NVML_FI_DEV_NVLINK_COUNT_RCV_BYTES, _ALL_LINKS),
}
"""By name and the bytes in a unit."""
_PCIE_FIELDS = {
    "pcie_transmit": api.NVML_FI_DEV_PCIE_COUNT_TX_BYTES,
    "pcie_receive": api.NVML_FI_DEV_PCIE_COUNT_RX_BYTES,
}
_PCIE_DIRECTIONS = {"pcie_transmit": api.NVML_PCIE_UTIL_TX_BYTES, "pcie_receive": api.NVML_PCIE_UTIL_RX_BYTES}
_PCIE_WRAP = 1 << 32
_PCIE_SPAN_SECONDS, _PCIE_LONGEST_SPAN_SECONDS = 0.02, 0.065
"""Sixteen lanes of PCIe 5 wrap the counters in 68 ms."""
_PCIE_PAUSE_SECONDS = 1
"""Or a short interval would be spent waiting."""


class Traffic:
    def __init__(self, handle: Any, sieve: RangeCheck) -> None:
        self._handle = handle
        self._check = sieve
        self._read_at = self._pcie_due = 0.0
        self._counters: dict[tuple[str, int], float] = {}
        self._pcie: dict[str, float] = {}

    def read(self, with_pcie: bool = True) -> dict[str, float]:
        """Bytes a second: NVLink's since the last call, and PCIe's when last asked for. The first call gives none."""
        now, before = time.monotonic(), self._counters
        self._counters = read_fields(self._handle, _NVLINK_FIELDS, self._check)
        if with_pcie and self._read_at and now >= self._pcie_due:
            self._pcie, self._pcie_due = self._pcie_by_counters() or self._pcie_by_library(), now + _PCIE_PAUSE_SECONDS
        elapsed, self._read_at = now - self._read_at, now
        rates = self._pcie.copy()
        for (name, unit), count in self._counters.items():
            if count >= before.get((name, unit), count + 1):  # or it has restarted
                rates[name] = (count - before[name, unit]) * unit / elapsed
        return {
            name: float(round(rate))
            for name, rate in rates.items()
            if self._check.within("traffic", rate, _MAX_BYTES_PER_SECOND) is not None
        }

    def _pcie_by_counters(self) -> dict[str, float]:
        """They have 32 bits, so they say something only over a span in which they cannot wrap twice."""
        began = time.monotonic()
        if not (first := read_fields(self._handle, _PCIE_FIELDS, self._check)):
            return {}
        first_at = time.monotonic()
        time.sleep(_PCIE_SPAN_SECONDS)
        resumed = time.monotonic()
        second = read_fields(self._handle, _PCIE_FIELDS, self._check)
        ended = time.monotonic()
        if ended - began > _PCIE_LONGEST_SPAN_SECONDS:
            return {}
        span = (resumed + ended - began - first_at) / 2
        return {name: (second[name] - first[name]) % _PCIE_WRAP / span for name in first if name in second}

    def _pcie_by_library(self) -> dict[str, float]:
        """It waits twice as long. Drivers before 555 have nothing else."""
        found = {n: optional(api.nvmlDeviceGetPcieThroughput, self._handle, way) for n, way in _PCIE_DIRECTIONS.items()}
        return {name: kibibytes * 1024 for name, kibibytes in found.items() if kibibytes is not None}

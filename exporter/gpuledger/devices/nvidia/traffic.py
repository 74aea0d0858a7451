"""PCIe and NVLink traffic from the driver's counters, since nvmlDeviceGetPcieThroughput blocks for 20 ms."""

import time
from typing import Any

from gpuledger.devices.nvidia.fields import read_fields
from gpuledger.devices.nvidia.nvml import api
from gpuledger.devices.range_check import RangeCheck

_ALL_LINKS = 0xFFFFFFFF
_MAX_BYTES_PER_SECOND = 1e14
_FIELDS: dict[tuple[str, int], int | tuple[int, int]] = {
    ("pcie_transmit", 1): api.NVML_FI_DEV_PCIE_COUNT_TX_BYTES,
    ("pcie_receive", 1): api.NVML_FI_DEV_PCIE_COUNT_RX_BYTES,
    ("nvlink_transmit", 1024): (api.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX, _ALL_LINKS),
    ("nvlink_receive", 1024): (api.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, _ALL_LINKS),
    ("nvlink_transmit", 1): (api.NVML_FI_DEV_NVLINK_COUNT_XMIT_BYTES, _ALL_LINKS),
    ("nvlink_receive", 1): (api.NVML_FI_DEV_NVLINK_COUNT_RCV_BYTES, _ALL_LINKS),
}
"""By name and the bytes in a unit."""


class Traffic:
    def __init__(self, handle: Any, sieve: RangeCheck) -> None:
        self._handle = handle
        self._check = sieve
        self._read_at = 0.0
        self._counters: dict[tuple[str, int], float] = {}

    def read(self) -> dict[str, float]:
        """Bytes a second since the last call. A counter that has wrapped or restarted gives none."""
        now, before = time.monotonic(), self._counters
        elapsed, self._read_at = now - self._read_at, now
        self._counters = read_fields(self._handle, _FIELDS, self._check)
        rates = {}
        for (name, unit), count in self._counters.items():
            if count >= before.get((name, unit), count + 1):
                rate = round((count - before[name, unit]) * unit / elapsed)
                if self._check.within("traffic", rate, _MAX_BYTES_PER_SECOND) is not None:
                    rates[name] = float(rate)
        return rates

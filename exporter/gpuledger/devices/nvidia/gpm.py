"""How hard a device works, from the performance monitor of Hopper and later cards."""

import time
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from gpuledger.devices.nvidia.nvml import DriverError, api, optional
from gpuledger.devices.range_check import RangeCheck

_SHORTEST_SPAN_SECONDS = 0.11
_RATIOS = {
    "any": api.NVML_GPM_METRIC_GRAPHICS_UTIL,
    "sm": api.NVML_GPM_METRIC_SM_UTIL,
    "tensor": api.NVML_GPM_METRIC_ANY_TENSOR_UTIL,
    "dram": api.NVML_GPM_METRIC_DRAM_BW_UTIL,
}
_MEBIBYTES_PER_SECOND = {
    "pcie_transmit": api.NVML_GPM_METRIC_PCIE_TX_PER_SEC,
    "pcie_receive": api.NVML_GPM_METRIC_PCIE_RX_PER_SEC,
    "nvlink_transmit": api.NVML_GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC,
    "nvlink_receive": api.NVML_GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC,
}
_FIRST_ENGINES = {
    **{api.NVML_GPM_METRIC_NVDEC_0_UTIL + unit: "decoder" for unit in range(8)},
    **{api.NVML_GPM_METRIC_NVJPG_0_UTIL + unit: "jpeg" for unit in range(8)},
    api.NVML_GPM_METRIC_NVOFA_0_UTIL: "optical_flow",
}
_ALL_ENGINES = {
    **_FIRST_ENGINES,
    api.NVML_GPM_METRIC_NVOFA_1_UTIL: "optical_flow",
    **{api.NVML_GPM_METRIC_NVENC_0_UTIL + unit: "encoder" for unit in range(4)},
}


def _request(metrics: Collection[int]) -> tuple[Any, list[Any]]:
    request = api.c_nvmlGpmMetricsGet_t(version=api.NVML_GPM_METRICS_GET_VERSION, numMetrics=len(metrics))
    rows = request.metrics[: len(metrics)]
    for row, metric in zip(rows, metrics, strict=True):
        row.metricId = metric
    return request, rows


def is_supported(card: Any) -> bool:
    support = optional(api.nvmlGpmQueryDeviceSupport, card)
    return bool(support and support.isSupportedDevice)


class Monitor:
    """Of a card or, given its id, of one MIG instance."""

    def __init__(self, card: Any, sieve: RangeCheck, instance: int | None = None) -> None:
        self._samples = [optional(api.nvmlGpmSampleAlloc) for _ in range(2)]
        self._check = sieve
        self._take = api.nvmlGpmSampleGet if instance is None else api.nvmlGpmMigSampleGet
        self._source = (card,) if instance is None else (card, instance)
        self._sampled: float | None = None
        self._last: dict[str, float] = {}
        metrics = _RATIOS | _MEBIBYTES_PER_SECOND if instance is None else _RATIOS
        self._request, rows = _request(metrics.values())
        self._rows = dict(zip(metrics, rows, strict=True))
        self._engines = _ALL_ENGINES
        self._engine_request: tuple[Any, list[Any]] | None = None

    def read(self) -> dict[str, float]:
        """Means since the last call: ratios, and bytes a second."""
        now, previous = time.monotonic(), self._sampled
        if previous is not None and now - previous < _SHORTEST_SPAN_SECONDS:
            return self._last
        self._samples.reverse()
        taken = all(self._samples) and optional(self._take, *self._source, self._samples[1])
        self._sampled, self._last = now if taken else None, {}
        self._request.sample1, self._request.sample2 = self._samples
        if taken and previous is not None and optional(api.nvmlGpmMetricsGet, self._request):
            for name, row in self._rows.items():
                highest, unit = (100, 0.01) if name in _RATIOS else (1e8, 1 << 20)
                if row.nvmlReturn == api.NVML_SUCCESS and self._check.within("gpm", row.value, highest) is not None:
                    self._last[name] = round(row.value * unit, 4)
        return self._last

    def engines(self) -> dict[str, float]:
        """The busiest unit of each engine that runs no kernels, over the span that `read` last gave."""
        if not self._last:
            return {}
        request, rows = self._engine_request = self._engine_request or _request(self._engines)
        request.sample1, request.sample2 = self._samples
        if not optional(api.nvmlGpmMetricsGet, request):
            # An older driver may refuse the whole request for a metric that it does not know.
            was_all = self._engines is _ALL_ENGINES
            self._engines, self._engine_request = _FIRST_ENGINES if was_all else _ALL_ENGINES, None
            return self.engines() if was_all else {}
        found: dict[str, float] = {}
        for name, row in zip(self._engines.values(), rows, strict=True):
            if row.nvmlReturn == api.NVML_SUCCESS and (ratio := self._check.percent("gpm", row.value)) is not None:
                found[name] = max(found.get(name, 0), round(ratio, 4))
        return found

    def __del__(self) -> None:
        for sample in filter(None, self._samples):
            with suppress(DriverError):
                api.nvmlGpmSampleFree(sample)

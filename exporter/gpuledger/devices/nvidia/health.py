"""A card's memory errors, throttling and link. All of it changes slowly."""

import re
import time
from typing import Any, NamedTuple

from gpuledger.devices.nvidia.fields import read_fields
from gpuledger.devices.nvidia.nvml import api, optional
from gpuledger.devices.nvidia.sensors import Answers, scaled
from gpuledger.devices.range_check import RangeCheck
from gpuledger.devices.sensors import Sensor, SensorKey

_MAX_ERRORS = (1 << 32) - 2
_MAX_THROTTLED_SECONDS = 20 * 365 * 86400
_ECC_KINDS = {"corrected": api.NVML_MEMORY_ERROR_TYPE_CORRECTED, "uncorrected": api.NVML_MEMORY_ERROR_TYPE_UNCORRECTED}
_THROTTLE_BITS = {"power_cap": 0x4, "sw_thermal": 0x20, "hw_thermal": 0x40, "power_brake": 0x80}
_FIELDS = {
    "power_cap": api.NVML_FI_DEV_PERF_POLICY_POWER,
    "replays": api.NVML_FI_DEV_PCIE_REPLAY_COUNTER,
    "recovery": api.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION,
    "memory_celsius": api.NVML_FI_DEV_MEMORY_TEMP,
    "retired_corrected": api.NVML_FI_DEV_RETIRED_SBE,
    "retired_uncorrected": api.NVML_FI_DEV_RETIRED_DBE,
    "retirement_pending": api.NVML_FI_DEV_RETIRED_PENDING,
}
_SLOWDOWN_FIELDS = {
    (580, 82): {"sw_thermal": 269, "hw_thermal": 270, "power_brake": 271},
    (575,): {"sw_thermal": 251, "hw_thermal": 252, "power_brake": 253},
}
"""By the first driver that numbers them so. In other drivers the same numbers mean something else."""
_SIGNS_OF_A_FAULT: tuple[SensorKey, ...] = (
    (Sensor.RECOVERY_ACTION,),
    (Sensor.REMAP_FAILED,),
    (Sensor.RECENT_ECC_ERRORS, "uncorrected"),
)


class HealthReport(NamedTuple):
    gauges: Answers
    counters: Answers
    faulty: bool


class Health:
    def __init__(self, handle: Any, sieve: RangeCheck) -> None:
        self._handle = handle
        self._check = sieve
        version = tuple(map(int, re.findall(r"[0-9]+", optional(api.nvmlSystemGetDriverVersion) or "")))
        self._fields = _FIELDS | next((fields for first, fields in _SLOWDOWN_FIELDS.items() if version >= first), {})
        self._sampled = time.monotonic()
        self._throttled_seconds: dict[str, float] = {}

    def throttling(self) -> Answers:
        """Also keeps time, for drivers that do not."""
        now = time.monotonic()
        elapsed, self._sampled = now - self._sampled, now
        mask = optional(api.nvmlDeviceGetCurrentClocksEventReasons, self._handle)
        if mask is None:
            mask = optional(api.nvmlDeviceGetCurrentClocksThrottleReasons, self._handle)
        if self._check.within("throttle_reasons", mask, 0xFFFF) is None:
            return {}
        active = {reason: int(bool(mask & bit)) for reason, bit in _THROTTLE_BITS.items()}
        for reason, is_active in active.items():
            self._throttled_seconds[reason] = self._throttled_seconds.get(reason, 0) + elapsed * is_active
        return {(Sensor.THROTTLED, reason): is_active for reason, is_active in active.items()}

    def check(self) -> HealthReport:
        handle, within = self._handle, self._check.within
        fields = read_fields(handle, self._fields, self._check)
        *remapped, pending, failed = optional(api.nvmlDeviceGetRemappedRows, handle) or (None,) * 4
        gauges: Answers = {
            (Sensor.RECOVERY_ACTION,): within("recovery_action", fields.get("recovery"), 31),
            (Sensor.MEMORY_TEMPERATURE,): within("temperature", fields.get("memory_celsius") or None, 200),
            (Sensor.REMAP_PENDING,): within("remapping", pending, 1),
            (Sensor.REMAP_FAILED,): within("remapping", failed, 1),
            (Sensor.RETIREMENT_PENDING,): within("remapping", fields.get("retirement_pending"), 1),
            (Sensor.PCIE_WIDTH,): within("link", optional(api.nvmlDeviceGetCurrPcieLinkWidth, handle), 32),
            (Sensor.PCIE_MAX_WIDTH,): within("link", optional(api.nvmlDeviceGetMaxPcieLinkWidth, handle), 32),
        }
        counters: Answers = {(Sensor.PCIE_REPLAYS,): within("link", fields.get("replays"), _MAX_ERRORS)}
        for (kind, code), rows in zip(_ECC_KINDS.items(), remapped, strict=True):
            recent, lifetime = (
                within("ecc", optional(api.nvmlDeviceGetTotalEccErrors, handle, code, scope), _MAX_ERRORS)
                for scope in (api.NVML_VOLATILE_ECC, api.NVML_AGGREGATE_ECC)
            )
            gauges[Sensor.RECENT_ECC_ERRORS, kind] = recent
            counters[Sensor.ECC_ERRORS, kind] = lifetime
            gauges[Sensor.REMAPPED_ROWS, kind] = within("remapping", rows, _MAX_ERRORS)
            gauges[Sensor.RETIRED_PAGES, kind] = within("remapping", fields.get(f"retired_{kind}"), _MAX_ERRORS)
        for reason in _THROTTLE_BITS:
            seconds = scaled(fields[reason], 1e-9) if reason in fields else self._throttled_seconds.get(reason)
            counters[Sensor.THROTTLED_TIME, reason] = within("throttling", seconds, _MAX_THROTTLED_SECONDS)
        return HealthReport(gauges, counters, any(map(gauges.get, _SIGNS_OF_A_FAULT)))

"""Readings that only Ganglia, other exporters' names and `gpuledger run` need. Otherwise they are not taken."""

from typing import Any

from gpuledger.common.text import label
from gpuledger.devices.nvidia.nvml import api, optional
from gpuledger.devices.nvidia.sensors import CLOCKS, watts
from gpuledger.devices.range_check import MAX_BYTES, RangeCheck

_THRESHOLDS = {
    "shutdown_celsius": api.NVML_TEMPERATURE_THRESHOLD_SHUTDOWN,
    "slowdown_celsius": api.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN,
}


def read_extras(handle: Any, sieve: RangeCheck) -> dict[str, float | str]:
    bar1, pci = optional(api.nvmlDeviceGetBAR1MemoryInfo, handle), optional(api.nvmlDeviceGetPciInfo, handle)
    ecc_mode = optional(api.nvmlDeviceGetEccMode, handle)
    found: dict[str, float | str | None] = {
        "serial": label(optional(api.nvmlDeviceGetSerial, handle) or "") or None,
        "pci_id": pci and str(pci.pciDeviceId),
        "ecc_mode": ecc_mode and ("ON" if ecc_mode[1] else "OFF"),
        "bar1_used_bytes": sieve.within("memory", bar1 and bar1.bar1Used, MAX_BYTES),
        "bar1_total_bytes": sieve.within("memory", bar1 and bar1.bar1Total, MAX_BYTES),
        "cores": sieve.within("cores", optional(api.nvmlDeviceGetNumGpuCores, handle), 10**7),
        "managed_limit_watts": watts(api.nvmlDeviceGetPowerManagementLimit, handle, sieve),
    }
    for name, call in (
        ("encoder", api.nvmlDeviceGetEncoderUtilization),
        ("decoder", api.nvmlDeviceGetDecoderUtilization),
    ):
        answer = optional(call, handle)
        found[f"{name}_percent"] = sieve.within("utilization", answer and answer[0], 100)
    for name, code in _THRESHOLDS.items():
        found[name] = sieve.within("temperature", optional(api.nvmlDeviceGetTemperatureThreshold, handle, code), 200)
    for name, code in CLOCKS.items():
        megahertz = optional(api.nvmlDeviceGetMaxClockInfo, handle, code)
        found[f"max_{name}_megahertz"] = sieve.within("clock", megahertz, 100_000)
    return {name: value for name, value in found.items() if value is not None}

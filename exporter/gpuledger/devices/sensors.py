"""A card's plain gauges, in base units."""

from typing import Any

from gpuledger.devices.nvml import api, optional
from gpuledger.devices.plausible import MAX_BYTES, MAX_WATTS, Sieve

Gauges = dict[tuple[str, ...], float | None]

CLOCKS = {"graphics": api.NVML_CLOCK_GRAPHICS, "sm": api.NVML_CLOCK_SM, "memory": api.NVML_CLOCK_MEM}


def scaled(value: float | None, factor: float) -> float | None:
    return None if value is None else value * factor


def memory(handle: Any, sieve: Sieve) -> tuple[int | None, int | None, int | None]:
    """Used, total and reserved bytes. Before driver 510 the reserve counts as used."""
    info = optional(api.nvmlDeviceGetMemoryInfo, handle, api.nvmlMemory_v2)
    reserved = info and info.reserved
    info = info or optional(api.nvmlDeviceGetMemoryInfo, handle)
    if info is None:
        return None, None, None
    total = sieve.within("memory", info.total, MAX_BYTES, lowest=1)
    most = total or MAX_BYTES
    return sieve.within("memory", info.used, most), total, sieve.within("memory", reserved, most)


def watts(call: Any, handle: Any, sieve: Sieve) -> float | None:
    milliwatts = sieve.within("power", optional(call, handle), MAX_WATTS * 1000)
    return None if milliwatts is None else milliwatts / 1000


def ambient(handle: Any, sieve: Sieve) -> Gauges:
    """What the books do not depend on, and so can be read every few seconds."""
    celsius = optional(api.nvmlDeviceGetTemperature, handle, api.NVML_TEMPERATURE_GPU)
    if celsius is None:
        celsius = optional(api.nvmlDeviceGetTemperatureV, handle, api.NVML_TEMPERATURE_GPU)
    rates = optional(api.nvmlDeviceGetUtilizationRates, handle)
    # A fan may be driven past its rated speed.
    fan = sieve.within("fan", optional(api.nvmlDeviceGetFanSpeed, handle), 200)
    gauges: Gauges = {
        ("gpu_temperature_celsius",): sieve.within("temperature", celsius, 200, lowest=-50),
        ("gpu_memory_bandwidth_utilization_ratio",): sieve.percent("utilization", rates and rates.memory),
        ("gpu_power_limit_watts",): watts(api.nvmlDeviceGetEnforcedPowerLimit, handle, sieve),
        ("gpu_fan_speed_ratio",): None if fan is None else fan / 100,
    }
    for name, clock in CLOCKS.items():
        megahertz = sieve.within("clock", optional(api.nvmlDeviceGetClockInfo, handle, clock), 100_000)
        gauges["gpu_clock_hertz", name] = scaled(megahertz, 1_000_000)
    return gauges

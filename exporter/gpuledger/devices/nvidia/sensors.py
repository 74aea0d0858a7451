"""A card's plain sensors, in base units."""

from typing import Any

from gpuledger.devices.nvidia.nvml import api, optional
from gpuledger.devices.range_check import MAX_BYTES, MAX_WATTS, RangeCheck
from gpuledger.devices.sensors import Sensor, SensorKey

Answers = dict[SensorKey, float | None]
"""None where the card gave no value."""

CLOCKS = {"graphics": api.NVML_CLOCK_GRAPHICS, "sm": api.NVML_CLOCK_SM, "memory": api.NVML_CLOCK_MEM}


def scaled(value: float | None, factor: float) -> float | None:
    return None if value is None else value * factor


def memory(handle: Any, sieve: RangeCheck) -> tuple[int | None, int | None, int | None]:
    """Used, total and reserved bytes. Before driver 510 the reserve counts as used."""
    info = optional(api.nvmlDeviceGetMemoryInfo, handle, api.nvmlMemory_v2)
    reserved = info and info.reserved
    info = info or optional(api.nvmlDeviceGetMemoryInfo, handle)
    if info is None:
        return None, None, None
    total = sieve.within("memory", info.total, MAX_BYTES, lowest=1)
    most = total or MAX_BYTES
    return sieve.within("memory", info.used, most), total, sieve.within("memory", reserved, most)


def watts(call: Any, handle: Any, sieve: RangeCheck) -> float | None:
    milliwatts = sieve.within("power", optional(call, handle), MAX_WATTS * 1000)
    return None if milliwatts is None else milliwatts / 1000


def ambient(handle: Any, sieve: RangeCheck) -> Answers:
    """What the books do not depend on, and so can be read every few seconds."""
    celsius = optional(api.nvmlDeviceGetTemperature, handle, api.NVML_TEMPERATURE_GPU)
    if celsius is None:
        celsius = optional(api.nvmlDeviceGetTemperatureV, handle, api.NVML_TEMPERATURE_GPU)
    rates = optional(api.nvmlDeviceGetUtilizationRates, handle)
    # A fan may be driven past its rated speed.
    fan = sieve.within("fan", optional(api.nvmlDeviceGetFanSpeed, handle), 200)
    values: Answers = {
        (Sensor.TEMPERATURE,): sieve.within("temperature", celsius, 200, lowest=-50),
        (Sensor.MEMORY_ACTIVITY,): sieve.percent("utilization", rates and rates.memory),
        (Sensor.POWER_LIMIT,): watts(api.nvmlDeviceGetEnforcedPowerLimit, handle, sieve),
        (Sensor.FAN_SPEED,): None if fan is None else fan / 100,
    }
    for name, clock in CLOCKS.items():
        megahertz = sieve.within("clock", optional(api.nvmlDeviceGetClockInfo, handle, clock), 100_000)
        values[Sensor.CLOCK, name] = scaled(megahertz, 1_000_000)
    return values

"""Graphs of what the cards read."""

from typing import Any, NamedTuple

from dashboards.generator.job_states import DEVICE
from dashboards.generator.panels import Frame, graph
from dashboards.generator.queries import rewritten
from dashboards.generator.styles import NO_DATA

NEEDS_HOPPER = f"{NO_DATA} (only NVIDIA cards from Hopper on report this)"


class Sensor(NamedTuple):
    title: str
    about: str
    metrics: tuple[str, ...]
    """The card's, and that of a MIG instance if there is one."""
    unit: str
    absent: str = NO_DATA
    matchers: str = ""


def _of_instances_too(title: str, about: str, name: str, unit: str = "percentunit", absent: str = NO_DATA) -> Sensor:
    return Sensor(title, about, (f"gpu_{name}", f"mig_{name}"), unit, absent)


SM = _of_instances_too("SM activity", "Share of the multiprocessors at work.", "sm_active_ratio", absent=NEEDS_HOPPER)
TENSOR = _of_instances_too("Tensor cores", "Share of time at work.", "tensor_active_ratio", absent=NEEDS_HOPPER)
BANDWIDTH = _of_instances_too("Memory bandwidth", "Share in use.", "dram_active_ratio", absent=NEEDS_HOPPER)
NVLINK = Sensor("NVLink traffic", "The whole card's, sent and received.", ("gpu_nvlink_bytes_per_second",), "binBps")
PCIE = Sensor("PCIe traffic", "The whole card's, to and from the host.", ("gpu_pcie_bytes_per_second",), "binBps")
ALL = (
    _of_instances_too("Utilization", "Share of time in a kernel.", "utilization_ratio"),
    SM,
    TENSOR,
    _of_instances_too("Memory", "In use.", "memory_used_bytes", "bytes"),
    Sensor(
        "Memory activity",
        "Share of time reading or writing.",
        ("gpu_memory_bandwidth_utilization_ratio",),
        "percentunit",
    ),
    BANDWIDTH,
    NVLINK,
    PCIE,
    Sensor("Power", "Of each card.", ("gpu_power_watts",), "watt"),
    Sensor("Temperature", "Of each chip.", ("gpu_temperature_celsius",), "celsius"),
    Sensor("Memory temperature", "Of each card's memory.", ("gpu_memory_temperature_celsius",), "celsius"),
    Sensor("Clock", "Of the multiprocessors.", ("gpu_clock_hertz",), "rothz", matchers=', clock="sm"'),
    Sensor("Fan", "Share of its rated speed.", ("gpu_fan_speed_ratio",), "percentunit"),
    Sensor(
        "Memory of unseen processes", "They cannot be found under /proc.", ("gpu_memory_unattributed_bytes",), "bytes"
    ),
)


def named(query: str) -> str:
    """Makes the label `gpu` read "0", "0 MIG 3" for an instance, or "0/p3" for a partition."""
    joined = f'label_join({query}, "gpu", " MIG ", "gpu", "mig")'
    return rewritten(rewritten(joined, "gpu", "(.*) MIG ", "$1"), "gpu", "(.*) MIG (p.*)", "$1/$2")


def sensor_graph(sensor: Sensor, cards: str, legend: str, jobs: str = "") -> Any:
    """With `jobs`, only while those hold the device."""
    series = [f"gpuledger_{name}{{{cards}{sensor.matchers}}}" for name in sensor.metrics]
    query = " or ".join(f"avg_over_time({one}[$__rate_interval]) or {one}" for one in series)
    if jobs:
        device = "instance, uuid, mig" if len(series) > 1 else "instance, uuid"
        query = f"({query}) and on ({device}) gpuledger_job_gpu_info{{{jobs}}}"
    lines = {legend: named(f"sum by ({DEVICE}) ({query})")}
    return graph(Frame(sensor.title, sensor.about, 8, 7), lines, sensor.unit).no_value(sensor.absent)

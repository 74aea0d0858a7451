"""The classic NVIDIA module's metrics, and the books' own."""

from collections.abc import Iterator

from gpuledger.ledger.accounts import GpuAccount, States
from gpuledger.outputs.card_values import MIB, card_values, key
from gpuledger.outputs.ganglia.packets import Metric
from gpuledger.outputs.snapshot import Snapshot

_CHANGING = {
    "util": ("gpu_utilization_ratio", 100, "%", "utilization"),
    "mem_util": ("gpu_memory_bandwidth_utilization_ratio", 100, "%", "memory activity"),
    "fan": ("gpu_fan_speed_ratio", 100, "%", "fan speed"),
    "encoder_util": ("encoder_percent", 1, "%", "encoder utilization"),
    "decoder_util": ("decoder_percent", 1, "%", "decoder utilization"),
    "temp": ("gpu_temperature_celsius", 1, "C", "temperature"),
    "fb_memory": ("gpu_memory_taken_bytes", 1 / MIB, "MB", "memory used"),
    "bar1_memory": ("bar1_used_bytes", 1e-6, "MB", "BAR1 memory used"),
    "graphics_clock_report": ("gpu_clock_hertz graphics", 1e-6, "MHz", "graphics clock"),
    "sm_clock_report": ("gpu_clock_hertz sm", 1e-6, "MHz", "SM clock"),
    "mem_clock_report": ("gpu_clock_hertz memory", 1e-6, "MHz", "memory clock"),
    "power_usage_report": ("gpu_power_watts", 1, "watts", "power"),
    "power_violation_report": ("gpu_throttled power_cap", 100, "", "power-capped"),
    "ecc_sb_error": ("gpu_ecc_errors_total corrected", 1, "No Of Errors", "corrected memory errors"),
    "ecc_db_error": ("gpu_ecc_errors_total uncorrected", 1, "No Of Errors", "uncorrected memory errors"),
}
"""By suffix: the figure, its factor, the units and the title."""
_CONSTANT = {
    "shutdown_temp": ("shutdown_celsius", 1, "C", "shutdown temperature"),
    "slowdown_temp": ("slowdown_celsius", 1, "C", "slowdown temperature"),
    "mem_total": ("gpu_memory_total_bytes", 1 / MIB, "MB", "memory"),
    "bar1_max_memory": ("bar1_total_bytes", 1e-6, "MB", "BAR1 memory"),
    "max_graphics_clock": ("max_graphics_megahertz", 1, "MHz", "highest graphics clock"),
    "max_sm_clock": ("max_sm_megahertz", 1, "MHz", "highest SM clock"),
    "max_mem_clock": ("max_memory_megahertz", 1, "MHz", "highest memory clock"),
    "power_man_limit": ("managed_limit_watts", 1, "Watts", "power limit"),
}


def metrics(snapshot: Snapshot) -> Iterator[Metric]:
    gpus = snapshot.gpus()
    if not gpus:
        return
    shares = [_lately(snapshot, gpu) for gpu in gpus]
    yield Metric("gpu_num", len(gpus), "uint32", "GPUs", False, "GPUs installed")
    in_use = sum(bool(share["busy"] + share["stray"]) for share in shares)
    yield Metric("gpu_use_num", in_use, "uint32", "GPUs", True, "GPUs that run a kernel")
    yield Metric("gpu_driver", gpus[0].card.driver, "string", "", False, "GPU driver")
    totals = {state: sum(share[state] for share in shares) for state in States._fields}
    totals["allocated"] = totals["busy"] + totals["idle"] + totals["unmeasured"]
    for state, count in totals.items():
        yield Metric(f"gpu_{state}", count, "float", "GPUs", True, f"GPUs {state}")
    if watts := [reading.power_watts for reading in snapshot.readings.values() if reading.power_watts is not None]:
        yield Metric("gpu_power", sum(watts), "float", "watts", True, "Power of all GPUs")
    for gpu in gpus:
        for metric in _of_card(snapshot, gpu):
            index = gpu.card.gpu
            yield metric._replace(name=f"gpu{index}_{metric.name}", title=f"GPU{index} {metric.title}")


def _lately(snapshot: Snapshot, gpu: GpuAccount) -> dict[str, float]:
    """Each state's share of the last ten seconds or so."""
    earlier = snapshot.recent.get(gpu.card.uuid, ())[-3:] or (gpu.states,)
    growth = gpu.states.since(earlier[0])
    if snapshot.is_stale or not any(growth):
        growth = States(unknown=1)
    return {state: part / sum(growth) for state, part in growth._asdict().items()}


def _of_card(snapshot: Snapshot, gpu: GpuAccount) -> Iterator[Metric]:
    card, reading = gpu.card, snapshot.readings.get(gpu.card.uuid)
    held = [key for (uuid, _), holders in snapshot.holders().items() if uuid == card.uuid for key in holders]
    jobs = [snapshot.accounts.jobs[key].job for key in dict.fromkeys(held)]
    for name, values in (("job", [job.id for job in jobs]), ("user", [job.user for job in jobs])):
        yield Metric(name, ",".join(dict.fromkeys(values)) or "none", "string", "", True, name)
    extras = reading.extras if reading else {}
    for name, text in ({"type": card.model, "uuid": card.uuid} | extras).items():
        if isinstance(text, str):
            yield Metric(name, text, "string", "", False, name)
    found = card_values(snapshot, reading) if reading else {}
    for name, (source, factor, units, title) in (_CHANGING | _CONSTANT).items():
        if found.get(key(source), -1) >= 0:
            yield Metric(name, found[key(source)] * factor, "uint32", units, name in _CHANGING, title)

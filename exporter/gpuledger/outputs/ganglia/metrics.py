"""The classic NVIDIA module's metrics, and the books' own."""

from collections.abc import Callable, Iterator

from gpuledger.jobs.records import Job
from gpuledger.ledger.accounts import States
from gpuledger.outputs import status_model
from gpuledger.outputs.card_values import MIB, card_values, key
from gpuledger.outputs.ganglia.packets import Metric
from gpuledger.outputs.snapshot import Snapshot
from gpuledger.outputs.status_model import CardView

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
    cards = status_model.cards(snapshot)
    if not cards:
        return
    # A missing card's index may be another's by now, and so would its metrics' names.
    installed = [view for view in cards if not view.is_missing]
    yield Metric("gpu_num", len(installed), "uint32", "GPUs", False, "GPUs installed")
    if readings := list(snapshot.readings.values()):
        yield Metric("gpu_use_num", sum(map(_is_in_use, cards)), "uint32", "GPUs", True, "GPUs in use")
        yield Metric("gpu_driver", readings[0].card.driver, "string", "", False, "GPU driver")
    shares = [_lately(view, snapshot.is_stale) for view in cards]
    totals = {state: sum(share[state] for share in shares) for state in States._fields}
    totals["allocated"] = totals["busy"] + totals["idle"] + totals["unmeasured"]
    for state, count in totals.items():
        yield Metric(f"gpu_{state}", count, "float", "GPUs", True, f"GPUs {state}")
    if watts := [reading.power_watts for reading in readings if reading.power_watts is not None]:
        yield Metric("gpu_power", sum(watts), "float", "watts", True, "Power of all GPUs")
    for view in installed:
        for metric in _of_card(snapshot, view):
            index = view.card.gpu
            yield metric._replace(name=f"gpu{index}_{metric.name}", title=f"GPU{index} {metric.title}")


def _lately(view: CardView, is_stale: bool = False) -> dict[str, float]:
    """Each state's share of the last ten seconds or so."""
    totals = view.history[-4:] or (States(),)
    growth = totals[-1].since(totals[0])
    if is_stale or not any(growth):
        growth = States(unknown=1)
    return {state: part / sum(growth) for state, part in growth._asdict().items()}


def _is_in_use(view: CardView) -> bool:
    """It has worked lately or, where work cannot be measured, it has a process."""
    if view.reading is None:
        return False
    share = _lately(view)
    return bool(share["busy"] + share["stray"]) or any(
        status_model.work(activity) or (activity.busy is None and any(p.compute for p in activity.processes or ()))
        for activity in view.reading.activity.values()
    )


def _holders(view: CardView, name: Callable[[Job], str]) -> str:
    names = [name(holder.job) for device in view.devices if not device.doubt for holder in device.holders]
    names += ("unknown" for device in view.devices if device.doubt)
    return ",".join(dict.fromkeys(names)) or "none"


def _of_card(snapshot: Snapshot, view: CardView) -> Iterator[Metric]:
    card, reading = view.card, view.reading
    yield Metric("job", _holders(view, status_model.job_number), "string", "", True, "job")
    yield Metric("user", _holders(view, lambda job: job.user), "string", "", True, "user")
    if not card.uuid:
        return
    extras = reading.extras if reading else {}
    for name, text in ({"type": card.model, "uuid": card.uuid} | extras).items():
        if isinstance(text, str):
            yield Metric(name, text, "string", "", False, name)
    found = card_values(snapshot, reading) if reading else {}
    for name, (source, factor, units, title) in (_CHANGING | _CONSTANT).items():
        if found.get(key(source), -1) >= 0:
            yield Metric(name, found[key(source)] * factor, "uint32", units, name in _CHANGING, title)

"""How a report's rows are laid out, in the terminal and on the page alike."""

from collections.abc import Callable, Iterable, Mapping
from statistics import median
from typing import Any

from gpuledger.common.text import listed
from gpuledger.common.units import Column, percent, share_at_least

HEADINGS = {
    "user": "User",
    "account": "Account",
    "partition": "Partition",
    "app": "Application",
    "model": "GPU model",
    "cluster": "Cluster",
    "month": "Month",
    "job": "Job",
}


def amounts_like(values: Iterable[float | None]) -> Callable[[float], str]:
    """One way to write them all: whole numbers where they reach the thousands and most are large."""
    sizes = [value for value in values if value] or [0]
    return _whole if max(sizes) >= 1000 and median(sizes) >= 100 else "{:,.2f}".format


def _whole(value: float) -> str:
    return "<1" if 0 < value <= 0.5 else f"{value:,.0f}"


def has_stuck_time(document: Mapping[str, Any]) -> bool:
    """In either period. A report without any does not speak of it, since older nodes book none."""
    return any(document["total"].get(key) for key in ("stuck_hours", "previous_stuck_hours"))


def waste_name(document: Mapping[str, Any]) -> str:
    """It also begins the names of the figures."""
    return "wasted" if has_stuck_time(document) else "dormant"


def columns(document: Mapping[str, Any]) -> list[Column]:
    by, currency, rows = document["by"], document["currency"], (*document["rows"], document["total"])

    def like(key: str) -> Callable[[float], str]:
        return amounts_like(row.get(key) for row in rows)

    waste = waste_name(document)
    hours, daily, money = like("allocated_hours"), like(f"{waste}_hours_per_day"), like("cost")
    has_unmeasured, is_compared = document["total"]["unmeasured_hours"], "previous_efficiency" in rows[0]
    possible = [
        *(Column(key, HEADINGS[key]) for key in (["job", "user", "app"] if by == "job" else by.split(","))),
        *([] if by == "job" else [Column("jobs", "Jobs", "{:,}".format)]),
        Column("gpus", "GPUs used", str),
        *(Column(f"{state}_hours", state.capitalize(), hours) for state in ("allocated", "busy", "idle")),
        *([Column("unmeasured_hours", "Unmeasured", hours)] if has_unmeasured else []),
        Column("dormant_hours", "Dormant", hours),
        *([Column("stuck_hours", "Stuck", hours)] if has_stuck_time(document) else []),
        Column("efficiency", "Efficiency", percent),
        Column("previous_efficiency", "Before", percent),
        *([Column(f"{waste}_hours_per_day", f"{waste.capitalize()} a day", daily)] if is_compared else []),
        Column(f"previous_{waste}_hours_per_day", "Before", daily),
        Column("energy_kwh", "kWh", like("energy_kwh")),
        Column("cost", f"Cost, {currency}", money),
        Column("idle_cost", f"Idle, {currency}", money),
        Column("energy_cost", f"Energy, {currency}", like("energy_cost")),
        Column("co2_kg", "kg CO2", like("co2_kg")),
    ]
    return [column for column in possible if column.key in (*rows[0], "gpus")]


def rows_and_total(document: Mapping[str, Any]) -> list[dict[str, Any]]:
    keys = document["by"].split(",")
    rows = [row | {key: row[key] or "(none)" for key in keys} for row in document["rows"]]
    total = dict.fromkeys(("user", "app", *keys), "") | document["total"] | {keys[0]: "Total"}
    return [row | {"gpus": f"{row['gpus_used']:,} of {row['gpus_allocated']:,}"} for row in (*rows, total)]


def capacity_sentence(capacity: Mapping[str, Any], subject: str = "") -> str:
    """`subject` names the GPUs, if they are not all that there are."""
    write = amounts_like([capacity["installed_hours"]])

    def parts(*states: str) -> str:
        shown = (state for state in states if capacity[f"{state}_hours"] or state not in ("unmeasured", "stray"))
        return listed([f"{write(capacity[f'{state}_hours'])} {state}" for state in shown])

    subject = subject or ("The one GPU" if capacity["gpus"] == 1 else f"All {capacity['gpus']:,} GPUs")
    allocated = f"{parts('allocated')} ({parts('busy', 'idle', 'unmeasured')})"
    rest = parts("stray", "free", "unknown")
    unrecorded = capacity.get("unrecorded_hours")
    return (
        f"{subject}, in GPU-hours: {parts('installed')}, of which {allocated}, {rest}. "
        + (f"Another {write(unrecorded)} have no record. " if unrecorded else "")
        + f"{share_at_least(capacity['observed_share'])} of the period was observed."
    )

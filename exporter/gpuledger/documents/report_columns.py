"""How a report's rows are laid out, in the terminal and on the page alike."""

from collections.abc import Mapping
from typing import Any

from gpuledger.common.units import Column, amount, percent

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


def columns(document: Mapping[str, Any]) -> list[Column]:
    by, currency, row = document["by"], document["currency"], document["rows"][0]
    keys = ["job", "user", "app"] if by == "job" else [by]
    possible = [
        *(Column(key, HEADINGS[key]) for key in keys),
        *([] if by == "job" else [Column("jobs", "Jobs", "{:,}".format)]),
        Column("gpus", "GPUs used", str),
        *(Column(f"{state}_hours", state.capitalize(), amount) for state in ("allocated", "busy", "idle", "dormant")),
        *([Column("unmeasured_hours", "Unmeasured", amount)] if document["total"]["unmeasured_hours"] else []),
        Column("efficiency", "Efficiency", percent),
        Column("previous_efficiency", "Before", percent),
        *([Column("dormant_hours_per_day", "Dormant a day", amount)] if "previous_efficiency" in row else []),
        Column("previous_dormant_hours_per_day", "Before", amount),
        Column("energy_kwh", "kWh", amount),
        Column("cost", f"Cost, {currency}", amount),
        Column("idle_cost", f"Idle, {currency}", amount),
        Column("energy_cost", f"Energy, {currency}", amount),
        Column("co2_kg", "kg CO2", amount),
    ]
    return [column for column in possible if column.key in (*row, "gpus")]


def rows_and_total(document: Mapping[str, Any]) -> list[dict[str, Any]]:
    by = document["by"]
    total = {"user": "", "app": ""} | document["total"] | {by: "Total"}
    return [
        row | {by: row[by] or "(none)", "gpus": f"{row['gpus_used']:,} of {row['gpus_allocated']:,}"}
        for row in (*document["rows"], total)
    ]


def capacity_sentence(capacity: Mapping[str, Any]) -> str:
    hours = ", ".join(f"{amount(capacity[f'{s}_hours'])} {s}" for s in ("installed", "allocated", "busy", "unknown"))
    observed = f"{capacity['observed_share']:.1%} of the period was observed"
    return f"All {capacity['gpus']} GPUs, in GPU-hours: {hours}. {observed}."

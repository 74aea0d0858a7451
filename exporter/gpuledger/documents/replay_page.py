"""A replay over a range of sizes, as a page with plots."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gpuledger.common import units
from gpuledger.documents import charts

Rows = Sequence[Mapping[str, Any]]


def _plot(rows: Rows, keys: Mapping[str, str], unit: float, label: Callable[[float], str]) -> dict[str, Any]:
    """`keys` is by colour."""
    first, width = rows[0]["gpus"], rows[-1]["gpus"] - rows[0]["gpus"] or 1
    places = [(row["gpus"] - first) / width for row in rows]
    lines = {
        colour: [(x, row[key] / unit) for x, row in zip(places, rows, strict=True) if row[key] is not None]
        for colour, key in keys.items()
    }
    labels = [(x, row["gpus"]) for x, row in zip(places, rows, strict=True)][:: 1 + len(rows) // 14]
    highest = max((y for points in lines.values() for _, y in points), default=0)
    return {"lines": lines, "labels": labels, "axis": charts.axis(highest or 1, label)}


def render(heading: str, columns: Sequence[units.Column], rows: Rows, notes: Sequence[str], source: str = "") -> str:
    unit, name = (3600, "h") if max(row["p90_wait_seconds"] or 0 for row in rows) > 7200 else (60, "min")
    waits = _plot(rows, {"free": "mean_wait_seconds", "idle": "p90_wait_seconds"}, unit, lambda y: f"{y:g} {name}")
    allocated = _plot(rows, {"busy": "utilization"}, 1, units.percent)
    values = {"heading": heading, "columns": columns, "rows": rows, "notes": [source, *notes]}
    return charts.render("replay.j2", title="Waits by number of GPUs", waits=waits, allocated=allocated, **values)

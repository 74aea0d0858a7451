"""A replay over a range of sizes, as a page with plots."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gpuledger.common import units
from gpuledger.documents import charts

Rows = Sequence[Mapping[str, Any]]
_MOST_LABELS = 9


def _plot(rows: Rows, keys: Mapping[str, str], unit: float, label: Callable[[float], str]) -> dict[str, Any]:
    """`keys` is by colour."""
    first, width = rows[0]["gpus"], rows[-1]["gpus"] - rows[0]["gpus"]
    places = [(row["gpus"] - first) / width if width else 0.5 for row in rows]
    lines = {
        colour: [(x, row[key] / unit) for x, row in zip(places, rows, strict=True) if row[key] is not None]
        for colour, key in keys.items()
    }
    labels = [(x, row["gpus"]) for x, row in zip(places, rows, strict=True)][:: math.ceil(len(rows) / _MOST_LABELS)]
    highest = max((y for points in lines.values() for _, y in points), default=0)
    return {"lines": lines, "labels": labels, "axis": charts.axis(highest or 1, label)}


def render(heading: str, columns: Sequence[units.Column], rows: Rows, notes: Sequence[str], source: str = "") -> str:
    return of_pools(heading, columns, [("", rows, [])], notes, source)


def of_pools(
    heading: str,
    columns: Sequence[units.Column],
    pools: Sequence[tuple[str, Rows, Sequence[str]]],
    notes: Sequence[str],
    source: str,
) -> str:
    """Each pool is a GPU model's name, its rows and its notes."""
    values = {"heading": heading, "columns": columns, "notes": notes, "source": source}
    return charts.render("replay.j2", title="Waits by number of GPUs", pools=[_pool(*pool) for pool in pools], **values)


def _pool(model: str, rows: Rows, notes: Sequence[str]) -> dict[str, Any]:
    unit, name = (3600, "hours") if max(row["p90_wait_seconds"] or 0 for row in rows) > 7200 else (60, "minutes")
    waits = _plot(rows, {"free": "mean_wait_seconds", "idle": "p90_wait_seconds"}, unit, "{:,.10g}".format)
    allocated = _plot(rows, {"busy": "utilization"}, 1, units.percent)
    return {"model": model, "rows": rows, "notes": notes, "unit": name, "waits": waits, "allocated": allocated}

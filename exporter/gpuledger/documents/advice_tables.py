"""The tables of `advise`, for the terminal and the portal alike."""

from collections.abc import Callable, Mapping
from typing import Any

from gpuledger.common import units
from gpuledger.common.units import Column

Row = dict[str, Any]
CHOICE_COLUMNS = [
    Column("choice", "Ask for"),
    Column("predicted_seconds", "Run time", units.duration),
    Column("range", "Range"),
    Column("gpu_hours_saved", "GPU-hours saved", units.amount),
    Column("free_now", "Free now", str),
    Column("sbatch", "sbatch"),
    Column("basis", "Because of"),
]
REQUEST_COLUMNS = [
    Column("name", "Also"),
    Column("had", "It had"),
    Column("ask_for", "Ask for"),
    Column("sbatch", "sbatch"),
    Column("basis", "Because"),
]
_RESOURCES: dict[str, tuple[str, Callable[[float], str]]] = {
    "cores": ("Cores on a node", "{:g}".format),
    "memory": ("Host memory on a node", units.size),
    "time": ("Time limit", units.duration),
}


def choices(subject: Mapping[str, Any]) -> list[Row]:
    ranges = (" to ".join(units.duration(row[f"{end}_seconds"]) for end in ("low", "high")) for row in subject["rows"])
    return [row | {"range": text} for row, text in zip(subject["rows"], ranges, strict=True)]


def requests(subject: Mapping[str, Any]) -> list[Row]:
    return list(map(_request, subject["requests"]))


def _request(row: Row) -> Row:
    name, written = _RESOURCES[row["resource"]]
    had = written(row["had"]) if row["had"] else "no limit" if row["resource"] == "memory" else "not known"
    return row | {"name": name, "had": had, "ask_for": written(row["ask_for"]) if row["sbatch"] else "the same"}

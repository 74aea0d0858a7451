"""A measured program's run in words, for the terminal and the page."""

import shlex
import signal
from collections.abc import Mapping, Sequence
from typing import Any

from gpuledger.common import units
from gpuledger.common.text import counted, printable
from gpuledger.common.units import Column
from gpuledger.documents.report_sentences import held_shares

_LONGEST_COMMAND = 100


def command(run: Mapping[str, Any]) -> str:
    text = printable(shlex.join(run["command"]))
    return text if len(text) <= _LONGEST_COMMAND else f"{text[: _LONGEST_COMMAND - 3]}..."


def length(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    return f"{seconds // 60:.0f} min {int(seconds % 60)} s" if seconds < 3600 else units.duration(seconds)


def hours(count: float) -> str:
    return length(count * 3600)


def ending(run: Mapping[str, Any]) -> str:
    elapsed = length(run["elapsed_seconds"])
    if number := run["signal"]:
        name = next((each.name for each in signal.Signals if each == number), f"signal {number}")
        return f"Ended by {name} after {elapsed}"
    return f"Failed with status {run['exit_status']} after {elapsed}" if run["exit_status"] else f"Ran for {elapsed}"


def overview(run: Mapping[str, Any]) -> str:
    if not run["rows"]:
        return f"{ending(run)}, with {length(run['cpu_seconds'])} of CPU time."
    shares = ", ".join(
        f"{share} {state}" for state, share in held_shares(run).items() if share != "0%" or state == "busy"
    )
    return f"{ending(run)}, with {counted(len(run['rows']), 'GPU')}: {shares}."


def energy(kilowatt_hours: float) -> str:
    return f"{units.amount(kilowatt_hours)} kWh" if kilowatt_hours >= 1 else f"{1000 * kilowatt_hours:.3g} Wh"


def figures(rows: Sequence[Mapping[str, Any]]) -> list[Column]:
    """The columns of a table of GPUs, to the second. Those that would be empty are left out."""
    columns = [
        *(Column(f"{state}_hours", state.capitalize(), hours) for state in ("busy", "idle", "unmeasured", "dormant")),
        Column("peak_memory_bytes", "Peak memory", units.size),
        Column("energy_kwh", "Energy", energy),
    ]
    return [column for column in columns if any(row[column.key] for row in rows)]

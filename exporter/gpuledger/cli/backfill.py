"""`gpuledger backfill`."""

import argparse
from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

from gpuledger.backfill.repair import USUAL_PERIOD
from gpuledger.cli import printing, sources
from gpuledger.common.units import Column, amount

_COLUMNS = (
    Column("since", "From"),
    Column("until", "Until"),
    Column("nodes", "Nodes"),
    Column("allocated_hours", "Allocated h", amount),
    Column("gpu_hours", "All GPUs' h", amount),
)
_ROLLUPS = {"1h": "hourly", "1d": "daily", "1m": "by account, partition and model"}
_MOST_NAMED = 3


def configure(parser: argparse.ArgumentParser) -> None:
    sources.add_period(parser, USUAL_PERIOD)
    printing.add_format(parser)
    group = parser.add_argument_group("writing (default: only show what would be added)")
    either = group.add_mutually_exclusive_group()
    either.add_argument("--into", metavar="DIR", help="Prometheus's data directory; it can go on running")
    either.add_argument("--output", metavar="FILE", help="a file of OpenMetrics, to be imported elsewhere")
    group.add_argument("--promtool", default="promtool", metavar="PROGRAM", help="for --into (default: on PATH)")
    sources.add_source(parser, beside_prometheus=True)


def run(options: argparse.Namespace) -> None:
    books = sources.connect(argparse.Namespace(**vars(options) | {"prometheus": None, "cluster": None}))
    credentials = {name: value for name, value in vars(options).items() if name.startswith("prometheus_") and value}
    asked = {name: getattr(options, name) for name in ("cluster", "since", "until", "into", "output", "promtool")}
    document = books.backfill(options.prometheus, progress=sources.progress(), **asked, **credentials)
    if options.format == "csv":
        printing.print_notes(*document["notes"], _outcome(document, options))
    printing.print_result(options.format, document, lambda: list(_parts(document, options)))


def _parts(document: dict[str, Any], options: argparse.Namespace) -> Iterator[RenderableType]:
    yield f"Gaps in the trends, {document['period']}"
    if document["rows"]:
        yield printing.table(_COLUMNS, [_shown(row) for row in document["rows"]])
    if repaired := [f"{count} {name}" for grain, name in _ROLLUPS.items() if (count := document["rollups"][grain])]:
        yield f"Roll-ups that lack something: {', '.join(repaired)}."
    yield from document["notes"]
    yield _outcome(document, options)


def _shown(row: dict[str, Any]) -> dict[str, Any]:
    nodes = ", ".join(row["nodes"]) if len(row["nodes"]) <= _MOST_NAMED else f"{len(row['nodes']):,} nodes"
    return row | {edge: row[edge][:16].replace("T", " ") for edge in ("since", "until")} | {"nodes": nodes}


def _outcome(document: dict[str, Any], options: argparse.Namespace) -> str:
    what = f"{amount(document['allocated_hours'])} allocated GPU-hours, in {document['samples']:,} samples"
    if not document["samples"]:
        return "There is nothing to add."
    if options.into:
        return f'Added {what}. Prometheus has them, with the label backfill="{document["run"]}".'
    if options.output:
        return f"Wrote {what} to {options.output}. Import that file before you make another."
    return f"It would add {what}. To do so, give --into with Prometheus's data directory."

"""`gpuledger advise`."""

import argparse
from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

from gpuledger.cli import printing, sources
from gpuledger.common import units
from gpuledger.common.units import Column

_COLUMNS = [
    Column("choice", "Ask for"),
    Column("predicted_seconds", "Run time", units.duration),
    Column("range", "Range"),
    Column("gpu_hours_saved", "GPU-hours saved", units.amount),
    Column("free_now", "Free now", str),
    Column("sbatch", "sbatch"),
    Column("basis", "Because of"),
]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "id", nargs="?", metavar="ID", help="a job (default: each of the user's recurring applications)"
    )
    parser.add_argument("--job", metavar="ID", help="the same as ID")
    parser.add_argument("--user", help="default: you")
    parser.add_argument("--app", help="only this application")
    sources.add_source(parser)
    sources.add_period(parser, "30d")
    printing.add_format(parser)


def run(options: argparse.Namespace) -> None:
    document = sources.connect(options).advise(
        options.id or options.job, user=options.user, app=options.app, since=options.since, until=options.until
    )
    lines = ["Simulated data."] * document["simulated"] + [
        part for each in document["subjects"] for part in _lines(each)
    ]
    printing.print_result(options.format, document, lambda: lines[:-1])


def _lines(subject: dict[str, Any]) -> Iterator[RenderableType]:
    jobs, peak = subject["jobs"], subject["peak_memory_bytes"]
    which = f"job {jobs[0]}" if len(jobs) == 1 else f"{len(jobs)} jobs"
    had = f"{subject['asked_for']} for {'' if len(jobs) == 1 else 'a median '}{units.duration(subject['run_seconds'])}"
    memory = "" if peak is None else f", with a peak of {units.size(peak)} on a GPU"
    yield f"{subject['app'] or 'No application'} of {subject['user']} ({which}) had {had}{memory}."
    ranges = (" to ".join(units.duration(row[f"{end}_seconds"]) for end in ("low", "high")) for row in subject["rows"])
    rows = [row | {"range": text} for row, text in zip(subject["rows"], ranges, strict=True)]
    yield from [printing.table(_COLUMNS, rows, spare=("basis", "free_now", "range"))] if rows else []
    yield from subject["notes"] or ([] if rows else ["The site has nothing that would suit it better."])
    yield ""

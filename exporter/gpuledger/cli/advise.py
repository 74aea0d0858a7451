"""`gpuledger advise`."""

import argparse
from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

from gpuledger.analysis import savings
from gpuledger.cli import arguments, printing, sources
from gpuledger.common import units
from gpuledger.common.errors import UsageError
from gpuledger.common.text import counted
from gpuledger.common.units import Column
from gpuledger.documents import advice_tables

_SAVING_COLUMNS = [
    Column("gpu_hours_saved", "GPU-hours", units.amount),
    Column("user", "User"),
    Column("app", "Application"),
    Column("advice", "What to do"),
    Column("evidence", "Evidence"),
    Column("jobs", "Such as"),
]
_SAVINGS_SHOWN = 20


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "id", nargs="?", metavar="ID", help="a job (default: each of the user's recurring applications)"
    )
    parser.add_argument("--job", metavar="ID", help="the same as ID")
    parser.add_argument("--user", help="default: you, or with --all everyone")
    parser.add_argument("--app", help="only this application")
    parser.add_argument("--all", action="store_true", help="list the whole site's savings, the largest first")
    parser.add_argument(
        "--limit",
        type=arguments.whole_number,
        metavar="N",
        help=f"with --all: rows (default: all, but {_SAVINGS_SHOWN} in a table)",
    )
    sources.add_source(parser)
    sources.add_period(parser, "30d")
    printing.add_format(parser)


def run(options: argparse.Namespace) -> None:
    if options.all:
        _list_savings(options)
        return
    if options.limit:
        raise UsageError("--limit needs --all")
    document = sources.connect(options).advise(
        options.id or options.job, user=options.user, app=options.app, since=options.since, until=options.until
    )
    printing.print_result(options.format, document, lambda: _for_people(document))
    if options.format == "csv" and document["notes"]:
        printing.print_notes(*document["notes"])
    if options.format == "csv" and any(subject["requests"] or subject["notes"] for subject in document["subjects"]):
        printing.print_notes("CSV has only the choices of GPUs. The rest of the advice is in the table and in JSON.")


def _for_people(document: dict[str, Any]) -> list[RenderableType]:
    lines = [part for subject in document["subjects"] for part in _lines(subject)]
    return [*["Simulated data."] * document["simulated"], *lines[:-1], *document["notes"]]


def _lines(subject: dict[str, Any]) -> Iterator[RenderableType]:
    jobs, peak = subject["jobs"], subject["peak_memory_bytes"]
    which = f"job {jobs[0]}" if len(jobs) == 1 else f"{len(jobs)} jobs"
    had = f"{subject['asked_for']} for {'' if len(jobs) == 1 else 'a median '}{units.duration(subject['run_seconds'])}"
    memory = "" if peak is None else f", with a peak of {units.size(peak)} on a GPU"
    yield f"{subject['app'] or 'An unnamed program'} of {subject['user']} ({which}) had {had}{memory}."
    rows = advice_tables.choices(subject)
    yield from (
        [printing.table(advice_tables.CHOICE_COLUMNS, rows, spare=("basis", "free_now", "range"))] if rows else []
    )
    yield from subject["notes"] or ([] if rows else ["The site has no GPUs that would suit it better."])
    if subject["requests"]:
        yield printing.table(advice_tables.REQUEST_COLUMNS, advice_tables.requests(subject))
    yield ""


def _list_savings(options: argparse.Namespace) -> None:
    if options.id or options.job:
        raise UsageError("give a job's ID or --all, but not both")
    limit = options.limit or (_SAVINGS_SHOWN if options.format == "table" else None)
    asked = {name: getattr(options, name) for name in ("user", "app", "since", "until")}
    document = sources.connect(options).savings(limit=limit, **asked)
    printing.print_result(options.format, document, lambda: list(_saving_lines(document)), savings.ROW_FIELDS)
    if options.format == "csv" and (notes := list(_saving_notes(document))):
        printing.print_notes(*notes)


def _saving_notes(document: dict[str, Any]) -> Iterator[str]:
    if count := document["rows_left_out"]:
        hours = units.amount(document["gpu_hours_left_out"])
        yield f"Not shown: {counted(count, 'smaller saving')}, of {hours} GPU-hours in all. --limit shows more."
    if hours := document["predicted_gpu_hours"]:
        yield (
            f"{units.amount(hours)} of the GPU-hours are predicted, for other GPUs, more cores or more memory. "
            "An hour counts the same on every model, and there may be too few of those GPUs for all to move."
        )
    yield from document["notes"]


def _saving_lines(document: dict[str, Any]) -> Iterator[RenderableType]:
    saved, held = units.amount(document["gpu_hours_saved"]), units.amount(document["allocated_gpu_hours"])
    yield from ["Simulated data."] * document["simulated"]
    yield f"From {document['period']}, {saved} of {held} allocated GPU-hours could have been saved."
    if document["cost"]:
        yield f"At the site's price, that is {units.amount(document['cost'])} {document['currency']}."
    if rows := [row | {"jobs": " ".join(row["jobs"])} for row in document["rows"]]:
        yield printing.table(_SAVING_COLUMNS, rows, spare=("jobs",))
    yield from _saving_notes(document)

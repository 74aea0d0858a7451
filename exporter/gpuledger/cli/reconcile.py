"""`gpuledger report --reconcile`."""

import argparse
from typing import Any

from gpuledger.analysis.reconcile import AGREE
from gpuledger.analysis.report import RATES
from gpuledger.cli import printing, sources
from gpuledger.common import units
from gpuledger.common.errors import Problem
from gpuledger.common.units import Column
from gpuledger.history.base import FILTER_FIELDS

_COLUMNS = [
    Column("job", "Job"),
    Column("user", "User"),
    Column("allocated_hours", "Books h", units.amount),
    Column("sacct_hours", "sacct h", units.amount),
    Column("explanation", "Explanation"),
]


def add_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("checking against Slurm's accounting")
    group.add_argument(
        "--reconcile",
        nargs="?",
        const=False,
        metavar="FILE",
        help="set the hours beside those in `sacct --parsable2` output or, with no file, those that the hub has read",
    )
    group.add_argument("--fail-on-difference", action="store_true", help="exit with 1 if any job differs")


def is_asked_for(options: argparse.Namespace) -> bool:
    if options.fail_on_difference and options.reconcile is None:
        options.parser.error("--fail-on-difference needs --reconcile")
    return options.reconcile is not None


def run(options: argparse.Namespace) -> None:
    _refuse_what_does_not_apply(options)
    asked = {name: getattr(options, name) for name in ("since", "until", *FILTER_FIELDS)}
    document = sources.connect(options).reconcile(None if options.reconcile is False else options.reconcile, **asked)
    _print(document, options.format, options.limit)
    if options.fail_on_difference and document["differing"]:
        raise Problem(f"the books and sacct differ on {document['differing']:,} of {len(document['rows']):,} jobs")


def _refuse_what_does_not_apply(options: argparse.Namespace) -> None:
    if options.format == "html":
        options.parser.error("--reconcile has no HTML form")
    if options.by not in (None, "job", ["job"]):
        options.parser.error("--reconcile compares job by job, so it takes no other --by")
    for name in ("compare", "split", *RATES):
        if (value := getattr(options, name)) is not None and value is not False:
            options.parser.error(f"--reconcile compares one period's hours, so it takes no --{name.replace('_', '-')}")


def _print(document: dict[str, Any], kind: str, limit: int | None) -> None:
    rows, notes = document["rows"], list(document["notes"])
    differing = [row for row in rows if row["explanation"] != AGREE]
    agreeing = f"{len(rows) - len(differing)} of {len(rows)} jobs agree"
    shown = [*differing[:limit], document["total"] | {"job": "Total", "user": "", "explanation": agreeing}]
    if limit and limit < len(listed := differing if kind == "table" else rows):
        notes.append(f"These are the first {limit:,} of {len(listed):,} rows; --limit shows more.")
    if kind == "csv":
        printing.print_notes(document["period"], *notes)
    printing.print_result(
        kind,
        document | {"rows": rows[:limit], "notes": notes},
        lambda: [f"Allocated GPU-hours, {document['period']}", printing.table(_COLUMNS, shown), *notes],
    )

"""`gpuledger report`."""

import argparse
import sys
from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

from gpuledger.analysis import reconcile
from gpuledger.cli import arguments, printing, sources
from gpuledger.common import units
from gpuledger.common.units import Column
from gpuledger.documents import report_columns
from gpuledger.history.base import FILTER_FIELDS

_JOBS_SHOWN = 50
_SPARE = ("co2_kg", "energy_cost", "energy_kwh", "jobs", "cost", "busy_hours", "idle_hours", "app", "gpus")
_RECONCILED = [
    Column("job", "Job"),
    Column("user", "User"),
    Column("allocated_hours", "Books h", units.amount),
    Column("sacct_hours", "sacct h", units.amount),
    Column("explanation", "Explanation"),
]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--by", choices=list(report_columns.HEADINGS), type=str.lower, default="user")
    sources.add_period(parser, "30d")
    printing.add_format(parser, "html")
    parser.add_argument(
        "--limit",
        type=arguments.whole_number,
        metavar="N",
        help=f"rows (default: all, but {_JOBS_SHOWN} jobs in a table)",
    )
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--compare", action="store_true", help="with the period before")
    either.add_argument("--split", metavar="TIME", help="compare after this time with before it")
    either.add_argument("--reconcile", metavar="FILE", help="set the hours beside those in `sacct --parsable2` output")
    filters = parser.add_argument_group("filters (each repeatable)")
    for name in FILTER_FIELDS:
        filters.add_argument(f"--{name}", action="append", metavar="NAME")
    rates = parser.add_argument_group("rates (default: those in site.yml)")
    for name in ("price-per-gpu-hour", "price-per-kwh", "co2-kg-per-kwh"):
        rates.add_argument(f"--{name}", type=arguments.number_between(0, 1e9), metavar="X")
    sources.add_source(parser)


def run(options: argparse.Namespace) -> None:
    books, is_page = sources.connect(options), options.format == "html"
    asked = {name: getattr(options, name) for name in ("since", "until", *FILTER_FIELDS)}
    if options.reconcile:
        if is_page:
            options.parser.error("--reconcile has no HTML form")
        _print_reconciled(options, books.reconcile(options.reconcile, **asked))
        return
    limit = options.limit or (_JOBS_SHOWN if options.by == "job" and options.format in ("table", "html") else None)
    if is_page:
        sys.stdout.buffer.write(books.report_page(options.by, split=options.split, limit=limit, **asked).encode())
        return
    document = books.report(options.by, compare=options.compare, split=options.split, limit=limit, **asked)
    if options.format == "csv":
        print(document["period"], *document["notes"], sep="\n", file=sys.stderr)
    printing.print_result(options.format, document, lambda: list(_tables(document)))


def _tables(document: dict[str, Any]) -> Iterator[RenderableType]:
    yield f"GPU-hours by {document['by']}, {document['period']}"
    if document["earlier"]:
        yield f"Before: {document['earlier']['period']}"
    yield printing.table(report_columns.columns(document), report_columns.rows_and_total(document), _SPARE)
    if document["by"] == "job" and len(document["rows"]) < document["total"]["jobs"]:
        yield f"These are the {len(document['rows'])} most dormant jobs; --limit shows more."
    yield ""
    yield report_columns.capacity_sentence(document["capacity"])
    yield from document["notes"]


def _print_reconciled(options: argparse.Namespace, document: dict[str, Any]) -> None:
    rows = document["rows"]
    differing = [row for row in rows if row["explanation"] != reconcile.AGREE]
    agreeing = f"{len(rows) - len(differing)} of {len(rows)} jobs agree"
    shown = [*differing[: options.limit], document["total"] | {"job": "Total", "user": "", "explanation": agreeing}]
    printing.print_result(
        options.format,
        document | {"rows": rows[: options.limit]},
        lambda: [f"Allocated GPU-hours, {document['period']}", printing.table(_RECONCILED, shown)],
    )

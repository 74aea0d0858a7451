"""`gpuledger report`."""

import argparse
import sys
from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

from gpuledger.analysis.report import BY, keys_in
from gpuledger.cli import arguments, printing, reconcile, sources
from gpuledger.common.errors import UsageError
from gpuledger.common.text import listed
from gpuledger.documents import model_tables, policy_sentences, report_columns, report_sentences
from gpuledger.history.base import FILTER_FIELDS

_JOBS_SHOWN = 50
_SPARE = ("co2_kg", "energy_cost", "energy_kwh", "jobs", "cost", "busy_hours", "idle_hours", "app", "gpus")
_SPARE_BY_MODEL = ("gpus", "max_wait_seconds", "p50_wait_seconds")


def _keys(text: str) -> str:
    try:
        return ",".join(keys_in(text))
    except UsageError as error:
        raise argparse.ArgumentTypeError(str(error).removeprefix("--by ")) from error


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--by", type=_keys, metavar="KEYS", help=f"{', '.join(BY)}, or several as in account,model (default: user)"
    )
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
    filters = parser.add_argument_group("filters (each repeatable)")
    for name in FILTER_FIELDS:
        filters.add_argument(f"--{name}", action="append", metavar="NAME")
    rates = parser.add_argument_group("rates (default: those in site.yml)")
    for name in ("price-per-gpu-hour", "price-per-kwh", "co2-kg-per-kwh"):
        rates.add_argument(f"--{name}", type=arguments.number_between(0, 1e9), metavar="X")
    reconcile.add_flags(parser)
    sources.add_source(parser)


def run(options: argparse.Namespace) -> None:
    if reconcile.is_asked_for(options):
        reconcile.run(options)
        return
    options.by = options.by or "user"  # --reconcile must see whether it was given
    books, is_page = sources.connect(options), options.format == "html"
    asked = {name: getattr(options, name) for name in ("since", "until", *FILTER_FIELDS)}
    limit = options.limit or (_JOBS_SHOWN if options.by == "job" and options.format in ("table", "html") else None)
    if is_page:
        sys.stdout.buffer.write(books.report_page(options.by, split=options.split, limit=limit, **asked).encode())
        return
    document = books.report(options.by, compare=options.compare, split=options.split, limit=limit, **asked)
    if options.format == "csv":
        told = document["period"], report_sentences.rates(document), report_sentences.cut(document), *document["notes"]
        printing.print_notes(*filter(None, told))
    printing.print_result(options.format, document, lambda: [part for part in _tables(document) if part is not None])


def _tables(document: dict[str, Any]) -> Iterator[RenderableType | None]:
    yield f"GPU-hours by {listed(document['by'].split(','))}, {document['period']}"
    if document["filters"]:
        yield f"Only {report_sentences.filters(document)}"
    if document["earlier"]:
        yield f"Before: {document['earlier']['period']}"
    yield printing.table(report_columns.columns(document), report_columns.rows_and_total(document), _SPARE)
    yield report_sentences.cut(document)
    yield ""
    for table in model_tables.tables(document):
        yield table.title
        yield printing.table(table.columns, table.rows, _SPARE_BY_MODEL)
        yield from (*table.below, "")
    yield report_sentences.change(document)
    yield report_sentences.rates(document)
    yield from report_sentences.capacities(document)
    yield from policy_sentences.of_summary(document["policy"])
    yield from document["notes"]
    yield from model_tables.differences(document)

"""`gpuledger bill`."""

import argparse
import sys
from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

from gpuledger.analysis.bills.document import LINE_FIELDS, ROW_FIELDS
from gpuledger.cli import printing, sources
from gpuledger.documents import statement

_MOST_TRESPASS = 10


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--month", metavar="MONTH", help="2026-11, or 'this month' (default: last month)")
    parser.add_argument("--by", choices=["account", "job"], type=str.lower, default="account", help="default: account")
    parser.add_argument("--account", action="append", metavar="NAME", help="only its part of the bill (repeatable)")
    printing.add_format(parser, "html")
    closing = parser.add_argument_group("closing a month, in the hub")
    closing.add_argument("--close", action="store_true", help="freeze it for good")
    closing.add_argument(
        "--accept-incomplete",
        action="store_true",
        help="even if a node is missing or a job differs from Slurm's record; the statements then say so",
    )
    sources.add_source(parser)


def run(options: argparse.Namespace) -> None:
    bill = sources.connect(options).bill(
        options.month, account=options.account, close=options.close, accept_incomplete=options.accept_incomplete
    )
    if options.format == "html":
        if bill["warnings"]:  # they are for the admin, and not for the statements
            printing.print_notes(*bill["warnings"])
        sys.stdout.buffer.write(statement.render(bill).encode())
        return
    notes = [*statement.standing(bill), *statement.remarks(bill["lines"], bill["trespass"]), *bill["notes"]]
    notes += bill["warnings"]
    if options.format == "csv":
        printing.print_notes(f"{statement.title(bill)}, {bill['period']}, in {bill['currency']}", *notes)
    by_line = options.by == "job" and options.format != "json"
    rows, fields = (bill["lines"], LINE_FIELDS) if by_line else (bill["rows"], ROW_FIELDS)
    printing.print_result(options.format, bill | {"rows": rows}, lambda: [*_tables(bill, options.by), *notes], fields)


def _tables(bill: dict[str, Any], by: str) -> Iterator[RenderableType]:
    yield f"{statement.title(bill)}, {bill['period']}"
    if by == "job":
        columns, rows = statement.line_columns(bill, bill["lines"]), list(map(statement.shown, bill["lines"]))
    else:
        columns, rows = statement.sum_columns(bill, bill["rows"]), bill["rows"]
    yield printing.table(columns, statement.with_total(rows, columns, bill["total"]), ("day", "jobs", "cluster"))
    if trespass := sorted(bill["trespass"], key=lambda line: -line["gpu_hours"]):
        yield ""
        yield printing.table(statement.TRESPASS_COLUMNS, list(map(statement.shown, trespass[:_MOST_TRESPASS])))
    if len(trespass) > _MOST_TRESPASS:
        yield f"These are the largest {_MOST_TRESPASS} of {len(trespass):,}. The JSON and the statements have all."
    yield ""

"""`gpuledger report`."""

import argparse
import sys
from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

from gpuledger import units
from gpuledger.analysis import reconcile
from gpuledger.analysis.report import Question, Reporter, chosen
from gpuledger.cli import arguments, printing, sources
from gpuledger.documents import report_columns
from gpuledger.errors import Problem
from gpuledger.history import job_files
from gpuledger.history.records import History
from gpuledger.times import Clock, Period
from gpuledger.units import Column

_FILTERS = ("user", "account", "partition", "app", "model", "node")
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
    for name in _FILTERS:
        filters.add_argument(f"--{name}", action="append", metavar="NAME")
    rates = parser.add_argument_group("rates (default: those in site.yml)")
    for name in ("price-per-gpu-hour", "price-per-kwh", "co2-kg-per-kwh"):
        rates.add_argument(f"--{name}", type=arguments.number_between(0, 1e9), metavar="X")
    sources.add_source(parser)


def run(options: argparse.Namespace) -> None:
    site, clock = sources.site(options), sources.clock(options)
    question = _question(options, clock)
    history = sources.history(options, site)
    if options.reconcile:
        _reconcile(options, history, question, clock)
        return
    document = Reporter(history, site, clock).report(question)
    if options.format == "html":
        from gpuledger.documents import report_page

        sys.stdout.buffer.write(report_page.render(document, question.period, clock).encode())
        return
    if options.format == "csv":
        print(document["period"], *document["notes"], sep="\n", file=sys.stderr)
    printing.print_result(options.format, document, lambda: list(_tables(document)))


def _question(options: argparse.Namespace, clock: Clock) -> Question:
    period, earlier, is_page = sources.period(options, clock), None, options.format == "html"
    if options.split:
        split = sources.moment(options, clock, "split")
        if not period.since < split < period.until:
            options.parser.error(f"--split must lie within {clock.describe(period)}")
        earlier, period = Period(period.since, split), Period(split, period.until)
    elif options.compare or is_page:
        earlier = clock.before(period)
    if options.reconcile and is_page:
        options.parser.error("--reconcile has no HTML form")
    filters = {name: getattr(options, name) for name in _FILTERS if getattr(options, name)}
    limit = options.limit or (_JOBS_SHOWN if options.by == "job" and options.format in ("table", "html") else None)
    return Question(period, options.by, filters, earlier, limit, is_page)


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


def _reconcile(options: argparse.Namespace, history: History, question: Question, clock: Clock) -> None:
    if question.filters.keys() - {"user", "partition"}:
        options.parser.error("--reconcile takes only the filters --user and --partition")
    runs = job_files.read(options.reconcile, clock.zone, clock.now).jobs
    if any(not (run.jobid or run.raw_id) or run.start is None for run in runs):
        raise Problem(f"{options.reconcile} needs the columns JobID and Start")
    runs = [run for run in runs if all(getattr(run, name) in values for name, values in question.filters.items())]
    rows = reconcile.reconcile(chosen(history.uses(question.period), question.filters), runs, question.period)
    when = clock.describe(question.period)
    if not rows:
        raise Problem(f"neither {history.name} nor {options.reconcile} has a GPU job from {when}")
    total = {key: sum(row[key] for row in rows) for key in ("allocated_hours", "sacct_hours", "difference_hours")}
    differing = [row for row in rows if row["explanation"] != reconcile.AGREE]
    agreeing = f"{len(rows) - len(differing)} of {len(rows)} jobs agree"
    shown = [*differing[: options.limit], total | {"job": "Total", "user": "", "explanation": agreeing}]
    printing.print_result(
        options.format,
        {"period": when, "rows": rows[: options.limit], "total": total},
        lambda: [f"Allocated GPU-hours, {when}", printing.table(_RECONCILED, shown)],
    )

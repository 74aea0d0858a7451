"""`gpuledger whatif`."""

import argparse
import math
import re
import sys
from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

from gpuledger.cli import arguments, printing, sources
from gpuledger.common import units
from gpuledger.common.units import Column

MAX_SIZES = 200
_BAR_WIDTH = 20
_WAITS = {"mean": "Mean wait", "p50": "Median", "p90": "90%", "p99": "99%"}
_COLUMNS = [
    Column("gpus", "GPUs", str),
    *(Column(f"{name}_wait_seconds", heading, units.duration) for name, heading in _WAITS.items()),
    Column("utilization", "Allocated", units.percent),
    Column("gpu_hours_saved", "GPU-hours saved", units.amount),
    Column("too_large", "Jobs too large", str),
]


def _sizes(text: str) -> list[int]:
    sizes: set[int] = set()
    for part in text.replace(" ", "").split(","):
        match = re.fullmatch(r"([1-9]\d{0,6})(?:(?:-|\.\.|:)([1-9]\d{0,6})(?::([1-9]\d{0,6}))?)?", part)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise argparse.ArgumentTypeError(f"expected 16, or 8,16,32, or 8-32, or 8-32:4, not {text!r:.80}")
        first, last = int(match[1]), int(match[2] or match[1])
        sizes.update(range(first, last, int(match[3] or math.ceil((last - first) / 12) or 1))[: MAX_SIZES + 1], [last])
    if len(sizes) > MAX_SIZES:
        raise argparse.ArgumentTypeError(f"at most {MAX_SIZES} sizes")
    return sorted(sizes)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--jobs", metavar="FILE", help="`sacct --parsable2` output, or a CSV of submit, duration and gpus"
    )
    parser.add_argument(
        "--gpus",
        type=_sizes,
        metavar="N",
        help="16, or 8,16,32, or 8-32, or 8-32:4 (default: around each model's own number)",
    )
    parser.add_argument("--policy", choices=["fcfs", "backfill"], type=str.lower, default="fcfs", help="default: fcfs")
    parser.add_argument(
        "--end-idle-after", type=arguments.duration, metavar="LENGTH", help="end jobs idle for this long"
    )
    parser.add_argument("--drop-unused", action="store_true", help="jobs ask only for the GPUs that they used")
    parser.add_argument("--partition", action="append", metavar="NAME", help="only its jobs (repeatable)")
    parser.add_argument("--model", action="append", metavar="NAME", help="only that GPU model's jobs (repeatable)")
    sources.add_source(parser)
    sources.add_period(parser, "30d")
    printing.add_format(parser, "html")


def run(options: argparse.Namespace) -> None:
    if options.jobs and (sources.is_given(options) or options.cluster):
        options.parser.error("give --jobs, or a source of history, but not both")
    document = sources.connect(options).whatif(
        options.gpus,
        jobs=options.jobs,
        backfill=options.policy == "backfill",
        end_idle_after=options.end_idle_after,
        drop_unused=options.drop_unused,
        partition=options.partition or (),
        model=options.model,
        since=options.since,
        until=options.until,
    )
    heading, notes = document["heading"], document["notes"]
    pools = [(own["model"], own["rows"], own["notes"]) for own in document.get("models", ())]
    pools = pools or [("", document["rows"], [])]
    if options.format == "html":
        from gpuledger.documents import replay_page

        sys.stdout.buffer.write(replay_page.of_pools(heading, _COLUMNS, pools, notes, document["source"]).encode())
        return
    if options.format == "csv":
        printing.print_notes(
            document["source"], *notes, *(f"{model}: {note}" for model, _, own in pools for note in own)
        )
    printing.print_result(options.format, document, lambda: [document["source"], heading, *_tables(pools), *notes])


def _tables(pools: list[tuple[str, list[dict[str, Any]], list[str]]]) -> Iterator[RenderableType]:
    for model, rows, notes in pools:
        yield from ("", model) if model else ()
        yield from (_plotted(rows), *notes)
    yield from [""] if pools[0][0] else ()


def _plotted(rows: list[dict[str, Any]]) -> RenderableType:
    longest = max(row["mean_wait_seconds"] or 0 for row in rows) or 1
    rows = [row | {"bar": "█" * round(_BAR_WIDTH * (row["mean_wait_seconds"] or 0) / longest)} for row in rows]
    spare = ("p99_wait_seconds", "p50_wait_seconds", "too_large", "bar")
    return printing.table(_COLUMNS + [Column("bar", "Mean wait, plotted")] * (len(rows) > 1), rows, spare)

"""`gpuledger whatif`."""

import argparse
import math
import re
import sys
from collections.abc import Iterator
from typing import Any

from rich.console import RenderableType

from gpuledger import units
from gpuledger.analysis import replay
from gpuledger.analysis.totals import by_device, jobs_of, of_job
from gpuledger.cli import printing, sources
from gpuledger.config import Config
from gpuledger.errors import Problem
from gpuledger.history import job_files
from gpuledger.history.job_files import Scheduled
from gpuledger.history.records import Use
from gpuledger.times import Clock
from gpuledger.units import Column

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
    parser.add_argument("--gpus", type=_sizes, required=True, metavar="N", help="16, or 8,16,32, or 8-32, or 8-32:4")
    parser.add_argument("--policy", choices=["fcfs", "backfill"], type=str.lower, default="fcfs", help="default: fcfs")
    parser.add_argument("--end-idle-after", type=sources.duration, metavar="LENGTH", help="end jobs idle for this long")
    parser.add_argument("--drop-unused", action="store_true", help="jobs ask only for the GPUs that they used")
    parser.add_argument("--partition", action="append", metavar="NAME", help="only its jobs (repeatable)")
    sources.add_source(parser)
    sources.add_period(parser, "30d")
    printing.add_format(parser, "html")


def run(options: argparse.Namespace) -> None:
    clock = sources.clock(options)
    policy = replay.Policy(options.policy == "backfill", options.end_idle_after, options.drop_unused)
    if options.jobs and sources.is_given(options):
        options.parser.error("give --jobs, or a source of history, but not both")
    jobs, notes = _from_file(options, clock) if options.jobs else _from_history(options, clock)
    opening = sources.moment(options, clock, "since") if options.jobs and options.since else None
    jobs = [job for job in jobs if not options.partition or job.partition in options.partition]
    replayed = [job for job in jobs if opening is None or (job.submit if job.start is None else job.start) >= opening]
    if not replayed:
        raise Problem(f"{options.jobs or 'the history'} has no job that ran on a GPU in that period and partition")
    for asked, field in ((policy.end_idle_after is not None, "idle_tail"), (policy.drop_unused, "gpus_used")):
        if asked and all(getattr(job, field) is None for job in jobs):
            raise Problem(f"{options.jobs} has no column {field}: add it, or replay the books, with no --jobs")
    rows = [replay.replay(jobs, size, policy, opening) for size in options.gpus]
    if not rows[-1]["jobs"]:
        raise Problem(f"every job needs more than {options.gpus[-1]} GPUs")
    if rows[0]["too_large"]:
        notes.append("Jobs that need more GPUs than there are never start, and are left out of the waits.")
    recorded = replay.wait_figures([job.start - job.submit for job in replayed if job.start is not None])
    if recorded["mean_wait_seconds"]:
        notes.append(f"The recorded mean wait was {units.duration(recorded['mean_wait_seconds'])}.")
    heading = f"{len(replayed):,} jobs, {'with backfill' if policy.backfill else 'first come, first served'}"
    heading += ", unused GPUs not requested" if policy.drop_unused else ""
    if policy.end_idle_after is not None:
        heading += f", ended when idle for {units.duration(policy.end_idle_after)}"
    document = rows[0] | {"rows": rows, "recorded": recorded, "policy": options.policy, "notes": notes}
    if options.format == "html":
        from gpuledger.documents import replay_page

        sys.stdout.buffer.write(replay_page.render(heading, _COLUMNS, rows, notes).encode())
    else:
        printing.print_result(options.format, document, lambda: [heading, _plotted(rows), *notes])


def _plotted(rows: list[dict[str, Any]]) -> RenderableType:
    longest = max(row["mean_wait_seconds"] or 0 for row in rows) or 1
    rows = [row | {"bar": "█" * round(_BAR_WIDTH * (row["mean_wait_seconds"] or 0) / longest)} for row in rows]
    spare = ("p99_wait_seconds", "p50_wait_seconds", "too_large", "bar")
    return printing.table(_COLUMNS + [Column("bar", "Mean wait, plotted")] * (len(rows) > 1), rows, spare)


def _from_file(options: argparse.Namespace, clock: Clock) -> tuple[list[Scheduled], list[str]]:
    jobs, never_ran, without_gpus = job_files.read(options.jobs, clock.zone, clock.now)
    if options.until != "now":
        until = sources.moment(options, clock, "until")
        jobs = [job for job in jobs if job.submit < until]
    left_out = f"Left out: {without_gpus:,} jobs with no GPU, and {never_ran:,} that never ran."
    return jobs, [left_out] if never_ran or without_gpus else []


def _from_history(options: argparse.Namespace, clock: Clock) -> tuple[list[Scheduled], list[str]]:
    period = sources.period(options, clock)
    history = sources.history(options, sources.site(options))
    note = f"From the books, {clock.describe(period)}. They have no submit times, so each job arrives when it started."
    notes = ["The jobs are simulated data."] * any(device.simulated for device in history.devices(period)) + [note]
    return [job for parts in jobs_of(history.uses(period)) for job in _as_scheduled(parts)], notes


def _as_scheduled(parts: list[Use]) -> Iterator[Scheduled]:
    """Its least dormant GPU's dormant time is taken as one stretch at its end."""
    since, gpus = min(use.since for use in parts), [of_job(uses) for uses in by_device(parts)]
    if parts[0].jobid and (seconds := max(use.until for use in parts) - since) > 0:
        held = [round(gpu.held / seconds, 3) for gpu in gpus]
        used = sum(share for share, gpu in zip(held, gpus, strict=True) if gpu.busy or gpu.unmeasured > gpu.idle)
        dormant = min(gpu.dormant / gpu.held for gpu in gpus if gpu.held) * seconds if sum(held) else 0
        tail = dormant and dormant + Config().dormant_after
        yield Scheduled(since, seconds, sum(held), partition=parts[0].partition, idle_tail=tail, gpus_used=used)

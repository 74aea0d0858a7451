"""`gpuledger advise`."""

import argparse
import getpass
from collections import Counter
from collections.abc import Iterator
from statistics import median
from typing import Any

from rich.console import RenderableType

from gpuledger import units
from gpuledger.analysis import runs
from gpuledger.analysis.advice import MIN_RUNS, Advice, Adviser
from gpuledger.cli import job, printing, sources
from gpuledger.errors import Problem
from gpuledger.times import Period, span
from gpuledger.units import Column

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
    site, clock = sources.site(options), sources.clock(options)
    period, history = sources.period(options, clock), sources.history(options, site)
    devices, seats = history.devices(period), history.seats()
    running = {(seat.array_id or seat.jobid, seat.user) for seat in seats}
    seen = runs.runs(history.uses(period), {(device.uuid, device.mig): device for device in devices})
    finished = [run for run in seen if (run.job, run.user) not in running]
    if job_id := options.id or options.job:
        _, jobs, then = job.find(history, job_id, Period(period.until - span(job.SEARCHED), period.until), clock)
        found = [run for run in (runs.run_of(parts, then) for parts in jobs) if options.user in (None, run.user)]
        devices = devices or list(then.values())
    else:
        user = options.user or getpass.getuser()
        found = [run for run in finished if run.user == user and options.app in (None, run.app)]
    if not found:
        whose = f"{options.user or getpass.getuser()}{f' running {options.app}' if options.app else ''}"
        if job_id:
            raise Problem(f"no job {job_id} belongs to {options.user}")
        raise Problem(f"{history.name} has no job of {whose} that ended from {clock.describe(period)}; see --user")

    adviser, subjects = Adviser(finished, devices, seats, site.gres_types), []
    for usual in _usual_runs(found):
        advice = adviser.advise(usual)
        if not job_id and len(usual) < MIN_RUNS:
            advice = Advice([], ["Too little evidence: it ran only once like this. Ask about that job by its ID."])
        if any((run.job, run.user) in running for run in usual):
            advice.notes.append("It is still running: the times are for its work so far, and its memory may yet grow.")
        if advice.rows and advice.rows[0]["gpu_hours_saved"] <= 0:
            advice.notes.append("No choice saves GPU-hours: keep the request, unless another starts or ends sooner.")
        subjects.append(_described(usual) | advice._asdict())
    rows = [{"app": subject["app"]} | row for subject in subjects for row in subject["rows"]]
    simulated = any(device.simulated for device in devices)
    document = {"period": clock.describe(period), "simulated": simulated, "subjects": subjects, "rows": rows}
    told = ["Simulated data."] * simulated + [part for subject in subjects for part in _told(subject)]
    printing.print_result(options.format, document, lambda: told[:-1])


def _usual_runs(found: list[runs.Run]) -> Iterator[list[runs.Run]]:
    """For each application, its runs with the request that it makes most often."""
    requests = Counter((run.user, run.app, run.kind, run.totals.gpus_allocated) for run in found)
    for request in {request[:2]: request for request, _ in reversed(requests.most_common())}.values():
        yield [run for run in found if (run.user, run.app, run.kind, run.totals.gpus_allocated) == request]


def _described(usual: list[runs.Run]) -> dict[str, Any]:
    first = usual[0]
    return {
        "user": first.user,
        "app": first.app,
        "jobs": [run.job for run in usual],
        "asked_for": f"{first.totals.gpus_allocated} x {' '.join(filter(None, first.kind))}",
        "run_seconds": median(run.seconds for run in usual),
        "peak_memory_bytes": max((max(run.peaks) for run in usual if run.peaks), default=None),
    }


def _told(subject: dict[str, Any]) -> Iterator[RenderableType]:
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

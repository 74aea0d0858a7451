"""The books' allocated hours beside the scheduler's, job by job, with the reason for each difference."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from gpuledger.common import units
from gpuledger.common.errors import Problem
from gpuledger.history.base import Filters, History
from gpuledger.history.masking import MaskedHistory
from gpuledger.history.records import UsageRecord
from gpuledger.history.totals import jobs_of, name_of, of_job
from gpuledger.inputs import job_files
from gpuledger.inputs.job_files import JobRun
from gpuledger.inputs.times import Clock, Period

AGREE = "agree"
FILTER_FIELDS = ("user", "partition")
"""Those that both sides have."""
_SLACK_SECONDS, _SLACK_SHARE = 10, 0.001
"""sacct counts whole seconds, and a job's cgroup comes and goes a moment after its record."""


def _seconds(run: JobRun, period: Period) -> float:
    start = run.submit if run.start is None else run.start
    return run.duration * period.share_of(start, start + run.duration)


def document(history: History, path: str, period: Period, filters: Filters, clock: Clock) -> dict[str, Any]:
    """`path` has the output of sacct."""
    runs = job_files.read(path, clock.zone, clock.now).jobs
    if any(not (run.jobid or run.raw_id) or run.start is None for run in runs):
        raise Problem(f"{path} needs the columns JobID and Start")
    if isinstance(history, MaskedHistory):
        runs = history.masked_runs(runs)
    runs = [run for run in runs if all(getattr(run, name) in values for name, values in filters.items())]
    rows, when = reconcile(history.uses(period, filters), runs, period), clock.describe(period)
    if not rows:
        raise Problem(f"neither {history.name} nor {path} has a GPU job from {when}")
    total = {key: sum(row[key] for row in rows) for key in ("allocated_hours", "sacct_hours", "difference_hours")}
    return {"period": when, "rows": rows, "total": total}


def reconcile(uses: Iterable[UsageRecord], scheduled: Iterable[JobRun], period: Period) -> list[dict[str, Any]]:
    """The largest difference comes first."""
    runs = defaultdict(list)
    for run in scheduled:
        if _seconds(run, period):
            runs[run.raw_id or run.jobid].append(run)
    pairs = [(parts, runs.pop(parts[0].jobid, []) or runs.pop(name_of(parts), [])) for parts in jobs_of(uses)]
    rows = []
    for parts, own in (*pairs, *(([], own) for own in runs.values())):
        booked, billed = sum(use.held for use in parts), sum(run.gpus * _seconds(run, period) for run in own)
        rows.append(
            {
                "job": name_of(parts) if parts else own[0].jobid or own[0].raw_id,
                "user": parts[0].user if parts else own[0].user,
                "allocated_hours": booked / 3600,
                "sacct_hours": billed / 3600,
                "difference_hours": (booked - billed) / 3600,
                "explanation": _explanation(parts, own, booked - billed, period),
            }
        )
    return sorted(rows, key=lambda row: (row["explanation"] == AGREE, -abs(row["difference_hours"])))


def _explanation(parts: list[UsageRecord], runs: list[JobRun], difference: float, period: Period) -> str:
    if not parts:
        return (
            f"not in the books: gpuledger was not running on {runs[0].nodes or 'its nodes'}, or they are not read here"
        )
    if not runs:
        if not parts[0].jobid:
            return "jobs that ended between scrapes"
        if parts[0].scheduler == "none":
            return "work outside the scheduler"
        if all(use.source == "process" for use in parts):
            return "worked on GPUs that it was not granted"
        return "not in sacct's file: widen its -S and -E, and use -a"
    gpus, seconds = max(run.gpus for run in runs), sum(_seconds(run, period) for run in runs)
    slack = _SLACK_SECONDS * len(runs) + _SLACK_SHARE * seconds
    if abs(difference) <= gpus * slack:
        return AGREE
    devices = of_job(parts).gpus_allocated
    early = max(period.since, min(run.start or run.submit for run in runs)) - min(use.since for use in parts)
    late = max(use.until for use in parts) - min(period.until, max((r.start or r.submit) + r.duration for r in runs))
    causes = (
        (any(use.mig for use in parts), "a MIG instance counts as its share of the card, and as a whole GPU in sacct"),
        (
            devices < gpus,
            f"only {devices} of its {gpus:g} GPUs are in the books: a node is missing, or no grant was seen",
        ),
        (
            early > slack and difference > 0,
            f"held for {units.duration(abs(early))} before sacct's start: an earlier run (use sacct -D)",
        ),
        (devices > gpus and len(runs) == 1, f"held {devices} GPUs, and was granted {gpus:g}"),
        (
            early < -slack and difference < 0,
            f"first seen {units.duration(abs(early))} after its start: gpuledger was down, or it had no process",
        ),
        (
            late < -slack and difference < 0,
            f"last seen {units.duration(abs(late))} before its end: gpuledger or the node was down",
        ),
        (
            late > slack and difference > 0,
            f"held for {units.duration(abs(late))} after sacct's end: it was still running, suspended or ending",
        ),
    )
    fallback = (
        "shared its GPUs, or the node was down meanwhile" if difference < 0 else "sacct leaves out time suspended"
    )
    return next((cause for applies, cause in causes if applies), fallback)

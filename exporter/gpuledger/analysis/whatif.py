"""Replays a file's jobs, or the books', on several numbers of GPUs."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from gpuledger.analysis import replay
from gpuledger.common import units
from gpuledger.common.errors import Problem
from gpuledger.definitions.idle import was_never_used
from gpuledger.history.base import History
from gpuledger.history.records import UsageRecord
from gpuledger.history.requeues import runs_of
from gpuledger.history.totals import by_device, jobs_of, of_job
from gpuledger.inputs import job_files
from gpuledger.inputs.job_files import JobRun
from gpuledger.inputs.times import Clock, Period
from gpuledger.settings.config import Config


class Workload(NamedTuple):
    name: str
    jobs: list[JobRun]
    notes: list[str]
    opening: float | None = None
    """Jobs that started before it only hold their GPUs."""


def from_file(path: str, since: float | None, until: float | None, partitions: Sequence[str], clock: Clock) -> Workload:
    jobs, never_ran, without_gpus = job_files.read(path, clock.zone, clock.now)
    jobs = [
        job for job in jobs if (until is None or job.submit < until) and (not partitions or job.partition in partitions)
    ]
    left_out = f"Left out: {without_gpus:,} jobs with no GPU, and {never_ran:,} that never ran."
    return Workload(path, jobs, [left_out] if never_ran or without_gpus else [], since)


def from_history(history: History, period: Period, partitions: Sequence[str], clock: Clock) -> Workload:
    note = f"From the books, {clock.describe(period)}. They have no submit times, so each job arrives when it started."
    notes = ["The jobs are simulated data."] * any(device.simulated for device in history.devices(period)) + [note]
    uses = history.uses(period, {"partition": partitions} if partitions else {})
    runs = (run for parts in jobs_of(uses) for run in runs_of(parts))
    return Workload("the history", [job for run in runs for job in _as_run(run)], notes)


def document(workload: Workload, sizes: Sequence[int], policy: replay.Policy) -> dict[str, Any]:
    """`sizes` are in rising order."""
    jobs, notes, opening = workload.jobs, list(workload.notes), workload.opening
    replayed = [job for job in jobs if opening is None or (job.submit if job.start is None else job.start) >= opening]
    if not replayed:
        raise Problem(f"{workload.name} has no job that ran on a GPU in that period and partition")
    for asked, field in ((policy.end_idle_after is not None, "idle_tail"), (policy.drop_unused, "gpus_used")):
        if asked and all(getattr(job, field) is None for job in jobs):
            raise Problem(f"{workload.name} has no column {field}: add it, or replay the books, with no --jobs")
    rows = [replay.replay(jobs, size, policy, opening) for size in sizes]
    if not rows[-1]["jobs"]:
        raise Problem(f"every job needs more than {sizes[-1]} GPUs")
    if rows[0]["too_large"]:
        notes.append("Jobs that need more GPUs than there are never start, and are left out of the waits.")
    recorded = replay.wait_figures([job.start - job.submit for job in replayed if job.start is not None])
    if recorded["mean_wait_seconds"]:
        notes.append(f"The recorded mean wait was {units.duration(recorded['mean_wait_seconds'])}.")
    heading = f"{len(replayed):,} jobs, {'with backfill' if policy.backfill else 'first come, first served'}"
    heading += ", unused GPUs not requested" if policy.drop_unused else ""
    if policy.end_idle_after is not None:
        heading += f", ended when idle for {units.duration(policy.end_idle_after)}"
    name = "backfill" if policy.backfill else "fcfs"
    return rows[0] | {"rows": rows, "recorded": recorded, "policy": name, "notes": notes, "heading": heading}


def _as_run(parts: list[UsageRecord]) -> Iterator[JobRun]:
    """Its least dormant GPU's dormant time is taken as one stretch at its end."""
    since, gpus = min(use.since for use in parts), [of_job(uses) for uses in by_device(parts)]
    if parts[0].jobid and (seconds := max(use.until for use in parts) - since) > 0:
        seconds = max(seconds, *(gpu.held for gpu in gpus))  # a step of the clock can shorten its life
        held = [round(gpu.held / seconds, 3) for gpu in gpus]
        used = sum(share for share, gpu in zip(held, gpus, strict=True) if not was_never_used(gpu))
        dormant = min(gpu.dormant / gpu.held for gpu in gpus if gpu.held) * seconds if sum(held) else 0
        tail = dormant and dormant + Config().dormant_after
        yield JobRun(since, seconds, sum(held), partition=parts[0].partition, idle_tail=tail, gpus_used=used)

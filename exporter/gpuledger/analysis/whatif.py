"""Replays a file's jobs, or the books', on several numbers of GPUs."""

import math
from collections.abc import Iterator, Sequence, Set
from typing import Any, NamedTuple

from gpuledger.analysis import replay
from gpuledger.analysis.run_records import RunRecords
from gpuledger.common import units
from gpuledger.common.errors import Problem
from gpuledger.common.text import counted, printable
from gpuledger.definitions.idle import was_never_used
from gpuledger.definitions.wasted import wasted_seconds
from gpuledger.history.base import History
from gpuledger.history.records import UsageRecord
from gpuledger.history.requeues import runs_of
from gpuledger.history.scheduler_records import ScheduledRun
from gpuledger.history.totals import Totals, by_device, jobs_of, of_job
from gpuledger.inputs import job_files
from gpuledger.inputs.job_cells import GpuShares
from gpuledger.inputs.job_files import JobRun
from gpuledger.inputs.job_records import NO_GPU
from gpuledger.inputs.times import Clock, Period
from gpuledger.settings.config import Config

_EARLIEST_DATE = 1e9
"""A file with smaller times counts them from its own start."""


class Workload(NamedTuple):
    name: str
    jobs: list[JobRun]
    notes: list[str]
    opening: float | None = None
    """Jobs that started before it only hold their GPUs."""
    source: str = ""
    """The file or the history, the filter and the period, in words."""


def from_file(
    path: str,
    since: float | None,
    until: float | None,
    partitions: Sequence[str],
    clock: Clock,
    shares: GpuShares | None = None,
) -> Workload:
    file = job_files.load(path, clock.zone, clock.now, shares)
    if not file.jobs:
        is_untracked = file.left_out[NO_GPU] and "alloctres" in file.columns
        hint = ": does AccountingStorageTRES have gres/gpu?" if is_untracked else ""
        raise Problem(f"{path} has no job that ran on a GPU{hint}")
    if partitions and "partition" not in file.columns:
        raise Problem(f"{path} needs the column Partition for --partition")
    _refuse_absent(partitions, {job.partition for job in file.jobs}, path)
    notes = list(file.notes())
    jobs = [
        j for j in file.jobs if (until is None or j.arrival < until) and (not partitions or j.partition in partitions)
    ]
    if "alloctres" in file.columns and "submit" not in file.columns and "eligible" not in file.columns:
        notes.append("The file has neither Submit nor Eligible, so each job arrives when it started.")
    elif "alloctres" in file.columns and "eligible" not in file.columns:
        notes.append("The file has no column Eligible, so waiting for another job or a begin time counts as queueing.")
    if not (shares and shares.shard) and (sharded := sum(job.shared_as == "shard" for job in jobs)):
        notes.append(f"{sharded:,} of the jobs had shards, which count as a whole GPU: set shards_per_gpu in site.yml.")
    if len(clusters := {job.cluster for job in jobs}) > 1:
        notes.append(f"The jobs of {len(clusters)} clusters share one pool here.")
    source = "standard input" if path == "-" else printable(path)
    first = min((job.arrival for job in jobs), default=0) if since is None else since
    last = max((max(job.began, first) for job in jobs), default=0) if until is None else until
    when = f"from {clock.describe(Period(first, last))}" if first > _EARLIEST_DATE else ""
    return Workload(path, jobs, notes, since, _described(source, partitions, when))


def from_history(
    history: History, period: Period, partitions: Sequence[str], clock: Clock, models: Sequence[str] = ()
) -> Workload:
    """It has the jobs of all models. Its notes count only those that ran, or could run, on `models`."""
    notes = ["The jobs are simulated data."] * any(device.simulated for device in history.devices(period))
    if partitions:
        _refuse_absent(partitions, history.names("partition", period), history.name)
    uses = history.uses(period, {"partition": partitions} if partitions else {})
    runs = [run for parts in jobs_of(uses) for run in runs_of(parts) if run[0].jobid]
    threshold = _dormant_after(runs, period)
    records = RunRecords(history.scheduled(period))
    jobs = [_as_recorded(job, records.of(run)) for run in runs for job in _as_run(run, threshold)]
    if not (known := any(job.start is not None for job in jobs)):
        notes.append("The books have no submit times, so each job arrives when it started.")
    elif unknown := sum(job.start is None for job in jobs if not models or job.model in models):
        notes.append(f"The hub has no record from Slurm of {unknown:,} of the jobs, which arrive when they started.")
    view = history.scheduler_view(period, partitions or None) if known else None
    queues = (queue for queue in (view.queues if view else ()) if not models or queue.model in ("", *models))
    if waiting := sum(queue.waiting for queue in queues):
        notes.append(f"Left out: {counted(waiting, 'job')} that had not started by the period's end.")
    if stuck := sum(any(use.stuck and (not models or use.model in models) for use in run) for run in runs):
        notes.append(f"{stuck:,} of the jobs had stuck time, which --end-idle-after takes for idle time.")
    source = _described(history.name, partitions, clock.describe(period))
    return Workload("the history", jobs, notes, period.since if known else None, source)


def _as_recorded(job: JobRun, run: ScheduledRun | None) -> JobRun:
    """With its real times and its limit. One that started before the period gets that time back."""
    if not (run and run.start):
        return job
    eligible, duration = min(run.eligible or run.start, run.start), job.duration + max(0.0, job.submit - run.start)
    return job._replace(submit=run.submit, eligible=eligible, start=run.start, duration=duration, limit=run.time_limit)


def _described(source: str, partitions: Sequence[str], when: str) -> str:
    chosen = f"partition {' or '.join(partitions)}" if partitions else ""
    return ", ".join(filter(None, (f"Jobs from {source}", chosen, when)))


def _refuse_absent(partitions: Sequence[str], known: Set[str], source: str) -> None:
    if (absent := sorted(set(partitions) - known)) and known:
        listed = ", ".join(sorted(known)[:20])
        raise Problem(f"{source} has no job that ran on a GPU in the partition {absent[0]!r:.80}; it has {listed:.400}")


def document(workload: Workload, sizes: Sequence[int], policy: replay.Policy) -> dict[str, Any]:
    """All jobs share one pool. `sizes` are in rising order."""
    found = replayed(workload, sizes, policy)
    if not found["rows"][-1]["jobs"]:
        raise Problem(f"every job needs more than {sizes[-1]} GPUs")
    if mean := found["recorded"]["mean_wait_seconds"]:
        found["notes"].append(f"The recorded mean wait was {units.duration(mean)}.")
    about = {"heading": heading(found.pop("replayed"), policy), "source": workload.source}
    return dict(found["rows"][0]) | found | about


def replayed(workload: Workload, sizes: Sequence[int], policy: replay.Policy) -> dict[str, Any]:
    jobs, notes, opening = workload.jobs, list(workload.notes), workload.opening
    started = [job for job in jobs if opening is None or job.began >= opening]
    if not started:
        raise Problem(f"{workload.name} has no job that ran on a GPU in that period and partition")
    for asked, field in ((policy.end_idle_after is not None, "idle_tail"), (policy.drop_unused, "gpus_used")):
        if asked and all(getattr(job, field) is None for job in jobs):
            raise Problem(f"{workload.name} has no column {field}: add it, or replay the books, with no --jobs")
    rows = [replay.replay(jobs, size, policy, opening) for size in sizes]
    if rows[0]["too_large"]:
        notes.append("Jobs that need more GPUs than there are never start, and are left out of the waits.")
    if opening is not None and (queued := sum(job.arrival < opening for job in started)):
        notes.append(f"{queued:,} of the jobs were already queued when the period began, and that wait counts too.")
    recorded = replay.wait_figures([job.start - job.arrival for job in started if job.start is not None])
    name = "backfill" if policy.backfill else "fcfs"
    return {"rows": rows, "recorded": recorded, "policy": name, "notes": notes, "replayed": len(started)}


def heading(jobs: int, policy: replay.Policy) -> str:
    told = f"{jobs:,} jobs, {'with backfill' if policy.backfill else 'first come, first served'}"
    told += ", unused GPUs not requested" if policy.drop_unused else ""
    if policy.end_idle_after is not None:
        told += f", ended when idle for {units.duration(policy.end_idle_after)}"
    return told


def _dormant_after(runs: list[list[UsageRecord]], period: Period) -> float:
    """The setting is the nodes' own, so it is read from the books: dormant time begins that long into a quiet spell."""
    at_least, at_most = [], math.inf
    for uses in (uses for run in runs if any(use.dormant for use in run) for uses in by_device(run)):
        gpu, quiet = of_job(uses), _last_quiet(uses) or 0
        since, until = min(use.since for use in uses), max(use.until for use in uses)
        if not gpu.dormant:
            continue
        # The books have a share of each second for a MIG instance or a shared card.
        idle, dormant = (seconds * max(1, (until - since) / gpu.held) for seconds in (gpu.idle, gpu.dormant))
        if dormant < quiet <= idle * 1.01:
            at_least.append(quiet - dormant)
        if since > period.since:  # or the spell may have begun earlier
            at_most = min(at_most, idle - dormant)
    return min(at_most, max(at_least, default=Config().dormant_after))


def _last_quiet(uses: list[UsageRecord]) -> float | None:
    return max(uses, key=lambda use: use.until).quiet


def _without_work(gpu: Totals, seconds: float, dormant_after: float) -> float:
    """Its wasted part of a run that took `seconds`, with the spells that passed before that counted."""
    before_stuck = min(Config().stuck_after, (gpu.busy - gpu.stuck) / gpu.held * seconds) if gpu.stuck else 0
    return wasted_seconds(gpu) / gpu.held * seconds + (dormant_after if gpu.dormant else 0) + before_stuck


def _as_run(parts: list[UsageRecord], dormant_after: float) -> Iterator[JobRun]:
    """Its least wasted GPU's dormant and stuck time is taken as one stretch at its end."""
    since, devices = min(use.since for use in parts), by_device(parts)
    if (seconds := max(use.until for use in parts) - since) > 0:
        gpus = [of_job(uses) for uses in devices]
        seconds = max(seconds, *(gpu.held for gpu in gpus))  # a step of the clock can shorten its life
        held = [round(gpu.held / seconds, 3) for gpu in gpus]
        used = sum(share for share, gpu in zip(held, gpus, strict=True) if not was_never_used(gpu))
        waste = min(_without_work(gpu, seconds, dormant_after) for gpu in gpus if gpu.held) if sum(held) else 0
        tail = max(waste, min(_last_quiet(uses) or 0 for uses in devices))
        partition, model = parts[0].partition, max(parts, key=lambda use: use.held).model
        yield JobRun(since, seconds, sum(held), partition=partition, idle_tail=tail, gpus_used=used, model=model)

"""The books beside the records that a hub has read from Slurm, job by job."""

from collections.abc import Iterable, Iterator, Set
from typing import Any

from gpuledger.analysis.reconcile_causes import (
    AGREE,
    MIG_SHARE,
    SUSPENDED,
    TOO_SHORT,
    Causes,
    payer_differences,
    seconds_in,
    shared_gpu,
    slack_of,
)
from gpuledger.analysis.reconcile_pairs import Pair, end_of, pairs
from gpuledger.history.periods import STALE_SECONDS, overlap
from gpuledger.history.records import UsageRecord
from gpuledger.history.scheduler_records import Difference, ScheduledRun, SchedulerRecords
from gpuledger.history.totals import name_of
from gpuledger.inputs.job_files import Contents, JobRun
from gpuledger.inputs.times import Period

ERASED_PREFIX = "erased-"


class _Causes(Causes):
    on_earlier_runs = "an earlier run that Slurm does not list, or a clock that is off"

    def _not_in_the_file(self, parts: list[UsageRecord]) -> str:
        return "Slurm has no record of it: it was purged, or has not reached slurmdbd"


def of(uses: Iterable[UsageRecord], records: SchedulerRecords, period: Period, nodes: Set[str]) -> Iterator[Difference]:
    """Also for the jobs that agree. Times that were not read are left out. `nodes` are those that the books have."""
    of_slurm = [use for use in uses if use.scheduler == "slurm"]
    for cluster, read in records.read.items():
        if read:
            runs = [run for run in records.runs if run.cluster == cluster]
            known = overlap(period, Period(read[0].since, period.until))
            yield from _of_cluster([use for use in of_slurm if use.cluster == cluster], runs, known, read, nodes)


def as_row(difference: Difference) -> dict[str, Any]:
    return {
        "job": difference.job,
        "user": difference.user,
        "allocated_hours": difference.booked / 3600,
        "sacct_hours": difference.scheduled / 3600,
        "difference_hours": (difference.booked - difference.scheduled) / 3600,
        "explanation": difference.explanation,
        "unexplained_hours": difference.unexplained / 3600,
        "cluster": difference.cluster,
    }


def _of_cluster(
    uses: list[UsageRecord], runs: list[ScheduledRun], period: Period, read: list[Period], nodes: Set[str]
) -> Iterator[Difference]:
    settled = min(period.until, read[-1].until - STALE_SECONDS)
    as_jobs = [_as_job(run, settled) for run in runs]
    causes, replaced = (
        _Causes(Contents(as_jobs), period, nodes, ""),
        {run.jobid: run for run in runs if run.replaced_account},
    )
    for pair in pairs(uses, as_jobs):
        parts, own = pair
        since, until = _life(pair)
        if parts and since < period.since - STALE_SECONDS:  # the hub has not read that far back
            continue
        if own and parts and own[-1].unfinished:  # only its start and its GPUs can be checked
            own[-1] = own[-1]._replace(duration=max(own[-1].duration, until - own[-1].began - own[-1].uncounted))
        booked, scheduled = sum(use.held for use in parts), sum(run.gpus * seconds_in(run, period) for run in own)
        if not (parts or scheduled) or not (own or any(a <= since < b - STALE_SECONDS for a, b in read)):
            continue
        explanation, unexplained = _judged(pair, period, causes, booked - scheduled)
        jobid, user, cluster = parts[0][:3] if parts else (own[0].raw_id, own[0].user, own[0].cluster)
        if parts and own and (run := replaced.get(jobid)):
            told = f"its environment named the account {run.replaced_account}, and Slurm's, {run.account}, counts"
            explanation = told if explanation == AGREE else f"{explanation}; {told}"
        job = name_of(parts) if parts and (parts[0].array_id or not own) else own[0].jobid
        yield Difference(job, user, cluster, booked, scheduled, explanation, unexplained, jobid, since, until)


def _as_job(run: ScheduledRun, settled: float) -> JobRun:
    """One that still runs is counted up to a time that its node has surely delivered."""
    start = run.start or run.submit
    length = max(0, (run.end or settled) - start)
    return JobRun(
        run.submit,
        max(0, length - run.suspended),
        run.gpus,
        start,
        jobid=run.array_id or run.jobid,
        raw_id=run.jobid,
        **{name: getattr(run, name) for name in ("user", "partition", "nodes", "account", "cluster", "state")},
        shared_as=run.shared_as,
        unfinished="" if run.end else "open",
        uncounted=min(length, run.suspended),
    )


def _life(pair: Pair) -> Period:
    if pair.parts:
        return Period(min(use.since for use in pair.parts), max(use.until for use in pair.parts))
    return Period(pair.runs[0].began, end_of(pair.runs[-1]))


def _judged(pair: Pair, period: Period, causes: Causes, difference: float) -> tuple[str, float]:
    """The explanation, and the GPU-seconds that no known cause accounts for."""
    parts, runs = pair
    if not (parts and runs):
        if (parts[0].jobid if parts else runs[0].raw_id).startswith(ERASED_PREFIX):
            return "it was erased before it could be matched", 0.0
        explanation = causes.of(pair, difference)
        return explanation, 0.0 if explanation == TOO_SHORT else abs(difference)
    explanation, unexplained = _of_hours(pair, period, causes, difference)
    if payers := list(payer_differences(pair)):
        return "; ".join([*payers, *[explanation] * (explanation != AGREE)]), sum(use.held for use in parts)
    return explanation, unexplained


def _of_hours(pair: Pair, period: Period, causes: Causes, difference: float) -> tuple[str, float]:
    """A known cause has to account for the size of the difference, or it could hide any other."""
    parts, runs = pair
    if not (gpus := max(run.gpus for run in runs)):
        if all(use.source == "process" for use in parts):
            return "worked on GPUs that it was not granted", 0.0
        return "Slurm's record names no GPU, so only its user and account were checked", 0.0
    slack = gpus * slack_of(runs, period)
    if abs(difference) <= slack:
        return AGREE, 0.0
    whole = [run._replace(duration=run.duration + run.uncounted, uncounted=0.0, shared_as="") for run in runs]
    most = sum(run.gpus * seconds_in(run, period) for run in whole)
    least = most - sum(run.gpus * run.uncounted for run in runs)
    as_devices = [_as_a_device(use) for use in parts]
    held = gpus * _life(pair).seconds if runs[0].shared_as else sum(use.held for use in as_devices)
    if (off := max(least - held, held - most)) > slack:
        return causes.of_hours(as_devices, whole, held - most) or "for no known cause", off
    known = (
        MIG_SHARE * any(use.mig for use in parts),
        runs[0].shared_as and shared_gpu(runs[0]),
        SUSPENDED * (most - least > slack),
    )
    return "; ".join(filter(None, known)) or AGREE, 0.0


def _as_a_device(use: UsageRecord) -> UsageRecord:
    """Slurm counts a MIG instance as a GPU."""
    if not (use.mig and use.share):
        return use
    times = {name: getattr(use, name) / use.share for name in ("busy", "idle", "unmeasured")}
    return use._replace(uuid=f"{use.uuid}/{use.mig}", mig="", **times)

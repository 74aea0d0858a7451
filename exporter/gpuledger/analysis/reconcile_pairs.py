"""Finds the scheduler's record of each job in the books. One ID can stand for several jobs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpuledger.history.records import UsageRecord
from gpuledger.history.requeues import runs_of
from gpuledger.history.totals import jobs_of, name_of
from gpuledger.inputs.durations import DAY
from gpuledger.inputs.job_files import JobRun
from gpuledger.jobs.schedulers.slurm_lists import expand

_FINAL_STATES = ("COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "OUT_OF_MEMORY", "DEADLINE")
_MOST_CLUSTERS = 20
"""That can have a job with one ID at one time."""
_LONGEST_REQUEUE = 7 * DAY
"""After so long, the same ID is taken to have come round again."""


class Pair(NamedTuple):
    """Either side may be empty."""

    parts: list[UsageRecord]
    runs: list[JobRun]


def end_of(run: JobRun) -> float:
    return run.began + run.duration + run.uncounted


def short_name(node: str) -> str:
    return node.partition(".")[0].lower()


def nodes_of(runs: Iterable[JobRun]) -> set[str]:
    return {short_name(node) for run in runs for node in expand(run.nodes)}


def pairs(uses: Iterable[UsageRecord], scheduled: Iterable[JobRun]) -> Iterator[Pair]:
    by_id: dict[str, list[Pair]] = defaultdict(list)
    for run in sorted(scheduled, key=lambda run: run.began):
        same_id = by_id[run.raw_id or run.jobid]
        if earlier := next((pair for pair in same_id[:-_MOST_CLUSTERS:-1] if _was_requeued(pair.runs[-1], run)), None):
            earlier.runs.append(run)
        else:
            same_id.append(Pair([], [run]))
    for parts in jobs_of(uses):
        # With no JobIDRaw, an array's task or a part of a heterogeneous job stands under its other name.
        candidates = [pair for name in {parts[0].jobid, name_of(parts)} for pair in by_id.get(name, ())]
        unmatched: list[UsageRecord] = []
        for own in runs_of(parts):
            fit, best = max(((_fit(own, pair), pair) for pair in candidates), key=lambda p: p[0], default=((), None))
            (best.parts if best and fit else unmatched).extend(own)
        if unmatched:
            yield Pair(unmatched, [])
    yield from (pair for same_id in by_id.values() for pair in same_id)


def _was_requeued(before: JobRun, run: JobRun) -> bool:
    is_the_same = (before.cluster, before.user, before.account) == (run.cluster, run.user, run.account)
    follows = -60 <= run.began - end_of(before) < _LONGEST_REQUEUE
    return is_the_same and follows and not before.state.startswith(_FINAL_STATES)


def _fit(parts: list[UsageRecord], pair: Pair) -> tuple[float, ...]:
    """The greater is the better, and it is empty if they are two jobs."""
    first, runs = parts[0], pair.runs
    if first.scheduler not in ("slurm", ""):
        return ()
    since, until = min(use.since for use in parts), max(use.until for use in parts)
    overlap = max(min(until, until if run.unfinished else end_of(run)) - max(since, run.began) for run in runs)
    is_there = short_name(first.node) in nodes_of(runs)
    is_theirs = runs[0].user in ("", first.user)
    is_taken = bool(pair.parts) and (pair.parts[0].user, pair.parts[0].cluster) != (first.user, first.cluster)
    if not is_theirs and (overlap <= 0 or (runs[0].nodes and not is_there and is_taken)):
        return ()
    if overlap < -_LONGEST_REQUEUE:
        return ()
    return overlap > 0, is_there, is_theirs, runs[0].cluster == first.cluster, overlap

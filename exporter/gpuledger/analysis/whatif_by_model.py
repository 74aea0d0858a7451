"""Replays each GPU model's jobs by themselves, and checks the replay of today's size against the recorded waits."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from gpuledger.analysis import coverage, replay, whatif
from gpuledger.analysis.hours_by_model import HoursByModel
from gpuledger.analysis.whatif import Workload
from gpuledger.common import units
from gpuledger.common.errors import Problem
from gpuledger.common.text import counted, listed
from gpuledger.history.base import History
from gpuledger.history.periods import PARTITION_SECONDS
from gpuledger.inputs.job_files import JobRun
from gpuledger.inputs.times import Period

Row = dict[str, Any]
_USUAL_SIZES = (0.75, 1, 1.25, 1.5, 2)
"""Of today's."""


def installed(history: History, period: Period, partitions: Sequence[str], retired: tuple[str, ...]) -> dict[str, int]:
    """By model."""
    among = history.nodes_of(partitions, Period(period.since - PARTITION_SECONDS, period.until)) if partitions else None
    rows = HoursByModel(coverage.of(history.capacity(period, 1), period, retired, None, among), None).document()["rows"]
    return {row["model"]: row["gpus"] for row in rows}


def document(
    workload: Workload, today: dict[str, int], models: Sequence[str], sizes: Sequence[int], policy: replay.Policy
) -> Row:
    """With no `models` it takes all, and with no `sizes` some around each one's own."""
    jobs: dict[str, list[JobRun]] = {}
    for job in workload.jobs:
        jobs.setdefault(job.model, []).append(job)
    started = sorted(name for name, own in jobs.items() if any(job.began >= (workload.opening or 0) for job in own))
    for absent in sorted(set(models) - set(started)):
        raise Problem(
            f"no job started on the model {absent!r:.80}" + (f", only on {listed(started)}" if started else "")
        )
    if not started:
        raise Problem(f"{workload.name} has no job that ran on a GPU in that period and partition")
    parts = [
        _of_model(workload._replace(jobs=jobs[name], notes=[]), name, today.get(name, 0), sizes, policy)
        for name in started
        if name in models or not models
    ]
    rows: list[Row] = [{"model": part["model"]} | row for part in parts for row in part["rows"]]
    heading = whatif.heading(sum(part["replayed"] for part in parts), policy)
    about = {"policy": parts[0]["policy"], "notes": workload.notes, "heading": heading, "source": workload.source}
    replayed = (job for part in parts for job in jobs[part["model"]])
    waits = [job.start - job.arrival for job in replayed if job.start and job.start >= (workload.opening or 0)]
    return rows[0] | {"rows": rows, "recorded": replay.wait_figures(waits), "models": parts} | about


def _of_model(workload: Workload, model: str, today: int, sizes: Sequence[int], policy: replay.Policy) -> Row:
    size = today or math.ceil(max(job.gpus for job in workload.jobs))
    sizes = sizes or sorted({max(1, round(size * factor)) for factor in _USUAL_SIZES})
    found = whatif.replayed(workload, sizes, policy)
    # As things were, so without the policy's savings.
    check = replay.replay(workload.jobs, today, replay.Policy(policy.backfill), workload.opening) if today else None
    found |= {"model": model, "gpus_today": today, "replay_of_today": check}
    errors = {
        name: None
        if check is None or None in (check[key], found["recorded"][key])
        else check[key] - found["recorded"][key]
        for name, key in (("mean_error_seconds", "mean_wait_seconds"), ("p90_error_seconds", "p90_wait_seconds"))
    }
    found |= errors
    return found | {"notes": [*_on_the_check(found), *found["notes"]]}


def _on_the_check(found: Row) -> Iterator[str]:
    if (error := found["mean_error_seconds"]) is None:
        return
    ours, theirs = found["replay_of_today"], found["recorded"]
    way = f"{units.duration(abs(error))} too {'long' if error > 0 else 'short'}" if abs(error) >= 1 else "the same"
    yield (
        f"On today's {counted(found['gpus_today'], 'GPU')}, the replay's mean wait is "
        f"{units.duration(ours['mean_wait_seconds'])} and the recorded one "
        f"{units.duration(theirs['mean_wait_seconds'])}, "
        f"so it is {way}. Nine jobs in ten wait up to {units.duration(ours['p90_wait_seconds'])} in the replay, "
        f"and waited up to {units.duration(theirs['p90_wait_seconds'])}."
    )
    if ours["mean_wait_seconds"] < theirs["mean_wait_seconds"] / 2 - 60:
        yield (
            "So most of the real wait was for something that the replay lacks, such as CPUs, whole nodes, limits or "
            "drained nodes. More GPUs alone may not end it."
        )

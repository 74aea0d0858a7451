"""The books' allocated hours beside the scheduler's, job by job, with the reason for each difference."""

from collections import Counter
from collections.abc import Iterable, Iterator, Set
from typing import Any

from gpuledger.analysis import slurm_differences, slurm_notes
from gpuledger.analysis.reconcile_causes import AGREE as AGREE
from gpuledger.analysis.reconcile_causes import PAYER_FIELDS, TOO_SHORT, Causes, payer_differences, seconds_in
from gpuledger.analysis.reconcile_pairs import Pair, pairs
from gpuledger.common import units
from gpuledger.common.errors import Problem
from gpuledger.history.base import EVERYTHING, Filters, History
from gpuledger.history.masking import MaskedHistory
from gpuledger.history.records import UsageRecord
from gpuledger.history.scheduler_records import JOBS
from gpuledger.history.totals import name_of
from gpuledger.inputs import job_files
from gpuledger.inputs.job_cells import GpuShares
from gpuledger.inputs.job_files import Contents, JobRun
from gpuledger.inputs.times import Clock, Period

FILTER_FIELDS = PAYER_FIELDS
"""Those that both sides have."""
_ZONE_STEP, _ZONE_SLACK = 900, 15


def document(
    history: History, path: str, period: Period, filters: Filters, clock: Clock, shares: GpuShares | None = None
) -> dict[str, Any]:
    """`path` has the output of sacct."""
    uses = list(history.uses(period))  # unfiltered, or a job under the wrong user would seem to be missing
    names = {name for use in uses for name in (use.jobid, use.array_id)}
    file = job_files.load(path, clock.zone, clock.now, shares, names)
    if not (file.columns & {"jobid", "jobidraw"} and "start" in file.columns):
        raise Problem(f"{path} needs the columns JobID and Start")
    for field in sorted(filters.keys() - file.columns):
        raise Problem(f"{path} needs the column {field.capitalize()} for --{field}")
    if isinstance(history, MaskedHistory):
        file.jobs = history.masked_runs(file.jobs)
    for field, values in filters.items():
        for absent in sorted(set(values) - {getattr(record, field) for side in (uses, file.jobs) for record in side}):
            raise Problem(f"neither {history.name} nor {path} has a GPU job of the {field} {absent!r:.80}")
    nodes = {device.node for device in history.devices(period)}
    paired, when = list(pairs(uses, file.jobs)), clock.describe(period)
    shift = _zone_shift(paired, period)
    if not (rows := _rows(paired, file, period, filters, nodes, shift)):
        raise Problem(f"neither {history.name} nor {path} has a GPU job from {when}")
    notes = list(file.notes())
    if unchecked := [field for field in PAYER_FIELDS if field not in file.columns]:
        notes.append(f"Not checked, for lack of its column: {', '.join(unchecked)}.")
    if shift:
        notes.append(f"{shift.capitalize()}.")
    differing = sum(row["explanation"] not in (AGREE, TOO_SHORT) for row in rows)
    return {"period": when, "rows": rows, "total": _total(rows), "differing": differing, "notes": notes}


def of_the_hub(history: History, period: Period, filters: Filters, clock: Clock) -> dict[str, Any]:
    """With the records that the hub has read from Slurm."""
    if not (records := history.scheduled(period)):
        raise Problem(
            f"{history.name} has no records from Slurm, or none yet: give --reconcile a file with sacct's output"
        )
    uses, when = list(history.uses(period)), clock.describe(period)
    passing = {(r.cluster, r.jobid) for side in (uses, records.runs) for r in side if _passes(r, filters)}
    found = slurm_differences.of(uses, records, period, {device.node for device in history.devices(period)})
    rows = [slurm_differences.as_row(each) for each in found if (each.cluster, each.jobid) in passing]
    view = history.scheduler_view(period)
    notes = slurm_notes.on_unknown([each for each in view.unknown if each.subject == JOBS] if view else [])
    if not rows:
        raise Problem(" ".join([f"{history.name} has no such GPU job of Slurm's from {when}.", *notes]).rstrip("."))
    rows.sort(key=lambda row: (row["explanation"] == AGREE, -row["unexplained_hours"], -abs(row["difference_hours"])))
    differing = sum(bool(row["unexplained_hours"]) for row in rows)
    return {"period": when, "rows": rows, "total": _total(rows), "differing": differing, "notes": notes}


def _total(rows: list[dict[str, Any]]) -> dict[str, float]:
    return {key: sum(row[key] for row in rows) for key in ("allocated_hours", "sacct_hours", "difference_hours")}


def _passes(record: object, filters: Filters) -> bool:
    return all(getattr(record, field) in values for field, values in filters.items())


def reconcile(uses: Iterable[UsageRecord], scheduled: Iterable[JobRun], period: Period) -> list[dict[str, Any]]:
    """The largest difference comes first."""
    file = Contents(list(scheduled))
    return _rows(pairs(uses, file.jobs), file, period, EVERYTHING, set(), "")


def _zone_shift(paired: Iterable[Pair], period: Period) -> str:
    """A sentence if most jobs lie the same whole quarters of an hour from where the books have them."""
    shifts = Counter[int]()
    for parts, runs in paired:
        if parts and len(runs) == 1 and (since := min(use.since for use in parts)) > period.since:
            late = runs[0].began - since
            has_its_length = abs(max(use.until for use in parts) - since - runs[0].duration) < _ZONE_SLACK
            if has_its_length and abs(late - (steps := round(late / _ZONE_STEP)) * _ZONE_STEP) < _ZONE_SLACK:
                shifts[steps] += 1
    if not shifts or not (steps := shifts.most_common(1)[0][0]):
        return ""
    by = f"{units.duration(abs(steps) * _ZONE_STEP)} {'later' if steps > 0 else 'earlier'}"
    return f"the file's times are {by} than the books': give --timezone the zone that sacct ran in"


def _rows(
    paired: Iterable[Pair], file: Contents, period: Period, filters: Filters, nodes: Set[str], shift: str
) -> list[dict[str, Any]]:
    causes, rows = Causes(file, period, nodes, shift), []
    for parts, runs in _chosen(paired, filters):
        # Where the file does not say how long a running job had lasted, only its start and GPUs can be checked.
        if parts and runs and runs[-1].unfinished == "open":
            runs[-1] = runs[-1]._replace(duration=max(runs[-1].duration, max(u.until for u in parts) - runs[-1].began))
        booked, billed = sum(use.held for use in parts), sum(run.gpus * seconds_in(run, period) for run in runs)
        if parts or billed:
            rows.append(
                {
                    "job": name_of(parts) if parts else runs[0].jobid or runs[0].raw_id,
                    "user": parts[0].user if parts else runs[0].user,
                    "allocated_hours": booked / 3600,
                    "sacct_hours": billed / 3600,
                    "difference_hours": (booked - billed) / 3600,
                    "explanation": causes.of(Pair(parts, runs), booked - billed),
                }
            )
    return sorted(rows, key=lambda row: (row["explanation"] == AGREE, -abs(row["difference_hours"])))


def _chosen(paired: Iterable[Pair], filters: Filters) -> Iterator[Pair]:
    """A job whose payer is in dispute is shown whole if either side passes."""
    for pair in paired:
        chosen = Pair([u for u in pair.parts if _passes(u, filters)], [r for r in pair.runs if _passes(r, filters)])
        if any(chosen):
            yield pair if any(payer_differences(pair)) else chosen

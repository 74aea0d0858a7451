"""Finds Slurm's record of a run in the books."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from gpuledger.history.records import UsageRecord
from gpuledger.history.scheduler_records import FOREVER, ScheduledRun, SchedulerRecords
from gpuledger.inputs.times import Clock

_SKEW_SECONDS = 300
_FIELDS = ("submitted", "eligible", "wait_seconds", "qos", "time_limit_seconds", "state", "exit_code")


class RunRecords:
    def __init__(self, records: SchedulerRecords | None) -> None:
        self._runs: dict[tuple[str, str], list[ScheduledRun]] = defaultdict(list)
        for run in records.runs if records else ():
            self._runs[run.jobid, run.cluster].append(run)

    def of(self, parts: Sequence[UsageRecord]) -> ScheduledRun | None:
        """Of those with its ID, the last that it shares time with. A quick requeue is one run in the books."""
        since, until = min(use.since for use in parts), max(use.until for use in parts)

        def shared(run: ScheduledRun) -> float:
            return min(until, run.end or FOREVER) - max(since, run.start or FOREVER)

        same_id = self._runs.get((parts[0].jobid, parts[0].cluster), ()) if parts[0].scheduler == "slurm" else ()
        if within := [run for run in same_id if shared(run) > ((run.end or until) - (run.start or 0)) / 2]:
            return max(within, key=lambda run: run.submit)
        return max((run for run in same_id if shared(run) > -_SKEW_SECONDS), key=shared, default=None)


def as_row(run: ScheduledRun | None, clock: Clock) -> dict[str, Any]:
    """All are None where the record is not known."""
    if run is None:
        return dict.fromkeys(_FIELDS)
    wait = max(0, run.start - run.eligible) if run.start and run.eligible else None
    times = clock.iso(run.submit), run.eligible and clock.iso(run.eligible), wait
    return dict(
        zip(_FIELDS, (*times, run.qos, run.time_limit, run.state, run.exit_code if run.end else None), strict=True)
    )

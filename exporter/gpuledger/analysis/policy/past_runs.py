"""The evidence that the hub would have had on a past run, at any moment of it.

History has stretches of minutes. Work in one is taken to fill it, so a replay never finds a job idle too soon.
"""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, groupby, pairwise
from operator import attrgetter

from gpuledger.analysis.policy import evidence
from gpuledger.analysis.policy.evidence import GpuEvidence, JobEvidence, Work
from gpuledger.definitions import wasted
from gpuledger.history.records import UsageRecord
from gpuledger.history.scheduler_records import ScheduledRun
from gpuledger.settings.config import Config

_GAP_SECONDS, _BETWEEN_RUNS_SECONDS = 1, 90
_NEARLY_ALL = 0.999


class _Track:
    """One device's stretches, each with how things stood at its start."""

    def __init__(self, stretches: list[UsageRecord], was_suspended: bool, stuck_after: float) -> None:
        self.stretches = sorted(stretches, key=attrgetter("since"))
        # Prometheus leaves out a step between two scrapes, and has its time in the next.
        for number, (use, after) in enumerate(pairwise(self.stretches[:])):
            if 0 < after.since - use.until <= _BETWEEN_RUNS_SECONDS:
                self.stretches[number] = use._replace(until=after.since)
        self._starts = [use.since for use in self.stretches]
        self._before: list[tuple[float | None, float | None, float | None]] = []
        """The times quiet, stuck and measured. None for one that does not go on in this stretch."""
        quiet = stuck = measured = blind = 0.0
        end = -math.inf
        for use in self.stretches:
            if use.since > end + _GAP_SECONDS:
                quiet = stuck = measured = 0
            length, end = use.until - use.since, use.until
            # Only its being dormant tells that a stretch had no other work, and no suspension.
            is_doubtful = was_suspended or (use.other_work_at or 0) > use.since
            is_silent = not use.busy and (not is_doubtful or use.dormant >= _NEARLY_ALL * use.idle)
            is_stuck = use.stuck >= _NEARLY_ALL * use.busy > 0
            stuck = stuck or stuck_after
            self._before.append(
                (quiet if is_silent else None, stuck if is_stuck else None, None if use.unmeasured else measured)
            )
            # As on the node, a short blind spell does not end the quiet time.
            blind = blind + length * use.unmeasured / (use.held or 1) if quiet else 0
            quiet = quiet + length * use.idle / (use.held or 1) if is_silent and blind < Config().dormant_after else 0
            stuck, measured = stuck + length if is_stuck else 0, 0 if use.unmeasured else measured + length

    def latest(self, at: float) -> int:
        return bisect_left(self._starts, at) - 1

    def at(self, number: int, at: float) -> GpuEvidence:
        use = self.stretches[number]
        passed = min(at, use.until) - use.since
        quiet, stuck, measured = self._before[number]
        times = (
            0 if quiet is None else quiet + (0 if use.unmeasured else passed),
            0 if stuck is None else stuck + passed,
            0 if measured is None else measured + passed,
        )
        share = use.share or (use.held / (use.until - use.since) if use.until > use.since else 1)
        return GpuEvidence(use.node, use.uuid, use.uuid, share, use.source, min(at, use.until), *times)


class PastRun:
    def __init__(self, stretches: list[UsageRecord], records: Sequence[ScheduledRun], stuck_after: float) -> None:
        self.first, self.since = stretches[0], stretches[0].since
        self.until = max(use.until for use in stretches)
        self._record = next(
            (r for r in records if (r.start or 0) <= self.until and self.since <= (r.end or math.inf)), None
        )
        by_device = defaultdict(list)
        for use in stretches:
            by_device[use.node, use.uuid, use.mig].append(use)
        was_suspended = bool(self._record and self._record.suspended)
        self._tracks = [_Track(own, was_suspended, stuck_after) for own in by_device.values()]
        self._stretches = stretches
        self._other_work_at = math.inf if was_suspended else max(use.other_work_at or 0 for use in stretches)
        self._work = Work((use.since, use.until, use.busy, use.idle) for use in stretches)
        self.models = {use.model for use in stretches}
        self.is_faulty = False

    def after(self, at: float) -> tuple[float, float]:
        """The GPU-seconds that it held after that time, and that it worked."""
        shares = [
            (use, min(1, (use.until - at) / ((use.until - use.since) or 1)))
            for use in self._stretches
            if use.until > at
        ]
        return sum(share * use.held for use, share in shares), sum(s * (use.busy - use.stuck) for use, s in shares)

    def at(self, at: float, step: float, window: float) -> JobEvidence | None:
        """`window` is the longest that a rule looks back."""
        gpus, doubt, elsewhere = [], evidence.FAULTY * self.is_faulty, math.inf
        for track in self._tracks:
            if (number := track.latest(at)) < 0:
                continue
            gpu = track.at(number, at)
            if gpu.until >= at - _GAP_SECONDS:
                gpus.append(gpu)
            elif gpu.is_granted and number + 1 < len(track.stretches):
                doubt = f"its node {gpu.node} has no record of that time"
            else:
                elsewhere = min(elsewhere, at - gpu.until + gpu.quiet)
        if not gpus:
            return None
        first, record = self.first, self._record
        return JobEvidence(
            **{name: getattr(first, name) for name in ("cluster", "jobid", "array_id", "user", "scheduler")},
            account=first.account,
            partition=first.partition,
            gpus=gpus,
            poll_interval=step,
            reported_at=at,
            qos=first.qos,
            doubt=doubt if all(wasted.is_for_its_owner(gpu.source) for gpu in gpus) else evidence.UNPROVEN,
            is_interactive=bool(record and record.is_interactive) or evidence.is_notebook(first.app),
            quiet_elsewhere=elsewhere,
            work=self._work if self._other_work_at < at - window else None,
        )


def sketch(use: UsageRecord) -> JobEvidence:
    """Enough to tell which rules apply to its job."""
    names = ("cluster", "jobid", "array_id", "user", "scheduler", "account", "partition", "qos")
    return JobEvidence(**{name: getattr(use, name) for name in names}, gpus=[], poll_interval=0, reported_at=0)


def runs_in(stretches: Iterable[UsageRecord]) -> Iterator[list[UsageRecord]]:
    """Each job's, apart. A requeued job's next run has another start, and comes after a pause."""
    for _, own in groupby(sorted(stretches, key=lambda use: (use[:3], use.since)), lambda use: use[:3]):
        run: list[UsageRecord] = []
        end, starts = math.inf, set[float]()
        for use in own:
            if use.since > end + _BETWEEN_RUNS_SECONDS and use.run_started not in starts:
                yield run
                run, starts = [], set()
            end = max(end, use.until) if run else use.until
            run.append(use)
            starts.add(use.run_started)
        yield run


class Intervals:
    """How many of them hold a moment."""

    def __init__(self, intervals: Sequence[tuple[float, float]]) -> None:
        changes = sorted((at, step) for since, until in intervals for at, step in ((since, 1), (until, -1)))
        self._times, self._counts = [at for at, _ in changes], list(accumulate((s for _, s in changes), initial=0))

    def count(self, at: float) -> int:
        return self._counts[bisect_right(self._times, at)]

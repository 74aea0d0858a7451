"""Sums over uses, with the parts of each job put together."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter

from gpuledger.definitions.idle import efficiency, was_used
from gpuledger.history.records import UsageRecord
from gpuledger.history.requeues import runs_of

UNSEEN_JOBS = "(not scraped)"


@dataclass(slots=True)
class Totals:
    jobs: int = 0
    gpus_allocated: int = 0
    gpus_used: int = 0
    busy: float = 0.0
    idle: float = 0.0
    unmeasured: float = 0.0
    dormant: float = 0.0
    joules: float = 0.0
    metered: int = 0
    """How many of the uses had an energy reading."""
    other_work_at: float | None = None
    unmetered: float = 0.0
    """The seconds held on cards that have no energy reading."""
    stuck: float = 0.0
    """A part of `busy`."""

    @property
    def held(self) -> float:
        return self.busy + self.idle + self.unmeasured

    @property
    def efficiency(self) -> float | None:
        return efficiency(self.busy, self.idle, self.stuck)

    def add_time(self, use: UsageRecord) -> None:
        self.busy += use.busy
        self.idle += use.idle
        self.unmeasured += use.unmeasured
        self.dormant += use.dormant
        self.stuck += use.stuck
        if use.joules is not None:
            self.joules += use.joules
            self.metered += 1
        else:
            self.unmetered += use.held
        if use.other_work_at is not None:
            self.other_work_at = max(use.other_work_at, self.other_work_at or 0)

    def add(self, other: "Totals") -> None:
        self.jobs += other.jobs
        self.gpus_allocated += other.gpus_allocated
        self.gpus_used += other.gpus_used
        self.busy += other.busy
        self.idle += other.idle
        self.unmeasured += other.unmeasured
        self.dormant += other.dormant
        self.stuck += other.stuck
        self.joules += other.joules
        self.metered += other.metered
        self.unmetered += other.unmetered


def jobs_of(uses: Iterable[UsageRecord]) -> Iterator[list[UsageRecord]]:
    """Each job's uses, from all its nodes. Another user's or another cluster's job of the same ID is another job."""
    for _, same_id in groupby(uses, itemgetter(0)):
        parts = list(same_id)
        if len(parts) == 1:
            yield parts
            continue
        jobs: dict[tuple[str, str], list[UsageRecord]] = {}
        for use in parts:
            jobs.setdefault((use.user, use.cluster), []).append(use)
        yield from jobs.values()


def by_device(uses: Iterable[UsageRecord]) -> list[list[UsageRecord]]:
    devices: dict[tuple[str, str, str], list[UsageRecord]] = {}
    for use in uses:
        devices.setdefault((use.node, use.uuid, use.mig), []).append(use)
    return list(devices.values())


def of_job(parts: list[UsageRecord]) -> Totals:
    totals = Totals(jobs=int(bool(parts[0].jobid)))
    for use in parts:
        totals.add_time(use)
    if parts[0].jobid:
        totals.gpus_used, totals.gpus_allocated = _gpus(main_run(runs_of(parts)))
    return totals


def main_run(runs: list[list[UsageRecord]]) -> list[UsageRecord]:
    """The run by which a requeued job's GPUs are counted: the last of those that used the most."""
    return runs[0] if len(runs) == 1 else max(reversed(runs), key=_gpus)


def _gpus(run: list[UsageRecord]) -> tuple[int, int]:
    """Used, and held."""
    devices = by_device(run)
    return sum(any(map(was_used, uses)) for uses in devices), len(devices)


def name_of(parts: list[UsageRecord]) -> str:
    return next((use.array_id for use in parts if use.array_id), parts[0].jobid or UNSEEN_JOBS)


def app_of(parts: list[UsageRecord]) -> str:
    """The name that was learnt last."""
    return max(parts, key=lambda use: (bool(use.app), use.until)).app

"""Reads the runs that advice rests on, and no more of them than it needs."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice

from gpuledger.analysis import runs
from gpuledger.analysis.runs import Run
from gpuledger.history.base import Filters, History
from gpuledger.history.records import JobName, UsageRecord
from gpuledger.inputs.durations import DAY
from gpuledger.inputs.times import Period

MOST_RECORDS = 30_000
"""Of evidence. A record is one job's use of one GPU and, from Prometheus, on one day."""
_MOST_TRIES = 8
_NEXT_SCRAPE_SECONDS = 600


class Evidence:
    def __init__(self, history: History, period: Period) -> None:
        self._history, self._period = history, period
        self.devices, self.statuses = history.devices(period), history.seats()
        self._devices = {(device.uuid, device.mig): device for device in self.devices}
        self._running = {(status.array_id or status.jobid, status.user) for status in self.statuses}
        self.since = period.since
        """From when on all the evidence that was wanted has been read."""

    def is_running(self, run: Run) -> bool:
        return (run.job, run.user) in self._running

    def goes_on(self, run: Run) -> bool:
        """After the period."""
        return run.life.until >= self._period.until and run.name in self._later_jobs

    @cached_property
    def _later_jobs(self) -> set[JobName]:
        until = self._period.until
        return {use[:3] for use in self._history.uses(Period(until, until + _NEXT_SCRAPE_SECONDS))}

    def each(self, filters: Filters) -> Iterator[Run]:
        """One at a time, and without their hosts."""
        return self._runs(self._history.uses(self._period, filters), self._period)

    def latest(self, filters: Filters) -> list[Run]:
        """All of the period's or, if those are too many, those of its last part."""
        (since, until), length = self._period, min(DAY, self._period.seconds)
        part, too_long, found = Period(until, until), math.inf, list[UsageRecord]()
        for _ in range(_MOST_TRIES):
            tried = self._period if length >= self._period.seconds else Period(until - length, until)
            uses = list(islice(self._history.uses(tried, filters), MOST_RECORDS + 1))
            if len(uses) > MOST_RECORDS:
                too_long = tried.seconds
            else:
                part, found = tried, uses
                if part.since == since or len(uses) > MOST_RECORDS / 2:
                    break
            aimed = length * 0.75 * MOST_RECORDS / max(len(uses), 1e-9)
            length = aimed if too_long == math.inf else part.seconds + (too_long - part.seconds) / (2 if found else 4)
        self.since = max(self.since, part.since)
        return self.with_hosts(list(self._runs(found, part)), filters)

    def with_hosts(self, listed: list[Run], filters: Filters) -> list[Run]:
        if not listed:
            return []
        lives = Period(min(run.life.since for run in listed), max(run.life.until for run in listed))
        return runs.with_hosts(listed, self._history.host_totals(lives, filters))

    def _runs(self, uses: Iterable[UsageRecord], period: Period) -> Iterator[Run]:
        for run in runs.runs(uses, self._devices):
            is_cut = run.life.since <= period.since or self.is_running(run) or self.goes_on(run)
            yield run._replace(is_whole=False) if is_cut else run

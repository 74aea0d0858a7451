"""When a silent node came back, and with what counters.

A daemon that is slow to start first serves the counters that it saved. They then leap by its whole downtime, and a
step that sees the leap counts that time, however long it was.
"""

from collections import Counter, defaultdict
from functools import cache
from typing import NamedTuple

from gpuledger.backfill.scrapes import Scrapes
from gpuledger.backfill.stretches import split
from gpuledger.backfill.trends import CARD_TIME
from gpuledger.common.promql import quoted, select
from gpuledger.history.client import Client, pick
from gpuledger.history.periods import STALE_SECONDS
from gpuledger.history.window import Target
from gpuledger.inputs.durations import DAY
from gpuledger.inputs.times import Period

_START_SECONDS = 600
"""By then a daemon has booked its first interval, even if its driver hangs."""


class Leap(NamedTuple):
    scrapes: Period
    """From the first with the saved counters to the first without."""
    booked_until: float
    """How far the saved counters reached."""


class Returns:
    def __init__(self, client: Client, matchers: str, now: float) -> None:
        self._client, self._matchers, self._now = client, matchers, now
        self._scrapes = cache(lambda period: Scrapes(client, matchers, period))
        self._heard, self._starting = cache(self._find_heard), cache(self._find_starting)

    def _find_heard(self, since: float) -> set[Target]:
        return set(map(pick, self._client.series(select("gpuledger_build_info", self._matchers), since, self._now)))

    def first_scrape(self, target: Target, since: float) -> float | None:
        for day in split(Period(since, self._now), DAY):
            if target not in self._heard(day.since):
                break
            if first := self._scrapes(day).first(target):
                return first
        return None

    def _find_starting(self, since: float) -> set[Target]:
        read = select("gpuledger_collector_success", 'collector="devices"', self._matchers)
        query = f"min_over_time({read}[{_START_SECONDS + 1}s]) == 0"
        return {pick(labels) for labels, _ in self._client.instant(query, since + _START_SECONDS)}

    def leap(self, target: Target, first: float) -> Leap | None:
        """`first` is the time of the first scrape after a silence."""
        if target not in self._starting(first // _START_SECONDS * _START_SECONDS):
            return None
        counter = select(CARD_TIME.counter, f"cluster={quoted(target[0])}", f"instance={quoted(target[1])}")
        totals: dict[float, Counter[str]] = defaultdict(Counter)
        rows = self._client.samples(f"{counter}[{_START_SECONDS + 1}s]", time=first + _START_SECONDS)
        for labels, samples in rows.items():
            for at, seconds in samples:
                totals[at].update({dict(labels).get("uuid", ""): seconds})
        for at in sorted(totals):
            gained = max((totals[at][card] - saved for card, saved in totals.get(first, Counter()).items()), default=0)
            if gained - (at - first) > STALE_SECONDS:
                return Leap(Period(first, at), at - gained)
        return None

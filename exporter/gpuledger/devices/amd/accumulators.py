"""From two tables to what the card did between them."""

import time

from gpuledger.devices.amd.metrics_table import Table, Values
from gpuledger.devices.range_check import RangeCheck

_WRAP = 1 << 32
"""The sums of a whole card wrap here after 12 busy hours. Wider ones gain far less between two readings."""
_LONGEST_EXTRA_TICKS = 60_000
_MOST_CONTRADICTIONS = 10
"""The spot value lags, so for a few readings it may show work that the sum no longer does."""
_MOST = 1.1
"""The firmware samples on a clock of its own, so a full load can come to a little more than all of the time."""


class Span:
    """The time between two tables. Where there is no earlier one, each share is that of the moment."""

    def __init__(self, table: Table, before: "Span | None", check: RangeCheck) -> None:
        self.table, self._check = table, check
        self._read_at = time.monotonic()
        self._earlier = before.table if before else Table()
        self.seconds = self._read_at - before._read_at if before else 0.0
        self._ticks = _ticks_between(self._earlier, table)
        if self._ticks > 1000 * self.seconds + _LONGEST_EXTRA_TICKS:  # the counters have restarted with the card
            self._ticks = 0
        self.summed_busy = self._gain(table.busy_sum, self._earlier.busy_sum, 100)
        self._contradictions: int = 0 if self.summed_busy or not before else before._contradictions
        self._contradictions += self.summed_busy == 0 and bool(table.busy_percent)
        if not self.has_sum:
            self.summed_busy = None

    @property
    def has_sum(self) -> bool:
        """One that stands still under work would make a busy job look idle."""
        table = self.table
        has_clock = table.ticks is not None or table.nanoseconds is not None
        return table.busy_sum is not None and has_clock and self._contradictions < _MOST_CONTRADICTIONS

    def busy(self) -> float | None:
        if self.summed_busy is None:
            return self._check.percent("utilization", self.table.busy_percent)
        return self.summed_busy

    def memory_active(self) -> float | None:
        total = self.table.memory_sum if self.has_sum else None
        return self._share(total, self._earlier.memory_sum, self.table.memory_percent)

    def engine_busy(self, partition: int = 0) -> float | None:
        """Of the busiest video or JPEG engine, which have no sums."""
        engines = self.table.engine_percents
        percents = set(engines[partition]) - {None} if partition < len(engines) else ()
        return self._check.percent("utilization", max(filter(None, percents), default=0)) if percents else None

    def dies_busy(self, dies: range) -> float | None:
        """Their mean."""
        sums, earlier, percents = self.table.die_sums, self._earlier.die_sums, self.table.die_percents
        total = 0.0
        for die in dies:
            if (share := self._share(_at(sums, die), _at(earlier, die), _at(percents, die))) is None:
                return None
            total += share
        return total / len(dies)

    def throttled(self) -> list[float | None]:
        """The share for each of the table's `throttled_ticks`."""
        counters = enumerate(self.table.throttled_ticks)
        return [self._gain(ticks, _at(self._earlier.throttled_ticks, at), 1) for at, ticks in counters]

    def _share(self, total: int | None, earlier: int | None, percent: int | None) -> float | None:
        share = self._gain(total, earlier, 100)
        return self._check.percent("utilization", percent) if share is None else share

    def _gain(self, total: int | None, earlier: int | None, most_in_a_tick: int) -> float | None:
        if total is None or earlier is None or not self._ticks:
            return None
        share = self._check.within("accumulator", (total - earlier) % _WRAP / most_in_a_tick / self._ticks, _MOST)
        return share and min(1.0, share)


def _ticks_between(earlier: Table, table: Table) -> float:
    if earlier.ticks is not None and table.ticks is not None:
        return (table.ticks - earlier.ticks) % _WRAP
    if earlier.nanoseconds is not None and table.nanoseconds is not None:
        return max(0, table.nanoseconds - earlier.nanoseconds) / 1e6
    return 0


def _at(values: Values, index: int) -> int | None:
    return values[index] if index < len(values) else None

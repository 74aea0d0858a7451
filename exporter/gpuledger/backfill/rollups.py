"""The rules that sum other rules. Each gets what its source holds, or is about to get, beyond what it recorded.

So a roll-up that was never taken is made up for, and so is one that was taken before its source was repaired.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise

from gpuledger.assets.recording import GROUPINGS, SUM_OFFSETS
from gpuledger.backfill.additions import Additions
from gpuledger.backfill.trends import (
    ADDED,
    CARD_TIME,
    LABEL,
    LIVE,
    STEP_RULES,
    USER_RULES,
    USER_TIME,
    StepRule,
    moments,
    summed,
)
from gpuledger.common.promql import select
from gpuledger.history.client import Client, Series
from gpuledger.inputs.durations import DAY, seconds
from gpuledger.inputs.times import Period

_REGROUPED = [StepRule(level, rule.name) for level in GROUPINGS for rule in USER_RULES]
_STEMS = [rule.record.removesuffix("1m") for rule in (*STEP_RULES, *_REGROUPED)]
_WITNESS = CARD_TIME.record.removesuffix("1m")
"""It has few series and always some, and runs with all the other roll-ups of its grain."""
_SOURCES = {"1h": "1m", "1d": "1h"}
_REGROUPED_SECONDS = 600
_SEARCHED_SECONDS = 30 * DAY
"""How far around the period a roll-up is looked for, which tells when the others were due."""
_SETTLED_SECONDS = 300
"""A roll-up that was due this long ago has been stored, or was missed."""


class Rollups:
    def __init__(self, client: Client, matchers: str, additions: Additions, horizon: float, now: float) -> None:
        """No sample is added at or after `horizon`."""
        self._client, self._matchers, self._additions = client, matchers, additions
        self._horizon, self._settled = horizon, now - _SETTLED_SECONDS

    def _recorded(self, name: str, period: Period, grouping: str = f"without ({LABEL}, shard)") -> dict[Series, float]:
        query = f"sum {grouping} ({summed(select(name, self._matchers), period)})"
        return self._client.by_series(query, period.until)

    def _make_up(self, name: str, window: Period, source: dict[Series, float]) -> bool:
        """Whether anything was lacking. A zero counts too, since the dashboards tell it from no data."""
        recorded, at = self._recorded(name, window) if source else {}, self._time_in(window)
        lacking = {
            (name, series, at): total - recorded.get(series, 0)
            for series, total in source.items()
            if series not in recorded or total - recorded[series] > max(1e-6, 1e-9 * total)
        }
        self._additions.add(lacking)
        return bool(lacking)

    def _time_in(self, window: Period) -> int:
        return math.floor(min(window.until, self._horizon - 1))

    def _is_closed(self, window: Period) -> bool:
        return window.until <= self._settled and self._time_in(window) > window.since

    def regroup(self, period: Period) -> int:
        """Makes up for the minutes in which the users' steps were not summed. Returns for how many stretches."""
        offset, grid = seconds(SUM_OFFSETS["1m"]), _REGROUPED_SECONDS
        around = Period(period.since - 2 * grid, period.until + 2 * grid)
        taken, steps = (
            moments(self._client, select(rule.record, LIVE, self._matchers, rule.one_state), around)
            for rule in (USER_TIME._replace(level="model"), USER_TIME)
        )
        edges = (_edge_near(grid * n, taken) for n in range(int(period.since // grid), int(period.until // grid) + 2))
        count = 0
        for window in (Period(*pair) for pair in pairwise(edges)):
            source = Period(window.since - offset, window.until - offset)
            is_whole = 60 * _count(taken, window) > window.seconds - 0.01
            if not is_whole and _count(steps, source) and self._is_closed(window):
                count += sum(self._regroup(rule, window, source) for rule in _REGROUPED) > 0
        return count

    def _regroup(self, rule: StepRule, window: Period, source: Period) -> bool:
        sums = self._recorded(StepRule("user", rule.name).record, source, f"by (cluster, {rule.level}, state)")
        return self._make_up(rule.record, window, sums)

    def roll_up(self, grain: str, period: Period) -> int | None:
        """Returns how many were lacking something, or None if Prometheus has not shown when it takes them."""
        length, offset, finer = seconds(grain), seconds(SUM_OFFSETS[grain]), _SOURCES[grain]
        taken = self._taken(grain, Period(period.since - _SEARCHED_SECONDS, period.until + _SEARCHED_SECONDS))
        if not taken:
            return None
        # A step reaches the daily roll-up by way of an hourly one, which is up to an hour later.
        reach = Period(period.since, period.until + offset + (0 if finer == "1m" else 3600) + _REGROUPED_SECONDS)
        added, count = self._added(finer, reach, offset + length), 0
        for window in (Period(*pair) for pair in pairwise(_edges(taken, length, reach))):
            source, is_missed = Period(window.since - offset, window.until - offset), not _count(taken, window)
            if reach.share_of(*window) and self._is_closed(window) and (is_missed or _count(added, source)):
                count += self._roll_up(grain, window, source, is_missed)
        return count

    def _roll_up(self, grain: str, window: Period, source: Period, is_missed: bool) -> bool:
        was_lacking = False
        for stem in _STEMS:
            sums = self._recorded(stem + _SOURCES[grain], source)
            for series, total in self._additions.sums(stem + _SOURCES[grain], source).items():
                sums[series] = sums.get(series, 0) + total
            was_lacking |= (is_lacking := self._make_up(stem + grain, window, sums))
            if is_lacking and is_missed and stem + grain == _WITNESS + "1h":
                # The dashboards call a week partial by counting this rule's own samples.
                busy = [series for series in sums if ("state", "busy") in series]
                self._additions.add({(stem + grain, own, self._time_in(window)): 0 for own in busy}, is_marked=False)
        return was_lacking

    def _samples(self, selector: str, period: Period) -> Iterator[tuple[float, float]]:
        for piece in period.pieces(7 * DAY):
            for samples in self._client.samples(f"{selector}[{piece.seconds + 1:.0f}s]", time=piece.until).values():
                yield from samples

    def _taken(self, grain: str, period: Period) -> list[float]:
        samples = self._samples(select(_WITNESS + grain, LIVE, self._matchers), period)
        return sorted({at for at, value in samples if value})

    def _added(self, grain: str, period: Period, before: float) -> list[float]:
        """When this run or an earlier one added to a source."""
        times: set[float] = {at for stem in _STEMS for at in self._additions.times(stem + grain)}
        names = "|".join(f"{level}:gpuledger_.+:step{grain}" for level in ("cluster", "model"))
        earlier = select("", f'__name__=~"{names}"', ADDED, self._matchers)
        times.update(at for at, _ in self._samples(earlier, Period(period.since - before, period.until)))
        return sorted(times)


def _count(times: Sequence[float], period: Period) -> int:
    return bisect_right(times, period.until + 1e-4) - bisect_right(times, period.since + 1e-4)


def _edge_near(at: float, taken: Sequence[float]) -> float:
    """The last moment by then that does not lie inside the minute of one of these evaluations."""
    following = bisect_left(taken, at)
    return taken[following] - 60 if following < len(taken) and at < taken[following] < at + 60 else at


def _edges(taken: list[float], length: float, period: Period) -> list[float]:
    """When a roll-up was taken or was due, from before the period until after it."""
    edges = set(taken)
    for before, after in pairwise([min(period.since, taken[0]) - length - 1, *taken]):
        edges.update(after - n * length for n in range(1, math.ceil((after - before - 1) / length)))
    edges.update(taken[-1] + n * length for n in range(1, math.ceil((period.until - taken[-1]) / length) + 1))
    return sorted(edges)

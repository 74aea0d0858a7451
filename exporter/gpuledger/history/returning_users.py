"""A node drops a past user's counters after `keep_past_users`. If the user returns, they begin again from zero."""

import math
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

from gpuledger.common.promql import select
from gpuledger.history.client import Client, Series
from gpuledger.inputs.times import Period

_STEP_SECONDS = 1800
"""A counter keeps its last value for an hour at least, so a look this often finds that value."""


class EndedCounter(NamedTuple):
    born: float
    first: float
    last: float


class ReturningUsers:
    def __init__(self, client: Client, period: Period, *matchers: str) -> None:
        self._client, self._period, self._matchers = client, period, matchers
        milliseconds = max(1, round(period.seconds * 1000))
        self._steps = math.ceil(milliseconds / 1000 / _STEP_SECONDS)
        self._step = milliseconds // self._steps
        births = select("gpuledger_user_first_seen_timestamp_seconds", *matchers)
        self._returned = f"changes({births}[{milliseconds}ms] @ {period.until:.3f}) > 0"

    @cached_property
    def _births(self) -> dict[Series, list[tuple[float, float]]]:
        has_returns = self._client.instant(f"count({self._returned})", self._period.until)
        return self._sampled("user_first_seen_timestamp_seconds") if has_returns else {}

    def _sampled(self, name: str) -> dict[Series, list[tuple[float, float]]]:
        selector = select(f"gpuledger_{name}", *self._matchers)
        last = f"last_over_time({selector}[{self._step}ms])"
        end, step = round(self._period.until, 3), self._step / 1000
        start = round(end - (self._steps - 1) * step, 3)
        return self._client.samples(f"{last} and ignoring (state) {self._returned}", start=start, end=end, step=step)

    def ended(self, name: str) -> dict[Series, list[EndedCounter]]:
        """For each series of that metric, the counters that came before its last one in the period."""
        found = {}
        for series, samples in self._sampled(name).items() if self._births else ():
            values, births = dict(samples), self._births.get(frozenset(p for p in series if p[0] != "state"), [])
            # Stuck time is absent while it is zero.
            counters = [(born, [values.get(at, 0.0) for at, _ in own]) for born, own in groupby(births, lambda s: s[1])]
            found[series] = [EndedCounter(born, own[0], own[-1]) for born, own in counters[:-1]]
        return found

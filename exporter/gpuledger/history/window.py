"""What the scraped counters gained in a stretch of time, without the extrapolation of `increase`."""

from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

from gpuledger.common.promql import quoted, select
from gpuledger.history.client import Client, Labels, Series, pick
from gpuledger.history.periods import REACH_SECONDS
from gpuledger.history.returning_users import ReturningUsers
from gpuledger.inputs.times import Period

_BIRTHS = {
    "gpu": ("gpu_first_seen", ("uuid",)),
    "job_run": ("job_run_start", ("jobid", "user", "run")),
    "job": ("job_start", ("jobid", "user")),
    "user": ("user_first_seen", ("user", "account", "partition", "model")),
}
"""By how a counter's name begins: the timestamp of when it started from zero, and the labels that they share."""
_ABSENT_AT_ZERO = "_stuck_seconds_total"
"""Such a counter appears long after the others of its user or job."""
Target = tuple[str, ...]


class Window:
    def __init__(self, client: Client, period: Period, matchers: str, edges: Period, users: str = "") -> None:
        """At `edges`, the whole period's, values are interpolated between scrapes.

        `users` is one more matcher, for the series of jobs and users alone.
        """
        self.period, self._users = period, users
        self._client, self._matchers, self._edges = client, matchers, edges
        self._left_out: set[Target] = set()
        self._births: dict[str, dict[tuple[str, ...], float]] = {}
        self._earlier_births: dict[str, dict[tuple[str, ...], float]] = {}
        self._weights: dict[float, dict[Target, float]] = {}
        self._returning = ReturningUsers(client, period, users, matchers)

    def parts(self) -> Iterator["Window"]:
        """Itself and, for each node whose store was wiped in it, the stretches before and after."""
        name = "gpu_first_seen_timestamp_seconds"
        reach = self.period.seconds + REACH_SECONDS
        changed = self._client.instant(f"changes({self._range(name, reach)}) > 0", self.period.until)
        self._left_out = {pick(labels) for labels, _ in changed}
        yield self
        for cluster, instance in self._left_out:
            own = f"cluster={quoted(cluster)}, instance={quoted(instance)}"
            raw = self._client.samples(f"gpuledger_{name}{{{own}}}[{reach:.0f}s]", time=self.period.until)
            wipes = {born - 0.002 for samples in raw.values() for _, born in samples}
            cuts = sorted({*self.period, *(at for at in wipes if self.period.since < at < self.period.until)})
            for since, until in pairwise(cuts):
                yield Window(self._client, Period(since, until), own, self._edges, self._users)

    def _range(self, name: str, seconds: float) -> str:
        users = self._users if name.startswith(("job_", "user_")) else ""
        return select(f"gpuledger_{name}", users, self._matchers) + f"[{max(1, round(seconds * 1000))}ms]"

    def _over(self, function: str, name: str, since: float, until: float) -> dict[Series, float]:
        found = self._client.by_series(f"{function}_over_time({self._range(name, until - since)})", until)
        return {series: value for series, value in found.items() if pick(dict(series)) not in self._left_out}

    def last(self, name: str) -> list[tuple[Labels, float]]:
        return [(dict(series), value) for series, value in self._over("last", name, *self.period).items()]

    def least(self, name: str) -> list[tuple[Labels, float]]:
        return [(dict(series), value) for series, value in self._over("min", name, *self.period).items()]

    @cached_property
    def cards(self) -> list[Labels]:
        return [labels for labels, _ in self.last("gpu_info")]

    def birth(self, kind: str, labels: Labels) -> float:
        name, shared = _BIRTHS[kind]
        if kind not in self._births:
            self._births[kind] = {pick(own, *shared): at for own, at in self.last(f"{name}_timestamp_seconds")}
        return self._births[kind].get(pick(labels, *shared), 0.0)

    def _earlier_birth(self, kind: str, labels: Labels) -> float | None:
        name, shared = _BIRTHS[kind]
        if kind not in self._earlier_births:
            since = self.period.since
            found = self._over("last", f"{name}_timestamp_seconds", since - REACH_SECONDS, since)
            self._earlier_births[kind] = {pick(dict(series), *shared): at for series, at in found.items()}
        return self._earlier_births[kind].get(pick(labels, *shared))

    def growth(self, name: str) -> Iterator[tuple[Labels, float]]:
        since, until = self.period
        ends = self._toward_next_scrape(name, self._over("last", name, since, until), until)
        if not ends:
            return
        starts = self._toward_next_scrape(name, self._over("last", name, since - REACH_SECONDS, since), since)
        firsts: dict[Series, float] = {}
        kind = next(kind for kind in _BIRTHS if name.startswith(kind))
        ended = self._returning.ended(name) if kind == "user" else {}
        for series, end in ends.items():
            labels, earlier = dict(series), ended.get(series, [])
            born = earlier[0].born if earlier else self.birth(kind, labels)
            # A node's clock can be wrong, so a birth counts only if it has changed, or if the series is new.
            if series in starts:
                start = 0.0 if born >= since and born != self._earlier_birth(kind, labels) else starts[series]
            elif since - REACH_SECONDS <= born <= until + REACH_SECONDS or (
                name.endswith(_ABSENT_AT_ZERO) and born == self._earlier_birth(kind, labels)
            ):
                start = 0.0
            elif earlier:  # here and below, what it held when first scraped belongs to an unknown past
                start = earlier[0].first
            else:
                firsts = firsts or self._over("min", name, since, until)
                start = firsts.get(series, end)
            lasts = [counter.last for counter in earlier]
            # While a new counter is absent, the last value that is found is an earlier counter's.
            is_absent = name.endswith(_ABSENT_AT_ZERO) and end in (*lasts, starts.get(series))
            first, *later = *lasts, 0.0 if is_absent else end
            yield labels, max(0.0, first - start) + sum(later)

    def _toward_next_scrape(self, name: str, values: dict[Series, float], at: float) -> dict[Series, float]:
        may_appear = name.endswith(_ABSENT_AT_ZERO)
        if at not in self._edges or not (values or may_appear):
            return values
        # Only Prometheus 2 includes a sample at that very millisecond, and then the weight is zero.
        weights, following = self._weights_at(at), self._over("min", name, at, at + REACH_SECONDS)
        if may_appear:
            values = {series: 0.0 for series in following if weights.get(pick(dict(series)))} | values
        return {
            series: value + weights.get(pick(dict(series)), 0) * max(0.0, following.get(series, 0) - value)
            for series, value in values.items()
        }

    def _weights_at(self, at: float) -> dict[Target, float]:
        """For each node, how far that time lies from one scrape to the next."""
        if at not in self._weights:
            self._weights[at] = {}
            around = self._client.samples(self._range("build_info", 2 * REACH_SECONDS), time=at + REACH_SECONDS)
            for series, samples in around.items():
                edge = round(at, 3)
                before, after = [t for t, _ in samples if t <= edge], [t for t, _ in samples if t > edge]
                if before and after:
                    self._weights[at][pick(dict(series))] = max(0, at - before[-1]) / (after[0] - before[-1])
        return self._weights[at]

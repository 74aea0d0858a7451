"""When Prometheus scraped each node. The exact times are fetched only around the moments that are asked about."""

from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from gpuledger.common.promql import select
from gpuledger.history.client import Client, pick
from gpuledger.history.window import Target
from gpuledger.inputs.times import Period

_CELL_SECONDS = 600


class Scrapes:
    def __init__(self, client: Client, matchers: str, period: Period) -> None:
        self._client, self._period = client, period
        self._selector = select("gpuledger_build_info", matchers)
        query = f"count by (cluster, instance) (count_over_time({self._selector}[{_CELL_SECONDS}s]))"
        first, last = (-(-edge // _CELL_SECONDS) * _CELL_SECONDS for edge in period)
        rows = client.samples(query, start=first, end=last, step=_CELL_SECONDS)
        self._cells = {pick(dict(labels)): array("d", (at for at, _ in samples)) for labels, samples in rows.items()}
        """By target, the ends of the cells that hold a scrape."""
        self._times: dict[float, dict[Target, Sequence[float]]] = {}

    def _in_cell(self, target: Target, end: float) -> Sequence[float]:
        if end not in self._times:
            found: dict[Target, list[float]] = defaultdict(list)
            for labels, samples in self._client.samples(f"{self._selector}[{_CELL_SECONDS}s]", time=end).items():
                found[pick(dict(labels))].extend(at for at, _ in samples)
            self._times[end] = {own: array("d", sorted(times)) for own, times in found.items()}
        return self._times[end].get(target) or [end]

    def span(self, target: Target) -> Period | None:
        """From the first scrape to the last, to within ten minutes."""
        cells = self._cells.get(target)
        return Period(cells[0], cells[-1]) if cells else None

    def first(self, target: Target) -> float | None:
        times = (at for end in self._cells.get(target, ()) for at in self._in_cell(target, end))
        return next((at for at in times if at >= self._period.since), None)

    def last(self, target: Target, at: float) -> float:
        """The last one by then. With none, it is the start of the period."""
        cells = self._cells.get(target, ())
        for end in reversed(cells[max(0, (own := bisect_left(cells, at)) - 1) : own + 1]):
            times = self._in_cell(target, end) if end - _CELL_SECONDS <= at else ()
            if count := bisect_right(times, at):
                return times[count - 1]
        return self._period.since

    def pauses(self, target: Target, longer_than: float) -> Iterator[Period]:
        """From one scrape to the next, or to an edge of the period."""
        since, until = self._period
        for before, after in pairwise([None, *self._cells.get(target, ()), None]):
            if (after or until) - (before or since) + _CELL_SECONDS > longer_than:
                start = self._in_cell(target, before)[-1] if before else since
                end = self._in_cell(target, after)[0] if after else until
                if end - start > longer_than:
                    yield Period(start, end)

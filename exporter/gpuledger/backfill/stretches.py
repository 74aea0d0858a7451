"""Sets of moments, as sorted lists of periods that do not overlap."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

from gpuledger.history.periods import overlap, united
from gpuledger.inputs.times import Period

Stretches = Sequence[Period]


def within(stretches: Stretches, period: Period) -> list[Period]:
    found = []
    for at in range(bisect_right(stretches, period.since, key=attrgetter("until")), len(stretches)):
        if stretches[at].since >= period.until:
            break
        found.append(overlap(stretches[at], period))
    return [part for part in found if part.seconds]


def common(one: Stretches, other: Stretches) -> list[Period]:
    return [part for period in other for part in within(one, period)]


def without(stretches: Stretches, holes: Stretches) -> list[Period]:
    if not holes:
        return list(stretches)
    edges = [-math.inf, *(edge for hole in holes for edge in hole), math.inf]
    return common(stretches, [Period(*pair) for pair in zip(edges[::2], edges[1::2], strict=True)])


def length(stretches: Iterable[Period]) -> float:
    return sum(stretch.seconds for stretch in stretches)


def widened(stretches: Iterable[Period], grid: float) -> list[Period]:
    """Out to whole multiples of the grid."""
    return united((since // grid * grid, -(-until // grid) * grid) for since, until in stretches)


def split(period: Period, grid: float) -> Iterator[Period]:
    """At whole multiples of the grid."""
    since = period.since
    while since < period.until:
        until = min(period.until, since // grid * grid + grid)
        yield Period(since, until)
        since = until

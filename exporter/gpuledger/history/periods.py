"""Stretches of time, as every source of history cuts and joins them."""

from collections.abc import Iterable
from itertools import pairwise

from gpuledger.inputs.durations import DAY
from gpuledger.inputs.times import Period

LEAST_GAP_SECONDS = 600
"""A shorter pause in a node's records is not named."""
STALE_SECONDS = 330
"""Above a daemon's longest --interval."""
LAST_HOST_READING_SECONDS = 10
"""How long after a job's end its last reading of the host can be booked."""
REACH_SECONDS = 3600
"""How far from an edge one of Prometheus's samples is looked for."""
REMEMBERED_SECONDS = 90 * DAY
"""For so long after its last record, a node is missed."""
PARTITION_SECONDS = 30 * DAY
"""A node does not know its partitions, so it counts for those that ran on it this long before a period."""


def equal_parts(period: Period, count: int) -> list[Period]:
    edges = [period.since + period.seconds * number / count for number in range(count)]
    return [Period(*pair) for pair in pairwise([*edges, period.until])]


def united(stretches: Iterable[tuple[float, float]]) -> list[Period]:
    found: list[Period] = []
    for since, until in sorted(stretches):
        if found and since <= found[-1].until:
            found[-1] = Period(found[-1].since, max(until, found[-1].until))
        else:
            found.append(Period(since, until))
    return found


def overlap(one: Period, other: Period) -> Period:
    """Its length is zero if they do not meet."""
    since = max(one.since, other.since)
    return Period(since, max(since, min(one.until, other.until)))

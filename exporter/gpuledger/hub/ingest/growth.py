"""A span comes several times while it grows. What is new each time is the difference, and so is exact."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from operator import sub
from typing import NamedTuple, TypeVar

from gpuledger.feed.records import FeedHost, FeedSpan, FeedUse
from gpuledger.jobs.records import HOST_COUNTERS

_Part = TypeVar("_Part", FeedUse, FeedHost)
_COUNTERS = len(HOST_COUNTERS)


class KeptSpan(NamedTuple):
    span: FeedSpan
    rank: int
    row_since: int
    """Where the row begins that has its latest growth, which had that rank."""

    @classmethod
    def decoded(cls, stored: str) -> "KeptSpan":
        fields, rank, row_since = json.loads(stored)
        span = FeedSpan._make(fields)
        uses, hosts = list(map(FeedUse._make, span.uses)), list(map(FeedHost._make, span.hosts))
        return cls(span._replace(uses=uses, hosts=hosts), rank, row_since)


def start_of(span: FeedSpan) -> int:
    return span.total - sum(span.states)


def beyond(span: FeedSpan, old: FeedSpan) -> FeedSpan | None:
    """What a span has gained over an earlier state of itself. None if `old` is no such state."""
    states, shift = list(map(sub, span.states, old.states)), span.since - old.since
    if start_of(span) != start_of(old) or span.total <= old.total or min(states) < 0:
        return None
    uses, hosts, earlier_uses, earlier_hosts = [], [], dict(_numbered(old.uses)), dict(_numbered(old.hosts))
    for key, use in _numbered(span.uses):
        if before := earlier_uses.pop(key, None):
            use = use._replace(since=_moved(before.until + shift, use), usage=list(map(sub, use.usage, before.usage)))
        if min(use.usage) < 0:
            return None
        uses += [use] * any(use.usage)
    for key, host in _numbered(span.hosts):
        if (known := earlier_hosts.get(key)) is None:
            hosts.append(host)
        elif known.values != host.values or known.until + shift != host.until:
            counters = zip(host.values[:_COUNTERS], known.values, strict=False)
            gains = [now if now is None else now - (then or 0) for now, then in counters]
            hosts.append(host._replace(values=[*gains, *host.values[_COUNTERS:]]))
    if earlier_uses:
        return None
    since, energy = _moved(old.until + shift, span), max(0, span.energy - old.energy)
    return span._replace(since=since, states=states, energy=energy, uses=uses, hosts=hosts)


def _moved(at: int, into: FeedSpan | FeedUse) -> int:
    return min(max(at, into.since), into.until)


def _numbered(parts: Sequence[_Part]) -> Iterator[tuple[tuple[int, int], _Part]]:
    """Not by time, which a step of the clock can move."""
    counts = Counter[int]()
    for part in parts:
        counts[part[0]] += 1
        yield (part[0], counts[part[0]]), part

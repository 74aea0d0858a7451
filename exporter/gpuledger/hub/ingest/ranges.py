"""Which parts of a card's account the hub has. They are never compacted, so a second copy is known for ever."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from gpuledger.ledger.accounts import SECOND, States

UNKNOWN, UNMEASURED, MEASURED = range(3)
"""Where two records cover one GPU's time, the higher rank counts."""


class Range(NamedTuple):
    rank: int
    start: int
    """This and `end` are on the account's own clock: the sum of its states."""
    end: int
    since: int
    until: int


def rank_of(states: Sequence[int]) -> int:
    booked = States(*states)
    if booked.busy or booked.idle or booked.stray or booked.free:
        return MEASURED
    return UNMEASURED if booked.unmeasured else UNKNOWN


def decoded(stored: str) -> list[Range]:
    return list(map(Range._make, json.loads(stored)))


def add(ranges: list[Range], new: Range) -> None:
    """Ranges of one rank that meet become one, unless a step of the clock has left a hole between them."""
    for old in [old for old in ranges if old.end >= new.start and old.start <= new.end and old.rank == new.rank]:
        first, second = sorted((old, new))
        if second.since <= first.until + SECOND:
            ranges.remove(old)
            since, until = min(old.since, new.since), max(old.until, new.until)
            new = Range(new.rank, first.start, max(old.end, new.end), since, until)
    ranges.append(new)

"""Whole amounts over a stretch of time. However one is cut, its pieces add up to it exactly."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

Window = tuple[int, int]


class Stretch(NamedTuple):
    since: int
    until: int
    amounts: Sequence[int]

    def split(self, at: int) -> tuple["Stretch", "Stretch"]:
        """It rounds the running sums, so that the sum of the first amounts, the states, is split exactly too."""
        part, whole, running, given, head = at - self.since, self.until - self.since, 0, 0, []
        for amount in self.amounts:
            running += amount
            head.append(running * part // whole - given)
            given += head[-1]
        rest = [amount - taken for amount, taken in zip(self.amounts, head, strict=True)]
        return Stretch(self.since, at, head), Stretch(at, self.until, rest)

    def pieces(self, edges: Iterable[int]) -> Iterator["Stretch"]:
        """`edges` are in order, and may lie outside it."""
        rest = self
        for edge in edges:
            if rest.since < edge < rest.until:
                head, rest = rest.split(edge)
                yield head
        yield rest

    def outside(self, windows: Sequence[Window]) -> list["Stretch"]:
        if not windows:
            return [self]
        pieces = self.pieces(sorted({edge for window in windows for edge in window}))
        return [piece for piece in pieces if not is_within(piece.until, windows)]


def is_within(until: int, windows: Iterable[Window]) -> bool:
    """A moment belongs to the time that it ends."""
    return any(since < until <= end for since, end in windows)


def united(windows: Iterable[Window]) -> list[Window]:
    found: list[Window] = []
    for since, until in sorted(windows):
        if found and since <= found[-1][1]:
            found[-1] = found[-1][0], max(until, found[-1][1])
        else:
            found.append((since, until))
    return found


def without(windows: Iterable[Window], taken: Sequence[Window]) -> list[Window]:
    return [piece[:2] for window in windows for piece in Stretch(*window, ()).outside(taken)]

"""Means over any period, of amounts that were booked over other periods."""

from bisect import bisect_right
from collections.abc import Iterable

from gpuledger.inputs.times import Period


class Rate:
    def __init__(self, amounts: Iterable[tuple[float, float, float | None]]) -> None:
        """Each is since, until and an amount. They do not overlap, and None is "not measured"."""
        self._rates = sorted(
            (until, since, amount / (until - since))
            for since, until, amount in amounts
            if amount is not None and until > since
        )
        self._ends = [until for until, _, _ in self._rates]

    def over(self, period: Period) -> float | None:
        """For each second of the part that was measured."""
        amount = seconds = 0.0
        for index in range(bisect_right(self._ends, period.since), len(self._rates)):
            until, since, rate = self._rates[index]
            if since >= period.until:
                break
            overlap = min(until, period.until) - max(since, period.since)
            amount, seconds = amount + rate * overlap, seconds + overlap
        return amount / seconds if seconds else None

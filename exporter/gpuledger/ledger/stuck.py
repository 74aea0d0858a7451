"""How long a job has looked stuck on a device. Only a measurement of all three signs counts."""

from gpuledger.definitions.stuck import Thresholds, looks_stuck
from gpuledger.ledger.accounts import SECOND, Holding

_SMOOTHED_OVER = 1 / 30
"""Of `stuck_after`, which makes a minute. One odd reading then changes nothing, and real work shows within seconds."""
_SUSPECT_FROM = 0.5
"""Of `stuck_after`. A healthy job looks stuck for a moment now and then."""

Signs = tuple[float, float, float]
"""The shares of time busy, of the power limit, and of memory activity."""


class StuckTimes:
    def __init__(self, thresholds: Thresholds) -> None:
        self._thresholds = thresholds
        self._after = round(thresholds.stuck_after * SECOND)
        self._watched: dict[int, tuple[Signs, int]] = {}
        """By the serial of a holding that looks stuck: the means of its signs, and for how long."""

    def is_ruled_out(self, holding: Holding, power: float | None) -> bool:
        """Nearly every interval is, so this is kept short."""
        is_watched = holding.stuck_for or holding.serial in self._watched
        return not is_watched and (power is None or power >= self._thresholds.stuck_power_ratio)

    def advance(self, holding: Holding, signs: Signs | None, elapsed: int, busy: int) -> tuple[int, int, int]:
        """The holding's new `suspect_for` and `stuck_for`, and how much of its `busy` time was stuck.

        With no `signs`, the time stands still.
        """
        if signs is None or not elapsed:
            return holding.suspect_for, holding.stuck_for, 0
        weight = min(1.0, elapsed / (_SMOOTHED_OVER * self._after))
        (work, power, memory), lasted = self._watched.pop(holding.serial, (signs, holding.stuck_for))
        means = (
            work + weight * (signs[0] - work),
            power + weight * (signs[1] - power),
            memory + weight * (signs[2] - memory),
        )
        if not looks_stuck(*means, self._thresholds):
            return 0, 0, 0
        lasted += elapsed
        self._watched[holding.serial] = means, lasted
        if lasted <= self._after:
            return lasted if lasted >= _SUSPECT_FROM * self._after else 0, 0, 0
        return lasted, lasted, busy * min(elapsed, lasted - self._after) // elapsed

    def forget(self, holding: Holding) -> None:
        self._watched.pop(holding.serial, None)

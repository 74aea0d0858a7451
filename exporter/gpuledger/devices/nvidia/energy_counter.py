"""A card's energy counter, which takes the driver milliseconds to read, while its power takes microseconds."""

import time
from collections.abc import Callable

_LONGEST_SECONDS, _LONGEST_IDLE_SECONDS = 10, 30
_MEMORY = 0.8
"""How much of the earlier spans' weight stays when another is added."""
_MAX_GAIN = 4


class EnergyCounter:
    """Between two readings it moves on with the power. It never runs backwards, but waits for the counter."""

    def __init__(self, read: Callable[[], int | None]) -> None:
        self._read = read
        self._counter: int | None = None
        self._given = 0
        self._read_at = self._moved_at = 0.0
        self._by_power = 0.0
        """Millijoules since the counter was read."""
        self._counted = self._estimated = 0.0
        """Over the recent spans. Their ratio corrects a power reading that is always high or low."""

    def millijoules(self, watts: float | None, is_due: bool, is_idle: bool = False) -> int | None:
        """An idle card's power hardly moves, so the estimate holds for longer."""
        now, last = time.monotonic(), self._counter
        is_due = is_due or now - self._read_at >= (_LONGEST_IDLE_SECONDS if is_idle else _LONGEST_SECONDS)
        self._by_power += (watts or 0) * (now - self._moved_at) * 1000
        self._moved_at = now
        if last is not None and watts is not None and not is_due:
            gain = min(_MAX_GAIN, self._counted / self._estimated) if self._estimated else 1
            self._given = max(self._given, last + round(gain * self._by_power))
            return self._given
        self._counter = counter = self._read()
        by_power, self._by_power, self._read_at = self._by_power, 0, now
        if counter is None:
            return None
        if last is None or counter < last:  # it has restarted with the driver
            self._given = counter
        elif watts is not None:
            self._counted = _MEMORY * self._counted + counter - last
            self._estimated = _MEMORY * self._estimated + by_power
        self._given = max(self._given, counter)
        return self._given

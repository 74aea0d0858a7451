"""A driver can return nonsense. An impossible value is dropped and counted, never clamped."""

from typing import TypeVar

MAX_BYTES = 1 << 44
MAX_WATTS = 10_000
MAX_PID = 1 << 22
MAX_COUNTER = (1 << 63) - (1 << 32)  # above lie the drivers' "blank" markers

Number = TypeVar("Number", int, float)


class RangeCheck:
    def __init__(self) -> None:
        self.dropped: list[str] = []

    def within(self, name: str, value: Number | None, highest: float, lowest: float = 0) -> Number | None:
        if value is None or lowest <= value <= highest:
            return value
        self.dropped.append(name)
        return None

    def percent(self, name: str, value: float | None) -> float | None:
        """As a ratio."""
        value = self.within(name, value, 100)
        return None if value is None else value / 100

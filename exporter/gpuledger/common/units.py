"""Numbers as people read them."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

STATE_COLOURS = {
    "busy": "#2e9e5b",
    "idle": "#f0a030",
    "unmeasured": "#9a7fd1",
    "stray": "#e0524d",
    "free": "#5b9bd5",
    "unknown": "#8a8f98",
}
"""The same on the status page, in the dashboards and in reports."""
DORMANT_COLOUR, STUCK_COLOUR = "#c4640a", "#d6336c"


class Column(NamedTuple):
    key: str
    heading: str
    number: Callable[[Any], str] | None = None
    """How a number is written; None for text."""

    def text(self, row: Mapping[str, Any]) -> str:
        value = row[self.key]
        return "-" if value is None else "" if value == "" else (self.number or str)(value)


def amount(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.2f}"


def hours(value: float) -> str:
    """With about three figures."""
    return f"{value:,.0f}" if value >= 1000 or not value else f"{value:,.1f}" if value >= 10 else f"{value:.2f}"


def uniform(columns: Iterable[Column], rows: Sequence[Mapping[str, Any]]) -> list[Column]:
    """All of a column's amounts get as many decimals as its smallest needs."""

    def fitted(column: Column) -> Column:
        sizes = [abs(row[column.key]) for row in rows if row[column.key]]
        return column._replace(number=("{:,.0f}" if min(sizes, default=0) >= 1000 else "{:,.2f}").format)

    return [fitted(column) if column.number is amount else column for column in columns]


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"


def share_at_least(share: float) -> str:
    """Rounded down to a tenth of a percent, so that 100% means all."""
    return "under 0.1%" if 0 < share < 0.001 else f"{math.floor(share * 1000 + 0.01) / 10:g}%"


def percents(parts: Mapping[str, float]) -> dict[str, str]:
    """Each part's share of their sum, rounded so that they add up to 100%."""
    whole = sum(parts.values())
    exact = {name: 100 * part / whole if whole else 0.0 for name, part in parts.items()}
    return {name: f"{share}%" for name, share in rounded_together(exact).items()}


def rounded_together(exact: Mapping[str, float]) -> dict[str, int]:
    """Whole numbers whose sum is the rounded sum."""
    lacking = round(sum(exact.values())) - sum(map(int, exact.values()))
    raised = sorted(exact, key=lambda name: -(exact[name] % 1))[:lacking]
    return {name: int(amount) + (name in raised) for name, amount in exact.items()}


def sparkline(shares: Iterable[float | None]) -> str:
    """A dot for no kernel at all, and a space for no reading."""
    return "".join(" " if share is None else "▁▂▃▄▅▆▇█"[min(7, int(share * 8))] if share else "·" for share in shares)


def duration(seconds: float) -> str:
    minutes = int(seconds // 60)
    if minutes >= 48 * 60:
        return f"{minutes // 1440} d {minutes // 60 % 24} h"
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60:02} min"
    return f"{minutes} min" if minutes else f"{int(seconds)} s"


def size(count: float) -> str:
    return f"{count / 2**30:.1f} GiB" if count >= 2**30 else f"{count / 2**20:.0f} MiB"

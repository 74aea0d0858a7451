"""Labels for an axis of time, at round times in the reader's zone."""

from collections.abc import Callable, Iterator
from datetime import datetime

from dateutil import rrule

from gpuledger.inputs.durations import DAY
from gpuledger.inputs.times import Clock, Period

_MONTH = 30.44 * DAY
_STEPS = (
    *((rrule.MINUTELY, count, 60 * count) for count in (1, 2, 5, 10, 15, 30)),
    *((rrule.HOURLY, count, 3600 * count) for count in (1, 2, 3, 6, 12)),
    *((rrule.DAILY, count, DAY * count) for count in (1, 2, 3, 4)),
    *((rrule.WEEKLY, count, 7 * DAY * count) for count in (1, 2)),
    *((rrule.MONTHLY, count, _MONTH * count) for count in (1, 2, 3, 6)),
    *((rrule.YEARLY, count, 12 * _MONTH * count) for count in (1, 2, 5, 10, 20, 50)),
)
"""A unit, how many of it lie between two labels, and about how long that is."""


def labels(period: Period, clock: Clock, most: int) -> list[tuple[float, str]]:
    """Each one's share of the period, and its text. They are evenly spaced, and weeks begin on Monday."""
    unit, count, _ = next((step for step in _STEPS if period.seconds / step[2] <= most), _STEPS[-1])
    found = {moment.timestamp(): moment for moment in _round_times(period, clock, unit, count)}
    spell = _spelling(unit)
    shown = [((at - period.since) / period.seconds, spell(moment)) for at, moment in found.items()]
    return shown or [(0.0, f"{clock.local(period.since):%H:%M:%S}")]


def _round_times(period: Period, clock: Clock, unit: int, count: int) -> Iterator[datetime]:
    first = clock.local(period.since).replace(hour=0, minute=0, second=0, microsecond=0)
    if unit in (rrule.MONTHLY, rrule.YEARLY):
        first = first.replace(month=1, day=1)
    weekday = rrule.MO if unit == rrule.WEEKLY else None
    times = rrule.rrule(unit, first, count, byweekday=weekday, until=clock.local(period.until))  # type: ignore[arg-type]
    return (moment for moment in times if moment.timestamp() >= period.since)


def _spelling(unit: int) -> Callable[[datetime], str]:
    if unit in (rrule.MONTHLY, rrule.YEARLY):
        return ("{:%b %Y}" if unit == rrule.MONTHLY else "{:%Y}").format
    return lambda moment: f"{moment:%H:%M}" if moment.hour or moment.minute else f"{moment:%b} {moment.day}"

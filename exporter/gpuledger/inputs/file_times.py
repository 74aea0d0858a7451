"""The times in a file of jobs."""

import re
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta, tzinfo
from functools import lru_cache
from itertools import pairwise, product

from gpuledger.inputs import job_cells, spelling

Readings = tuple[float, ...]
"""What a cell can mean: two times in the hour that the clocks repeat, and none if it is empty."""
_NO_TIME = ("", "unknown", "none", "n/a")
_EPOCH = datetime(1970, 1, 1)
_LATEST = 1e11
_QUARTER = 900
"""Clocks change only on a quarter of an hour."""


class FileTimes:
    """Whether the day or the month leads is settled by the dates that leave no doubt."""

    def __init__(self, zone: tzinfo) -> None:
        self.day_first: bool | None = None
        self.doubt = ""
        self._zone = zone
        self._offsets = lru_cache(maxsize=1 << 16)(self._offsets_in)

    @property
    def is_in_doubt(self) -> bool:
        return bool(self.doubt) and self.day_first is None

    def read(self, text: str, column: str, unit: str = "") -> Readings:
        """`unit` is from the heading: that of a number, or the zone of a date."""
        if job_cells.NUMBER.fullmatch(text) or text.startswith("-"):
            if re.fullmatch(r"20\d\d(0\d|1[0-2])[0-3]\d(\d{6})?", text):
                raise ValueError(f"{column} {text} could be a date or seconds: write it as in 2026-03-01 14:00")
            seconds = job_cells.number(text, column) * job_cells.seconds_in(unit, column)
            if seconds > _LATEST:
                raise ValueError(f"{column} {text} is too large for seconds: for milliseconds, head it {column}_ms")
            return (seconds,)
        if text.lower() in _NO_TIME:
            return ()
        written_zone = unit.upper() if unit[:3].lower() in ("utc", "gmt") else unit if "/" in unit[3:] else ""
        try:
            wall = datetime.fromisoformat(text)
        except ValueError:
            day, time_of_day, own_zone = spelling.split(text)
            wall, written_zone = (
                datetime.combine(self._date(day, text), time_of_day or time()),
                own_zone or written_zone,
            )
        if wall.tzinfo:
            return (wall.timestamp(),)
        seconds = (wall - _EPOCH).total_seconds()
        return tuple(seconds - offset for offset in self._offsets(int(seconds // _QUARTER), written_zone))

    def _offsets_in(self, quarter: int, written_zone: str) -> list[float]:
        wall = _EPOCH + timedelta(seconds=quarter * _QUARTER)
        found = spelling.instants(wall, self._zone, written_zone) or [wall.replace(tzinfo=self._zone).timestamp()]
        return [quarter * _QUARTER - at for at in found]

    def _date(self, day: str, text: str) -> date:
        if not day or day.lower().startswith(("ystday", "tomorr")):
            raise spelling.Incomplete(f"{text!r} has no date")
        both = spelling.dates(day)
        if both[0] != both[1]:
            self.doubt = self.doubt or text
        elif (lead := re.match(r"(\d\d?)[./-]\d\d?[./-]", day)) and both[0].day != both[0].month:
            day_first = int(lead[1]) == both[0].day
            if self.day_first not in (None, day_first):
                raise spelling.Incomplete(f"{text!r} has the day and the month in another order than the dates above")
            self.day_first = day_first
        return both[bool(self.day_first)]


def in_order(events: Sequence[Readings], elapsed: float | None) -> list[float | None]:
    """One time for each of a job's events, of which the last two are its start and its end.

    In the hour that the clocks repeat, it is the reading that keeps them in order, fits `elapsed`, and is shortest.
    """
    if max(map(len, events)) < 2:
        return [readings[0] if readings else None for readings in events]

    def badness(choice: tuple[float | None, ...]) -> tuple[float, ...]:
        known, (start, end) = [at for at in choice if at is not None], choice[-2:]
        length = 0.0 if start is None or end is None else abs(end - start - (elapsed or 0))
        return sum(later < earlier for earlier, later in pairwise(known)), length, known[-1] - known[0]

    choices: list[Sequence[float | None]] = [readings or [None] for readings in events]
    return list(min(product(*choices), key=badness))

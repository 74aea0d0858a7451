"""Times as people type them, and as they read them."""

import re
import time
from collections.abc import Iterator
from datetime import datetime, timedelta, tzinfo
from typing import NamedTuple

from dateutil import tz
from dateutil.relativedelta import relativedelta

from gpuledger.common.errors import UsageError
from gpuledger.inputs import durations, spelling, typed_times
from gpuledger.inputs.durations import DAY

LONGEST_YEARS = 60

Time = str | float | datetime
"""As typed, as Unix seconds, or as a datetime. One with no zone is in the clock's."""


class Period(NamedTuple):
    since: float
    until: float

    @property
    def seconds(self) -> float:
        return self.until - self.since

    def share_of(self, since: float, until: float) -> float:
        """How much of that stretch lies in the period."""
        if until <= since:
            return float(self.since < until <= self.until)
        return max(0.0, min(until, self.until) - max(since, self.since)) / (until - since)

    def pieces(self, length: float) -> Iterator["Period"]:
        since = self.since
        while since < self.until:
            yield Period(since, min(self.until, since + length))
            since += length


def readings(text: str, default: datetime) -> list[datetime]:
    """A date with its month first and with its day first; the same twice where it leaves no doubt."""
    return [spelling.parse(text, default, lead) for lead in (False, not re.match(r"\d{4}", text))]


class Clock(NamedTuple):
    zone: tzinfo
    now: float

    @classmethod
    def in_zone(cls, name: str | None = None) -> "Clock":
        """The time now. With no name, the zone is this machine's."""
        zone = spelling.zone_named(name) if name else tz.gettz()
        if zone is None and name:
            raise UsageError(f"unknown time zone {name!r:.80}: give one such as Europe/Oslo or UTC+2")
        return cls(zone or tz.tzlocal(), time.time())

    def local(self, at: float) -> datetime:
        return datetime.fromtimestamp(at, self.zone)

    def show(self, at: float) -> str:
        return self.local(at).strftime("%Y-%m-%d %H:%M %Z")

    def iso(self, at: float) -> str:
        return self.local(at).isoformat(timespec="seconds")

    def describe(self, period: Period) -> str:
        return f"{self.show(period.since)} to {self.show(period.until)}"

    def read(self, text: str) -> float:
        return typed_times.read(text, self.zone, self.now)

    def moment(self, given: Time, name: str) -> float:
        """`name` is that of the flag, for the error."""
        try:
            if isinstance(given, datetime):
                given = (given if given.tzinfo else given.replace(tzinfo=self.zone)).timestamp()
            at = self.read(given) if isinstance(given, str) else given
        except (ValueError, OverflowError) as error:
            raise UsageError(f"--{name}: {error}") from error
        if not abs(at - self.now) <= LONGEST_YEARS * 366 * DAY:
            raise UsageError(f"--{name} lies more than {LONGEST_YEARS} years away")
        return at

    def period(self, since: Time | None, until: Time, default_length: str) -> Period:
        """It ends now at the latest."""
        end = min(self.now, self.moment(until, "until"))
        start = end - durations.seconds(default_length) if since in (None, "") else self.moment(since or 0, "since")
        if start > self.now:
            raise UsageError(f"the period is empty: --since lies in the future, at {self.show(start)}")
        if start >= end:
            raise UsageError(f"the period from {self.describe(Period(start, end))} is empty: --since must come first")
        return Period(start, end)

    def month_start(self, at: float, months_later: int = 0) -> float:
        return (self._midnight(at) + relativedelta(months=months_later, day=1)).timestamp()

    def months(self, period: Period) -> Iterator[Period]:
        since = period.since
        while since < period.until:
            until = min(period.until, self.month_start(since, 1))
            yield Period(since, until)
            since = until

    def before(self, period: Period) -> Period:
        """As long again; before whole months, as many months."""
        if all(self.month_start(edge) == edge for edge in period):
            return Period(self.month_start(period.since, -len(list(self.months(period)))), period.since)
        return Period(period.since - period.seconds, period.since)

    def last_week(self) -> Period:
        """Monday to Monday."""
        today = self._midnight(self.now)
        monday = today - timedelta(today.weekday())
        return Period((monday - timedelta(7)).timestamp(), monday.timestamp())

    def _midnight(self, at: float) -> datetime:
        return self.local(at).replace(hour=0, minute=0, second=0, microsecond=0)

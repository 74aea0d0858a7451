"""A date, a time of day and a zone, as people and spreadsheets spell them. No missing part is guessed."""

import re
import warnings
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import NamedTuple

from dateutil import parser, tz

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_LONGEST = 80
_UTC = ("Z", "UTC", "GMT")
_TIME_OF_DAY = re.compile(
    r"(?:^|(?<=[\s,T_]))(?:(?P<word>noon|midnight)|(?P<hour>\d\d?)(?=:\d\d|\s*[ap]\.?m\b)"
    r"(?::(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?)?(?:\s*(?P<half>[ap])\.?m\b\.?)?)(?![\d:])"
    r"(?:\s*(?P<zone>(?:UTC|GMT)?\s*[+-]\d\d?(?::?\d\d)?(?![\d./-])|[A-Z]+(?:/[\w+-]+)+|(?-i:[A-Z]{1,5})\b|utc|gmt|z\b))?",
    re.IGNORECASE,
)
_SHORT_ISO = re.compile(r"(\d{4}-?\d\d-?\d\d)[T ](\d\d)(\d\d)?(\d\d)?(Z|[+-][\d:]+)?")
_DEFAULTS = datetime(2004, 1, 1), datetime(2008, 3, 2, 1)
"""They differ in every part, so what a text leaves out shows."""


class Incomplete(ValueError):
    """It is a time, but lacks a part."""


class Unreadable(ValueError):
    def __init__(self, text: str) -> None:
        super().__init__(f"{text!r:.80} is no time such as 2026-03-01 14:00")


class Parts(NamedTuple):
    day: str
    """What is left of the text."""
    time_of_day: time | None
    zone: str


def split(text: str) -> Parts:
    if len(text) > _LONGEST:
        raise Unreadable(text)
    if iso := _SHORT_ISO.fullmatch(text):
        text = f"{iso[1]} {iso[2]}:{iso[3] or '00'}:{iso[4] or '00'}{iso[5] or ''}"
    if not (match := _TIME_OF_DAY.search(text)):
        day, _, zone = text.strip().rpartition(" ")
        return Parts(day, None, zone) if day and zone.upper() in _UTC else Parts(text.strip(), None, "")
    before = re.sub(r"(?i)(?<=[0-9])[T_]$|(^| )at $", "", text[: match.start()])
    day = " ".join(f"{before} {text[match.end() :]}".split()).strip(" ,")
    hour = int(match["hour"] or 12 * (match["word"].lower() == "noon"))
    second = float((match["second"] or "0").replace(",", "."))
    if hour > 23 or int(match["minute"] or 0) > 59 or second >= 60 or (match["half"] and not 1 <= hour <= 12):
        raise Unreadable(text)
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"].lower() == "p")
    return Parts(day, time(hour, int(match["minute"] or 0), int(second), int(second % 1 * 1e6)), match["zone"] or "")


@lru_cache(maxsize=4096)
def dates(text: str, may_be_a_month: bool = False) -> tuple[date, date]:
    """With its month first and with its day first; the same twice where it leaves no doubt."""
    has_year = re.search(r"(?<!\d)(\d{4}|\d{8})(?!\d)", text)
    if not has_year and re.fullmatch(r"[\d\s-]+", text):
        raise Incomplete(f"{text!r} needs a year of four digits, as in 2026-03-01")
    text = re.sub(r"^(\d+)\.(\d+)$", r"\1/\2", text)  # or 2026.03 would be a number, and so a year
    first, other, day_first = (
        parse(text, default, lead and not re.match(r"\D*\d{4}", text))
        for default, lead in ((_DEFAULTS[0], False), (_DEFAULTS[1], False), (_DEFAULTS[0], True))
    )
    if first.hour == other.hour or first.tzinfo:
        raise Unreadable(text)
    if first.year != other.year:
        raise Incomplete(f"{text!r} has no year: write it as in 2026-03-01")
    named = [number for number, name in enumerate(WEEKDAYS) if re.search(rf"(?i)\b{name[:3]}", text)]
    is_a_month = first.day != other.day and not named and (first.month == other.month or text.isdecimal())
    if first.date() != other.date() and not (may_be_a_month and is_a_month):
        raise Incomplete(f"{text!r} is not a whole date: write it as in 2026-03-01")
    fitting = [day.date() for day in (first, day_first) if not named or day.weekday() in named]
    if not fitting:
        raise ValueError(f"{first:%Y-%m-%d} is a {first:%A}, which {text!r} is not")
    return fitting[0], fitting[-1]


def parse(text: str, default: datetime, day_first: bool) -> datetime:
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # or a zone's unknown abbreviation would be dropped
        try:
            return parser.parse(text[:_LONGEST], default=default, dayfirst=day_first)
        except (ValueError, OverflowError, Warning) as error:
            raise Unreadable(text) from error


def zone_named(name: str) -> tzinfo | None:
    """`UTC+2` is two hours ahead of UTC, as people mean it. POSIX has it the other way round."""
    if name.upper() in _UTC:
        return timezone.utc
    if match := re.fullmatch(r"(?i)(?:UTC|GMT)?\s*([+-])(0?\d|1[0-4])(?::?([0-5]\d))?", name):
        return timezone(int(f"{match[1]}1") * timedelta(hours=int(match[2]), minutes=int(match[3] or 0)))
    try:
        return tz.gettz(name) if re.fullmatch(r"[A-Za-z][\w/+-]{1,60}", name) else None
    except (ValueError, OSError):  # a file of the zones' folder that is not a zone
        return None


def instants(wall: datetime, zone: tzinfo, written_zone: str = "") -> list[float]:
    """When clocks showed this: twice if they went back over it, and never if they skipped it."""
    if written_zone.isalpha() and written_zone.upper() not in _UTC:
        # Abbreviations are not unique in the world, so only those of `zone` are taken.
        own = (wall.replace(tzinfo=zone, fold=fold) for fold in (0, 1))
        if found := {moment.timestamp() for moment in own if moment.tzname() == written_zone}:
            return sorted(found)
        raise ValueError(f"{written_zone} is not this zone's name on that day: write an offset, such as +02:00")
    if written_zone:
        if not (named := zone_named(written_zone)):
            raise ValueError(f"unknown time zone {written_zone!r}")
        zone = named
    if not tz.datetime_exists(wall, zone):
        return []
    return sorted({wall.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1)})

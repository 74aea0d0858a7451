"""A moment as it is typed after --since: a date, a word such as `yesterday`, or a length of time ago."""

import re
from datetime import date, datetime, time, timedelta, tzinfo

from dateutil import tz
from dateutil.relativedelta import relativedelta

from gpuledger.inputs import durations, spelling

_DAYS_AGO = {"today": 0, "yesterday": 1, "tomorrow": -1}
_MONTHS_IN = {"month": 1, "quarter": 3, "year": 12}


def read(text: str, zone: tzinfo, now: float) -> float:
    """A day, week, month, quarter or year stands for its start."""
    text = " ".join(text.split())
    word = text.lower()
    if word == "now":
        return now
    if re.fullmatch(r"@\d{1,11}(\.\d+)?|\d{9,10}(\.\d+)?", word):
        return float(word.lstrip("@"))
    ago = re.sub(r"(?i)^(an?|past|last(?= (minute|hour|day))) (?=[a-z])", "1 ", text)
    ago = re.sub(r"(?i)^(now ?)?- ?|^(last|past) | ?ago$", "", ago)
    if re.fullmatch(r"\d+ ?M", ago):
        raise ValueError(f"{ago} could be minutes or months: write {ago[:-1]}min or {ago[:-1]}mo")
    if durations.has_units(ago):
        return now - durations.seconds(ago)
    if re.fullmatch(r"\d{1,3}", word):
        raise ValueError(f"{text} needs a unit, as in {text}d or {text}h")
    day, time_of_day, written_zone = spelling.split(text)
    today = datetime.fromtimestamp(now, ("/" in written_zone and spelling.zone_named(written_zone)) or zone).date()
    named = _named_day(day.lower(), today, time_of_day is not None) or _date(day, text, time_of_day is None)
    wall = datetime.combine(named, time_of_day or time())
    found = spelling.instants(wall, zone, written_zone)
    if time_of_day is None:  # some zones change their clocks at midnight
        return found[0] if found else tz.resolve_imaginary(wall.replace(tzinfo=zone)).timestamp()
    if not found:
        raise ValueError(f"the clocks skipped {wall:%Y-%m-%d %H:%M}: write another time, or add an offset")
    if len(found) > 1:
        offsets = " or ".join(f"{datetime.fromtimestamp(at, zone):%z}" for at in found)
        raise ValueError(f"the clocks showed {wall:%Y-%m-%d %H:%M} twice: add {offsets}")
    return found[0]


def _named_day(word: str, today: date, has_time: bool) -> date | None:
    if has_time and not word:
        return today
    if word in _DAYS_AGO:
        return today - timedelta(_DAYS_AGO[word])
    if match := re.fullmatch(r"(\d{1,5}) ?(?:d|days?) ago", word):
        return today - timedelta(int(match[1]))
    if not has_time and (start := _start_of_period(word, today)):
        return start
    name = word.removeprefix("last ")
    for number, weekday in enumerate(spelling.WEEKDAYS):
        if len(name) >= 3 and weekday.startswith(name):
            return today - timedelta((today.weekday() - number) % 7 or 7 * (name != word))
    return None


def _start_of_period(word: str, today: date) -> date | None:
    if match := re.fullmatch(r"(this|last) (week|month|quarter|year)", word):
        back = int(match[1] == "last")
        if match[2] == "week":
            return today - timedelta(today.weekday(), weeks=back)
        months = _MONTHS_IN[match[2]]
        return today - relativedelta(months=(today.month - 1) % months + back * months, day=1)
    if match := re.fullmatch(r"(\d{4})[ -]?q([1-4])", re.sub(r"^(q\d)[ /-](\d{4})$", r"\2\1", word)):
        return date(int(match[1]), 3 * int(match[2]) - 2, 1)
    if match := re.fullmatch(r"(\d{4})-?w(\d\d)(?:-?([1-7]))?", word):
        return date.fromisocalendar(int(match[1]), int(match[2]), int(match[3] or 1))
    return None


def _date(day: str, text: str, may_be_a_month: bool) -> date:
    try:
        first, second = spelling.dates(day, may_be_a_month)
    except spelling.Unreadable as error:
        raise ValueError(f"{spelling.Unreadable(text)}, nor a length such as 7d") from error
    if first != second:
        raise ValueError(f"{text!r} could be {first:%Y-%m-%d} or {second:%Y-%m-%d}: write the year first")
    return first

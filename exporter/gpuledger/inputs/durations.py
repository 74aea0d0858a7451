"""The one grammar of durations, for flags, the daemon's config and site.yml."""

import re

MINUTE, HOUR, DAY = 60, 3600, 86400
_UNITS = {
    name: length
    for names, length in (
        ("ms", 0.001),
        ("s sec second", 1),
        ("m min minute", MINUTE),
        ("h hr hour", HOUR),
        ("d day", DAY),
        ("w week", 7 * DAY),
        ("mo month", 30 * DAY),
        ("y year", 365 * DAY),
    )
    for name in names.split()
}
_PART = re.compile(rf"(\d{{1,12}}(?:\.\d+)?) *({'|'.join(sorted(_UNITS, key=len, reverse=True))})s? *")
_BARE_SECONDS = re.compile(r"\+?(\d{1,12}\.?\d*|\.\d+)(e[+-]?\d\d?)?")


def has_units(text: str) -> bool:
    """Whether it is a duration with a unit after each number."""
    return bool(text.strip()) and not _PART.sub("", text.strip().lower())


def is_duration(text: str) -> bool:
    return has_units(text) or bool(_BARE_SECONDS.fullmatch(text.strip().lower()))


def seconds(value: object) -> float:
    """Reads `90m`, `1h30m`, `2 weeks`, or a bare number of seconds. The ValueError says what it should be."""
    text = str(value).strip()
    if ambiguous := re.fullmatch(r"(\d+) *M", text):
        raise ValueError(f"{ambiguous[1]}min or {ambiguous[1]}mo, since M could be minutes or months")
    if not is_duration(text):
        raise ValueError("a duration such as 90s, 15m, 1h30m, 7d or 1y")
    if not has_units(text):
        return float(text)
    return sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text.lower()))

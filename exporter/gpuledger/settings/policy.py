"""What stands under `policy` in site.yml. docs/policy.md explains each key."""

import re
from collections.abc import Mapping
from datetime import datetime, time, timedelta, tzinfo
from typing import Any, NamedTuple

from gpuledger.common.errors import Problem
from gpuledger.common.text import listed
from gpuledger.inputs import typed_times
from gpuledger.settings import yaml_file as read

OFF, OBSERVE, WARN, CANCEL = MODES = "off", "observe", "warn", "cancel"
REQUEUE, COMMAND = "requeue", "command"
ACTIONS = (CANCEL, REQUEUE, COMMAND)
IDLE, STUCK, UNUSED_GPUS, LOW_USE = RULES = "idle", "stuck", "unused_gpus", "low_use"
"""Where several hold, the first counts."""
PLACEHOLDERS = ("job", "user", "uid", "pid", "node", "nodes", "cluster", "scheduler", "rule")
MOST_LINES, USUAL_KEEP_SECONDS = 2000, 2 * 3600
_CONDITIONS = ("cluster", "partition", "qos", "account", "user")

Values = Mapping[str, Any]
Conditions = Mapping[str, tuple[str, ...]]
"""By a field of a job, names in which `*` stands for anything. All fields must match."""


class Override(NamedTuple):
    conditions: Conditions
    values: Values


class Exemption(NamedTuple):
    conditions: Conditions
    until: float | None = None


class PolicySettings(NamedTuple):
    mode: str = OFF
    values: Mapping[str, Any] = {}
    """The keys that an override can change, as far as they were given."""
    overrides: tuple[Override, ...] = ()
    exemptions: tuple[Exemption, ...] = ()
    max_cancellations_per_hour: int = 10
    breaker_jobs: int = 5
    breaker_share: float = 0.33
    keep_at_once: float = 8 * 3600
    keep_in_all: float = 24 * 3600
    command: tuple[str, ...] = ()
    webhook: str = ""


def _one_of(words: tuple[str, ...]) -> read.Reader:
    def word(value: object) -> str:
        if str(value).lower() not in words:
            raise ValueError(listed(words, "or"))
        return str(value).lower()

    return word


def _whole(value: object) -> int:
    if not re.fullmatch("[0-9]{1,9}", str(value)):
        raise ValueError("a whole number")
    return int(str(value))


def _share(value: object) -> float:
    is_percent = str(value).endswith("%")
    try:
        share: float = read.number(100)(str(value).rstrip("% ")) / 100 if is_percent else read.number(1)(value)
    except ValueError as error:
        raise ValueError("a share such as 0.05 or 5%") from error
    return share


def _names(value: object) -> tuple[str, ...]:
    names: tuple[str, ...] = read.each(read.text)(value) if value is not None else ()
    if not names or not all(re.fullmatch(r"[^\s,]+", name) for name in names):
        raise ValueError("a name, or a list such as [alice, bob]")
    return names


def _command(value: object) -> tuple[str, ...]:
    if not (isinstance(value, list) and value):
        raise ValueError('a list of a program and its arguments, such as [/usr/bin/qdel, "{job}"]')
    if not all(type(word) in (str, int, float) for word in value):
        raise ValueError('a list with quotes around each placeholder, as in "{job}"')
    words = tuple(map(str, value))
    if set(re.findall(r"\{(\w+)\}", " ".join(words))) - set(PLACEHOLDERS) or "{" in words[0]:
        raise ValueError(f"a program, and arguments with no other placeholders than {{{'}, {'.join(PLACEHOLDERS)}}}")
    return words


def _end(zone: tzinfo) -> read.Reader:
    def end(value: object) -> float:
        expected = "a day such as 2027-01-15, or a day and a time"
        try:
            # Read at two different times, so that `7d` is refused.
            at, again = (typed_times.read(str(value), zone, now) for now in (1e9, 2e9))
            moment = datetime.fromtimestamp(at, zone)
            is_a_day = moment.time() == time() and ":" not in str(value)
            last = (moment + timedelta(days=1)).timestamp() if is_a_day else at
        except (ValueError, OverflowError) as error:
            raise ValueError(expected) from error
        if at != again:
            raise ValueError(expected)
        return last

    return end


_TIMES = {
    "mode": _one_of(MODES),
    "warn_after": read.at_least("1s"),
    "cancel_after": read.at_least("2s"),
    "last_warning": read.at_least("0s"),
    "interactive_extra": read.at_least("0s"),
    "action": _one_of(ACTIONS),
    "only_while_jobs_wait": read.flag,
}
_OF_THE_SITE = {
    "max_cancellations_per_hour": _whole,
    "breaker_jobs": _whole,
    "breaker_share": _share,
    "keep_at_once": read.at_least("0s"),
    "keep_in_all": read.at_least("0s"),
    "command": _command,
    "webhook": read.matching(r"https?://[^\s{}]+", "a URL such as https://chat.example.org/hook"),
}


def _section(value: object, readers: Mapping[str, read.Reader], where: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise Problem(f"{where} must hold lines of the form `key: value`, with keys such as {listed(list(readers))}")
    values = read.checked(value, readers, where)
    if values.get("warn_after", 0) >= values.get("cancel_after", float("inf")):
        raise Problem(f"{where}: cancel_after must be longer than warn_after, since both count from the same moment")
    return values


def _of_rules(where: str) -> dict[str, read.Reader]:
    def rule(name: str) -> read.Reader:
        readers = _TIMES | ({"share": _share} if name == LOW_USE else {})
        return lambda value: _section({"mode": value} if isinstance(value, str) else value, readers, f"{where}: {name}")

    return _TIMES | {name: rule(name) for name in RULES}


def _lines(value: object, where: str) -> list[tuple[object, str]]:
    lines = value if isinstance(value, list) else [] if value is None else [value]
    if len(lines) > MOST_LINES:
        raise Problem(f"{where}s are more than {MOST_LINES:,}")
    return [(line, f"{where} {number}") for number, line in enumerate(lines, 1)]


def _taken(values: dict[str, Any], fields: tuple[str, ...], where: str) -> Conditions:
    if not (conditions := {field: values.pop(field) for field in fields if field in values}):
        raise Problem(f"{where} must name a {listed(fields, 'or')}")
    return conditions


def _override(line: object, where: str) -> Override:
    values = _section(line, dict.fromkeys(_CONDITIONS, _names) | _of_rules(where), where)
    return Override(_taken(values, _CONDITIONS, where), values)


def _exemption(line: object, where: str, zone: tzinfo) -> Exemption:
    fields = (*_CONDITIONS, "job")
    values = _section(line, dict.fromkeys(fields, _names) | {"until": _end(zone), "reason": read.text}, where)
    return Exemption(_taken(values, fields, where), values.get("until"))


def policy(value: object, path: str, zone: tzinfo) -> PolicySettings:
    where = f"{path}: policy"
    lists: dict[str, read.Reader] = {
        "overrides": lambda value: tuple(_override(*line) for line in _lines(value, f"{where}: override")),
        "exemptions": lambda value: tuple(_exemption(*line, zone) for line in _lines(value, f"{where}: exemption")),
    }
    values = _section({} if value is None else value, _of_rules(where) | _OF_THE_SITE | lists, where)
    own = {name: values.pop(name) for name in PolicySettings._fields if name in values}
    settings = PolicySettings(**own, values=values)
    layers = [values, *(override.values for override in settings.overrides)]
    sections = [*layers, *(layer[rule] for layer in layers for rule in RULES if rule in layer)]
    if not settings.command and any(section.get("action") == COMMAND for section in sections):
        raise Problem(f"{where}: `action: command` needs `command`")
    of_low_use = [layer[LOW_USE] for layer in layers if LOW_USE in layer]
    if any(each.get("mode") != OFF for each in of_low_use) and not any("share" in each for each in of_low_use):
        raise Problem(f"{where}: low_use needs a `share`, such as 5%")
    return settings

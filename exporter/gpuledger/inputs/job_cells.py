"""The numbers, lengths of time and GPU counts in a file of jobs."""

import re
from functools import lru_cache
from typing import NamedTuple

from gpuledger.inputs import durations

NUMBER = re.compile(r"\d{1,14}([.,]\d*)?([eE][+-]?\d\d?)?")
_GROUPED = re.compile(r"[1-9]\d{0,2}([,.'\s])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_CLOCK = re.compile(r"(?:(\d{1,6})(?:-| days?,? ))?(?:(\d{1,7}):)?(\d{1,4}):(\d\d(?:[.,]\d+)?)")
_GRES = re.compile(r'(?:^|[,"])\s*(?:gres/)?(gpu|shard|mps|node)(:[^=,]+?)?[=:](\d{1,20}(?:\.\d+)?)(k?)(?=[,"]|$)')
_UNIT_NAMES = {"millis": "ms", "millisecond": "ms", "milliseconds": "ms"}
_OF_NO_ACCOUNT = ("", "unix", "epoch", "utc", "timestamp")


class GpuShares(NamedTuple):
    """How much of each of Slurm's shared resources is one GPU."""

    shard: int | None = None
    mps: int = 100


class Gpus(NamedTuple):
    number: float
    shared_as: str = ""
    """`shard` or `mps`."""


class OutOfRange(ValueError):
    """The cell can be read, but no job can have had it."""


def number(text: str, column: str) -> float:
    if not text.isdecimal() and (grouped := _GROUPED.fullmatch(text)) and not NUMBER.fullmatch(text):
        text = text.replace(grouped[1], "")
    if not NUMBER.fullmatch(text):
        kind = OutOfRange if re.fullmatch(r"-[\d.,:-]+|\d+", text) else ValueError
        raise kind(f"{column} must be a number of zero or more, not {text!r:.80}")
    if "," in text and re.fullmatch(r"[1-9]\d{0,2},\d{3}", text):
        raise ValueError(f"the comma in {column} {text} could mark thousands or decimals: leave it out")
    return float(text.replace(",", "."))


@lru_cache(maxsize=64)
def seconds_in(unit: str, column: str) -> float:
    """Of the unit that a heading names."""
    name = unit.lower().removeprefix("in ").removeprefix("unix ").removeprefix("epoch ").rstrip(".")
    if name in _OF_NO_ACCOUNT:
        return 1.0
    if not durations.has_units(one := f"1 {_UNIT_NAMES.get(name, name)}"):
        raise ValueError(f"the heading of {column} has the unit {unit!r:.40}: use seconds, minutes, hours or days")
    return durations.seconds(one)


def length(text: str, column: str, unit: str, is_sacct: bool) -> float:
    """A number of the heading's unit, a duration such as `90min`, or [days-][hours:]minutes:seconds."""
    if NUMBER.fullmatch(text) or text.startswith("-") or not (":" in text or durations.has_units(text)):
        return number(text, column) * seconds_in(unit, column)
    if not (match := _CLOCK.fullmatch(text)):
        try:
            return durations.seconds(text)
        except ValueError as error:
            raise ValueError(f"{column} must be {error}, not {text!r:.80}") from error
    days, hours, minutes, seconds = (float((part or "0").replace(",", ".")) for part in match.groups())
    if match[2] is None and match[4].isdecimal() and not is_sacct:
        if not re.match(r"(in )?[hm]", unit.lower()):
            raise ValueError(f"{column} {text} could be hours or minutes: write {text}:00 or 0:{text}")
        if "h" in unit.lower():
            hours, minutes, seconds = minutes, seconds, 0
    return days * durations.DAY + hours * durations.HOUR + minutes * durations.MINUTE + seconds


@lru_cache(maxsize=4096)
def gpus_in(tres: str, shares: GpuShares) -> Gpus:
    """From AllocTRES, or the AllocGRES of old releases."""
    plain: dict[str, float] = {}
    typed: dict[str, float] = {}
    for name, kind, count, thousands in _GRES.findall(tres.lower()):
        counts = typed if kind else plain
        counts[name] = counts.get(name, 0) + float(count) * (1024 if thousands else 1)
    counts = typed | plain  # typed GPUs are listed again in the plain count, where there is one
    for name, per_gpu in shares._asdict().items():
        if counts.get(name) and not counts.get("gpu"):
            return Gpus(counts[name] / per_gpu if per_gpu else counts.get("node", 1.0), name)
    return Gpus(counts.get("gpu", 0.0))

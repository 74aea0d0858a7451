"""The lines under `prices` in site.yml."""

import re
from collections.abc import Mapping, Sequence
from datetime import date, datetime, time, timezone
from decimal import Decimal
from typing import Any, NamedTuple

from gpuledger.common.errors import Problem
from gpuledger.inputs import typed_times
from gpuledger.settings import yaml_file as read

CONDITIONS = ("model", "partition", "account", "qos", "profile")
MOST_LINES = 2000


class Price(NamedTuple):
    """A condition that is empty holds for everything. In the others, `*` stands for anything."""

    per_gpu_hour: Decimal
    since: date | None = None
    model: str = ""
    partition: str = ""
    account: str = ""
    qos: str = ""
    profile: str = ""
    """With one, the price is that of an instance-hour."""

    def as_plain(self) -> dict[str, str]:
        """As it is written in site.yml."""
        given = {name: getattr(self, name) for name in CONDITIONS} | {"from": self.since}
        return {name: str(value) for name, value in given.items() if value} | {"per_gpu_hour": f"{self.per_gpu_hour:f}"}


def amount(value: object) -> Decimal:
    """As it was typed, with no binary rounding."""
    read.number(1e9)(value)
    if not re.fullmatch(r"[^eE]{1,30}([eE][+-]?[0-9]{1,2})?", str(value)):
        raise ValueError("a number of at most 30 digits")
    return Decimal(str(value))


def _day(value: object) -> date:
    expected = "a day such as 2027-01-01"
    try:
        # Read at two different times, so that `yesterday` is refused.
        at, again = (typed_times.read(str(value), timezone.utc, now) for now in (1e9, 2e9))
        moment = datetime.fromtimestamp(at, timezone.utc)
    except (ValueError, OverflowError) as error:
        raise ValueError(expected) from error
    if at != again or moment.time() != time() or not 1970 <= moment.year < 3000:
        raise ValueError(expected)
    return moment.date()


def _condition(value: object) -> str:
    if isinstance(value, list):
        raise ValueError("one name, in which a * stands for anything: write a line for each")
    if not (name := read.text(value).strip()):
        raise ValueError("a name")
    return name


_READERS = {"per_gpu_hour": amount, "from": _day, **dict.fromkeys(CONDITIONS, _condition)}


def _price(line: Mapping[Any, Any], where: str) -> Price:
    values = read.checked(line, _READERS, where)
    if "per_gpu_hour" not in values:
        raise Problem(f"{where} lacks per_gpu_hour")
    return Price(since=values.pop("from", None), **values)


def prices(value: object, where: str = "site.yml") -> tuple[Price, ...]:
    lines: Sequence[Any] = value if isinstance(value, list | tuple) else [] if value is None else [value]
    if len(lines) > MOST_LINES or not all(isinstance(line, dict | Price) for line in lines):
        raise Problem(
            f'{where}: prices must be up to {MOST_LINES:,} lines like `- {{model: "*A100*", per_gpu_hour: 1}}`'
        )
    return tuple(
        line if isinstance(line, Price) else _price(line, f"{where}: price {number}")
        for number, line in enumerate(lines, 1)
    )

"""What held time costs. Bills and reports both use this."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import date, datetime, time, tzinfo
from decimal import Decimal
from functools import cache, cached_property
from itertools import pairwise
from typing import Any, NamedTuple

from dateutil import tz

from gpuledger.common.text import listed
from gpuledger.devices.xid_catalogue import HARDWARE_XIDS
from gpuledger.history.base import History
from gpuledger.history.periods import overlap
from gpuledger.history.records import DeviceInfo, UsageRecord
from gpuledger.inputs.durations import DAY
from gpuledger.inputs.times import Period
from gpuledger.settings import prices as price_lines
from gpuledger.settings.prices import CONDITIONS, Price
from gpuledger.settings.site import SiteSettings, pattern

UNKNOWN_PROFILE = "unknown profile"


class Tariff(NamedTuple):
    """All settings that decide an amount."""

    prices: tuple[Price, ...]
    """The last that matches counts. The fallback is the first."""
    currency: str
    charge_faulty_gpus: bool
    unscheduled_nodes: tuple[str, ...]

    @classmethod
    def of(cls, site: SiteSettings) -> "Tariff":
        fallback = () if site.price_per_gpu_hour is None else (Price(Decimal(str(site.price_per_gpu_hour))),)
        lines = price_lines.prices(site.prices)
        return cls(fallback + lines, site.currency, site.charge_faulty_gpus, site.unscheduled_nodes)

    def as_plain(self) -> dict[str, Any]:
        """For JSON."""
        return self._asdict() | {
            "prices": [price.as_plain() for price in self.prices],
            "unscheduled_nodes": list(self.unscheduled_nodes),
        }

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "Tariff":
        lines, nodes = price_lines.prices(plain["prices"]), tuple(plain["unscheduled_nodes"])
        return cls(lines, plain["currency"], plain["charge_faulty_gpus"], nodes)

    def names(self, condition: str) -> bool:
        return any(getattr(price, condition) for price in self.prices)

    def idle_lines(self, models: Collection[str]) -> Iterator[str]:
        """Sentences on the lines that can never apply, which is seldom meant."""
        for place, price in enumerate(self.prices):
            line = ", ".join(f"{key}: {value}" for key, value in price.as_plain().items())
            if price.model and models and not any(map(_matcher(price.model).fullmatch, models)):
                yield f"The price {{{line}}} matches no GPU model. The models are {listed(sorted(models))}."
            elif any(price[1:]) and any(_hides(later, price) for later in self.prices[place + 1 :]):
                yield f"The price {{{line}}} never applies, since a later line matches all that it does."


class Rate(NamedTuple):
    """What applies to one use."""

    price: Price | None
    profile: str = ""
    units: float = 1.0
    """The hours that are charged for each of its GPU-hours: more than one for a MIG instance at its own price."""
    is_waived: bool = False
    """Its card had a hardware fault, and the site does not charge for that."""


@cache
def _matcher(name: str) -> re.Pattern[str]:
    """Slurm lowers the case of accounts, and drivers spell models as they like."""
    return re.compile(pattern((name or "*",)), re.IGNORECASE | re.DOTALL)


class Pricing:
    def __init__(self, history: History, tariff: Tariff, period: Period, zone: tzinfo) -> None:
        self._history, self._tariff, self._period = history, tariff, period
        self._starts = {price: _midnight(price, zone) for price in tariff.prices}
        self._found: dict[tuple[object, ...], Price | None] = {}
        self._instances: dict[Period, Instances] = {}

    def pieces(self) -> Iterator[Period]:
        """Between the days on which a price changes."""
        since, until = self._period
        edges = sorted({since, until, *(at for at in self._starts.values() if since < at < until)})
        return (Period(*pair) for pair in pairwise(edges))

    def price(self, at: float, *conditions: str) -> Price | None:
        """`conditions` are the values of CONDITIONS."""
        if (key := (at, *conditions)) not in self._found:
            current = (price for price in reversed(self._tariff.prices) if self._starts[price] <= at)
            self._found[key] = next((price for price in current if _matches(price, conditions)), None)
        return self._found[key]

    def rate(self, use: UsageRecord, piece: Period) -> Rate:
        profile, share = self._instance(use) if use.mig else ("", 1.0)
        price = self.price(piece.since, use.model, use.partition, use.account, use.qos, profile)
        is_waived = (use[:3], use.uuid) in self._faulty
        return Rate(
            price, profile or UNKNOWN_PROFILE * bool(use.mig), 1 / share if price and price.profile else 1.0, is_waived
        )

    def _instance(self, use: UsageRecord) -> tuple[str, float]:
        if use.profile:
            return use.profile, use.share
        # Prometheus keeps no share with the job, but knows how the cards were split on each day.
        day = (use.since + use.until) / 2 // DAY * DAY
        period = self._period if use.share else overlap(self._period, Period(day, day + DAY))
        if period not in self._instances:
            self._instances[period] = Instances(self._history.devices(period))
        return self._instances[period].of(use)

    @cached_property
    def _faulty(self) -> set[tuple[object, str]]:
        faults = [] if self._tariff.charge_faulty_gpus else self._history.faults(self._period)
        return {(fault.job, fault.uuid) for fault in faults if fault.xid in HARDWARE_XIDS}


def _hides(later: Price, price: Price) -> bool:
    conditions = ((getattr(later, name), getattr(price, name)) for name in CONDITIONS)
    is_as_wide = all(not own or (other and _matcher(own).fullmatch(other)) for own, other in conditions)
    return is_as_wide and (later.since or date.min) <= (price.since or date.min)


def _midnight(price: Price, zone: tzinfo) -> float:
    if price.since is None:
        return 0.0
    return tz.resolve_imaginary(datetime.combine(price.since, time(), zone)).timestamp()


def _matches(price: Price, values: tuple[str, ...]) -> bool:
    """A value that is not known meets no condition, not even a `*`."""
    wanted = (getattr(price, name) for name in CONDITIONS)
    return all(
        not name or (value and _matcher(name).fullmatch(value)) for name, value in zip(wanted, values, strict=True)
    )


class Instances:
    """Finds the profile of a MIG instance whose card may have been split anew since."""

    def __init__(self, devices: Iterable[DeviceInfo]) -> None:
        self._now = {(device.uuid, device.mig): device for device in devices if device.mig}
        self._alike: dict[tuple[str, float], set[str]] = defaultdict(set)
        for device in self._now.values():
            self._alike[device.model, round(device.share, 6)].add(device.profile)

    def of(self, use: UsageRecord) -> tuple[str, float]:
        """Its profile, which is empty if nothing tells it, and its share of the card."""
        device = self._now.get((use.uuid, use.mig))
        share = use.share or (device.share if device else 1.0)
        if device and round(device.share - share, 6) == 0:
            return device.profile, share
        alike = self._alike.get((use.model, round(share, 6)), ())
        return min(alike) if len(alike) == 1 else "", share

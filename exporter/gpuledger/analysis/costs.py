"""A report's costs at the site's prices, for any grouping of its jobs."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import tzinfo
from operator import itemgetter
from typing import Any

from gpuledger.analysis.prices import Pricing, Tariff
from gpuledger.common import units
from gpuledger.common.text import listed
from gpuledger.definitions.wasted import wasted_seconds
from gpuledger.history.base import Filters, History
from gpuledger.history.grouping import GROUPINGS
from gpuledger.history.records import UsageRecord
from gpuledger.history.requeues import runs_of
from gpuledger.history.totals import Totals, app_of, jobs_of
from gpuledger.inputs.times import Period

COSTS = ("cost", "idle_cost", "wasted_cost")
_FIELDS = (*GROUPINGS, "jobid")


def at_rate(time: Totals | UsageRecord, per_hour: float) -> dict[str, float]:
    seconds = time.held, time.idle, wasted_seconds(time)
    return {name: amount / 3600 * per_hour for name, amount in zip(COSTS, seconds, strict=True)}


class Costs:
    def __init__(
        self, history: History, tariff: Tariff, period: Period, filters: Filters, zone: tzinfo, by_job: bool = False
    ) -> None:
        self._sums: dict[tuple[str, ...], dict[str, float]] = defaultdict(lambda: defaultdict(float))
        """By _FIELDS. It has the COSTS, and the seconds that are `unpriced`."""
        pricing = Pricing(history, tariff, period, zone)
        needs_each_job = by_job or tariff.names("qos") or tariff.names("profile") or not tariff.charge_faulty_gpus
        for piece in pricing.pieces():
            if needs_each_job:
                for use in _with_apps(history.uses(piece, filters)):
                    rate = pricing.rate(use, piece)
                    per_hour = 0 if rate.is_waived else rate.price and float(rate.price.per_gpu_hour) * rate.units
                    self._add((*(getattr(use, name) for name in GROUPINGS), use.jobid if by_job else ""), use, per_hour)
            else:
                for key, totals in history.totals(piece, filters).grouped(GROUPINGS).items():
                    group = dict(zip(GROUPINGS, key, strict=True))
                    price = pricing.price(piece.since, group["model"], group["partition"], group["account"], "", "")
                    self._add((*key, ""), totals, price and float(price.per_gpu_hour))

    def _add(self, key: tuple[str, ...], time: Totals | UsageRecord, per_hour: float | None) -> None:
        sums = self._sums[key]
        for name, amount in ({"unpriced": time.held} if per_hour is None else at_rate(time, per_hour)).items():
            sums[name] += amount

    def by(self, fields: Sequence[str]) -> dict[tuple[str, ...], dict[str, float | None]]:
        """A group with hours that have no price has no cost, since a part would read as the whole."""
        places = [_FIELDS.index(field) for field in fields]
        groups: dict[tuple[str, ...], Any] = defaultdict(Counter)
        for key, sums in self._sums.items():
            groups[tuple(key[place] for place in places)].update(sums)
        found = {
            key: {name: None if sums["unpriced"] else sums[name] for name in COSTS} for key, sums in groups.items()
        }
        return defaultdict(lambda: dict.fromkeys(COSTS, 0.0), found)

    def notes(self) -> Iterator[str]:
        unpriced = {key: sums["unpriced"] for key, sums in self._sums.items() if sums.get("unpriced")}
        if unpriced:
            models = sorted(set(map(itemgetter(_FIELDS.index("model")), unpriced)))
            yield (
                f"{units.amount(sum(unpriced.values()) / 3600)} GPU-hours on {listed(models)} have no price, so a row "
                "with any of them has no cost. Add a line to `prices` in site.yml, or set price_per_gpu_hour."
            )


def _with_apps(uses: Iterator[UsageRecord]) -> Iterator[UsageRecord]:
    """Under the application that the report's rows have them under."""
    for parts in jobs_of(uses):
        for run in runs_of(parts) if parts[0].jobid else [parts]:
            app = app_of(run) or app_of(parts)
            yield from (use if use.app == app else use._replace(app=app) for use in run)

"""Where the hours went, as a document that every format is made from."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from gpuledger.analysis import comparison, coverage, missing_nodes, report_notes, visibility_notes
from gpuledger.analysis.costs import Costs, at_rate
from gpuledger.analysis.coverage import GPU_FILTERS, Coverage
from gpuledger.analysis.filter_values import FilterValues
from gpuledger.analysis.hours_by_model import HoursByModel
from gpuledger.analysis.policy import record as policy_record
from gpuledger.analysis.prices import Tariff
from gpuledger.common.errors import Problem, UsageError
from gpuledger.common.text import listed
from gpuledger.common.units import share_at_least
from gpuledger.definitions import wasted
from gpuledger.history.base import Filters, History
from gpuledger.history.grouping import GROUPINGS, GroupedTotals
from gpuledger.history.periods import PARTITION_SECONDS
from gpuledger.history.records import Capacity, NodeName
from gpuledger.history.totals import Totals
from gpuledger.inputs.durations import DAY
from gpuledger.inputs.times import Clock, Period
from gpuledger.settings import prices as price_lines
from gpuledger.settings.site import SiteSettings

Row = dict[str, Any]
BY = (*GROUPINGS, "month", "job")
RATES = ("price_per_gpu_hour", "price_per_kwh", "co2_kg_per_kwh")
_OF_A_JOB = ("jobid", "user", "cluster")
_JOULES_PER_KWH = 3_600_000
_TREND_STEPS = (60, 300, 900, 3600, 3 * 3600, 6 * 3600, DAY, 7 * DAY, 28 * DAY, 365 * DAY)
_COMPARED = (
    *("allocated_hours", "busy_hours", "idle_hours", "dormant_hours", "dormant_hours_per_day", "efficiency"),
    *("stuck_hours", "wasted_hours", "wasted_hours_per_day"),
)


class ReportQuery(NamedTuple):
    period: Period
    by: str = "user"
    """One of BY, or several with commas."""
    filters: Filters = {}  # noqa: RUF012
    earlier: Period | None = None
    limit: int | None = None
    with_charts: bool = False


def keys_in(by: str) -> list[str]:
    keys = list(dict.fromkeys(key.strip().lower() for key in by.split(",")))
    for unknown in (key for key in keys if key not in BY):
        raise UsageError(f"--by must be one of {', '.join(BY)}, or several with commas, not {unknown!r:.80}")
    if "job" in keys and len(keys) > 1:
        raise UsageError("--by job lists each job whole, so it takes no other key")
    return keys


def figures(totals: Totals, days: float, site: SiteSettings, costs: Row | None = None) -> Row:
    """`days` are those observed. `costs` are for a site whose price is not the same for all hours."""
    if costs is None:
        costs = {} if site.price_per_gpu_hour is None else at_rate(totals, site.price_per_gpu_hour)
    kwh = totals.joules / _JOULES_PER_KWH if totals.metered else None
    row = {
        "jobs": totals.jobs,
        "gpus_allocated": totals.gpus_allocated,
        "gpus_used": totals.gpus_used,
        "allocated_hours": totals.held / 3600,
        **{f"{state}_hours": getattr(totals, state) / 3600 for state in ("busy", "idle", "dormant", "unmeasured")},
        "dormant_hours_per_day": totals.dormant / 3600 / days if days else None,
        "efficiency": totals.efficiency,
        "energy_kwh": kwh,
    }
    row |= {name: costs[name] for name in ("cost", "idle_cost") if costs}
    for name, rate in (("energy_cost", site.price_per_kwh), ("co2_kg", site.co2_kg_per_kwh)):
        if rate is not None:
            row[name] = None if kwh is None else kwh * rate
    waste = wasted.wasted_seconds(totals) / 3600
    return row | {
        "stuck_hours": totals.stuck / 3600,
        "wasted_hours": waste,
        "wasted_hours_per_day": waste / days if days else None,
        **({"wasted_cost": costs["wasted_cost"]} if costs else {}),
    }


class ReportBuilder:
    def __init__(self, history: History, site: SiteSettings, clock: Clock) -> None:
        self._history, self._site, self._clock = history, site, clock

    def report(self, question: ReportQuery) -> Row:
        def document() -> Row:
            return _Report(self._history, self._site, self._clock, question).document()

        told = partial(visibility_notes.told_in, document, self._history)
        return missing_nodes.named_in(told, self._history, question.period, self._clock)


def _worst_first(groups: Mapping[tuple[str, ...], Totals]) -> list[tuple[str, ...]]:
    return sorted(sorted(groups), key=lambda key: (*wasted.rank(groups[key]), groups[key].held), reverse=True)


class _Use(NamedTuple):
    """What the chosen jobs did in one period, and how well their GPUs were observed in it."""

    grouped: GroupedTotals
    coverage: Coverage


class _Report:
    def __init__(self, history: History, site: SiteSettings, clock: Clock, question: ReportQuery) -> None:
        self._history, self._site, self._clock, self._question = history, site, clock, question
        period, filters = question.period, question.filters
        self._visible = history.visible()
        # The hub's limit is a filter like the others, so that nothing calls these jobs the cluster's.
        self._filters = {**filters, "visible_to": [self._visible.user]} if self._visible else filters
        grouped = history.totals(period, filters, (question.limit or math.inf) if question.by == "job" else 0)
        step = next(length for length in _TREND_STEPS if period.seconds / length <= 64)
        self._stepped = history.capacity(period, math.ceil(period.seconds / step) if question.with_charts else 1)
        # Short steps lose the hours in a gap, which the jobs' totals may have.
        self._capacity = history.capacity(period, 1) if question.with_charts and self._stepped.gaps else self._stepped
        self._partitions_nodes = self._nodes_of(filters["partition"]) if "partition" in filters else None
        self._now = _Use(grouped, self._coverage(self._capacity, period))
        self._values = FilterValues(history, period, filters, self._capacity)
        if not grouped.total().held:
            raise Problem(self._why_empty())
        self._costs = self._costs_in(period)
        self._table = HoursByModel(self._now.coverage, history.scheduler_view(period, filters.get("partition")))
        self._before, self._no_comparison = self._compared(question.earlier) if question.earlier else (None, None)

    def _costs_in(self, period: Period) -> Costs | None:
        """None where one rate or none applies to all hours."""
        tariff, question = Tariff.of(self._site), self._question
        if not self._site.prices and (tariff.charge_faulty_gpus or not tariff.prices):
            return None
        return Costs(self._history, tariff, period, question.filters, self._clock.zone, question.by == "job")

    def _nodes_of(self, partitions: Sequence[str]) -> set[NodeName]:
        """A silent node is judged by its own last weeks."""
        since, until = self._question.period
        found = self._history.nodes_of(partitions, Period(since - PARTITION_SECONDS, until))
        ends = {node[:2]: node.recorded.until for node in self._capacity.nodes if node.recorded.until <= since}
        if silent := ends.keys() - found:
            earlier = Period(min(map(ends.__getitem__, silent)) - PARTITION_SECONDS, since - PARTITION_SECONDS)
            found |= self._history.nodes_of(partitions, earlier) & silent
        return found

    def _coverage(self, capacity: Capacity, period: Period) -> Coverage:
        return coverage.of(capacity, period, self._site.retired_nodes, self._question.filters, self._partitions_nodes)

    def _use(self, period: Period) -> _Use:
        grouped = self._history.totals(period, self._question.filters)
        return _Use(grouped, self._coverage(self._history.capacity(period, 1), period))

    def _compared(self, earlier: Period) -> tuple[_Use | None, str | None]:
        """The earlier period, or why it is of no use."""
        now, before = self._now, self._use(earlier)
        if reason := comparison.obstacle(now.coverage, before.coverage, now.grouped.total(), before.grouped.total()):
            return (
                None,
                f"There is nothing to compare with: {reason}. The period before is {self._clock.describe(earlier)}.",
            )
        return before, None

    def document(self) -> Row:
        question, clock, (grouped, chosen), before = self._question, self._clock, self._now, self._before
        everything = coverage.of(self._capacity, question.period, self._site.retired_nodes)
        chooses_gpus = bool(self._capacity.nodes and question.filters.keys() & GPU_FILTERS)
        rows = self._rows(question.by)
        shown = rows[: question.limit]
        prices: list[Any] = [price.as_plain() for price in price_lines.prices(self._site.prices)]
        document = {
            "by": question.by,
            "source": self._history.name,
            "simulated": self._capacity.simulated,
            **self._named(chosen),
            "timezone": clock.local(question.period.until).tzname(),
            "filters": self._filters,
            "currency": self._site.currency,
            "rates": {name: getattr(self._site, name) for name in RATES},
            "prices": visibility_notes.prices_for(prices, grouped.by("account")) if self._visible else prices,
            "charge_faulty_gpus": self._site.charge_faulty_gpus,
            "rows": shown,
            "rows_left_out": (grouped.job_rows or len(rows)) - len(shown),
            "total": self._row(grouped.total(), before.grouped.total() if before else None, self._costs_by([])[()]),
            "users": len(grouped.by("user")),
            "capacity": everything.figures(),
            "selection": chosen.figures() if chooses_gpus else None,
            "hours_by_model": self._table.document(),
            "queue": self._table.queue(),
            "differences": self._table.differences(),
            "policy": policy_record.of_report(self._history, question.period, question.filters),
            "silent_nodes": [{"node": n.name, "cluster": n.record.cluster, "gpus": n.gpus} for n in chosen.silent],
            "gaps": [{"node": gap.node, "kind": gap.kind, **self._edges(gap.period)} for gap in chosen.gaps()],
            "earlier": self._named(before.coverage) if before else None,
            "no_comparison": self._no_comparison,
            "notes": list(self._notes()),
        }
        return document | {"charts": self._charts(document["selection"])} if question.with_charts else document

    def _charts(self, selection: Any) -> Row:
        """The trend has a GPU's six states where the chosen jobs are all that ran on the chosen GPUs."""
        period, filters, grouped = self._question.period, self._question.filters, self._now.grouped
        has_all_jobs = not self._filters or (
            selection
            and self._filters.keys() <= set(GPU_FILTERS)
            and ("partition" not in filters or grouped.total().held > 0.999 * 3600 * selection["allocated_hours"])
        )
        if has_all_jobs:
            steps = self._coverage(self._stepped, period).steps()
        else:
            steps = self._history.trend(period, len(self._stepped.steps), filters)
        return {
            "steps": steps,
            "jobs_by_efficiency": grouped.jobs_by_efficiency,
            "hours_by_efficiency": [seconds / 3600 for seconds in grouped.seconds_by_efficiency],
            **{key: self._rows(key) for key in ("user", "app")},
        }

    def _edges(self, period: Period) -> Row:
        return {"since": self._clock.iso(period.since), "until": self._clock.iso(period.until)}

    def _named(self, observed: Coverage) -> Row:
        described = {"period": self._clock.describe(observed.period), "observed_days": observed.observed_days}
        return self._edges(observed.period) | described

    def _costs_by(self, keys: Sequence[str], costs: Costs | None = None) -> Mapping[tuple[str, ...], Row | None]:
        return costs.by(keys) if (costs := costs or self._costs) else defaultdict(lambda: None)

    def _row(self, totals: Totals, before: Totals | None, costs: Row | None) -> Row:
        row = figures(totals, self._now.coverage.observed_days, self._site, costs)
        if before and self._before:
            earlier = figures(before, self._before.coverage.observed_days, self._site)
            row |= {f"previous_{name}": earlier[name] for name in _COMPARED}
        return row

    def _rows(self, by: str) -> list[Row]:
        if by == "job":
            costs = self._costs_by(_OF_A_JOB)
            return [
                names | self._row(totals, None, costs[tuple(names[key] for key in _OF_A_JOB)])
                for names, totals in self._now.grouped.worst_jobs()
            ]
        keys = by.split(",")
        if "month" in keys:
            return [row for month in self._clock.months(self._question.period) for row in self._of_month(month, keys)]
        now, earlier = self._now.grouped.grouped(keys), self._before.grouped.grouped(keys) if self._before else {}
        groups, costs = {key: now.get(key, Totals()) for key in now.keys() | earlier.keys()}, self._costs_by(keys)
        return [
            dict(zip(keys, key, strict=True)) | self._row(groups[key], earlier.get(key, Totals()), costs[key])
            for key in _worst_first(groups)
        ]

    def _of_month(self, month: Period, keys: list[str]) -> Iterator[Row]:
        use, others = self._use(month), [key for key in keys if key != "month"]
        groups, costs = use.grouped.grouped(others), self._costs_by(others, self._costs_in(month))
        for key in (key for key in _worst_first(groups) if groups[key].held):
            names = dict.fromkeys(keys, self._month(month)) | dict(zip(others, key, strict=True))
            yield names | figures(groups[key], use.coverage.observed_days, self._site, costs[key])

    def _month(self, period: Period) -> str:
        return f"{self._clock.local(period.since):%Y-%m}"

    def _why_empty(self) -> str:
        when, chosen = self._clock.describe(self._question.period), self._now.coverage
        if not self._capacity.cards:
            return f"{self._history.name} has no record of any GPU from {when}"
        names = listed(sorted({node.name for node in chosen.silent if node.name}))
        if names and not chosen.observed_share:
            return f"nothing was observed on {names} from {when}"
        filters = self._question.filters.items()
        wanted = "".join(f" with {field} {listed([f'{v!r:.80}' for v in values], 'or')}" for field, values in filters)
        doubt = f", but only {share_at_least(chosen.observed_share)} of that time was observed"
        is_doubtful = chosen.nodes and chosen.observed_share < coverage.WELL_OBSERVED
        return f"no job{wanted} held a GPU from {when}{self._values.hint() or (doubt if is_doubtful else '')}"

    def _notes(self) -> Iterator[str]:
        if self._capacity.simulated:
            yield report_notes.SIMULATED
        yield from self._values.notes(self._now.grouped)
        yield from report_notes.on_coverage(self._now.coverage, self._clock)
        yield from report_notes.on_jobs(self._now.grouped)
        yield from self._costs.notes() if self._costs else ()
        yield from self._table.notes()
        if self._no_comparison:
            yield self._no_comparison
        elif self._before and (share := self._before.coverage.observed_share) < coverage.WELL_OBSERVED:
            yield (
                f"Only {share_at_least(share)} of the earlier period was observed. "
                "Figures per day count observed time alone."
            )
        if "month" in self._question.by.split(","):
            start = self._clock.month_start
            months = self._clock.months(self._question.period)
            if cut := [self._month(month) for month in months if month != (start(month.since), start(month.since, 1))]:
                yield f"The period has only a part of {listed(cut)}."

"""Where the hours went, as a document that every format is made from."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from gpuledger.analysis import comparison, coverage, missing_nodes, report_notes
from gpuledger.analysis.coverage import GPU_FILTERS, Coverage
from gpuledger.analysis.filter_values import FilterValues
from gpuledger.common.errors import Problem
from gpuledger.common.text import listed
from gpuledger.common.units import share_at_least
from gpuledger.definitions import wasted
from gpuledger.history.base import Filters, History
from gpuledger.history.grouping import GROUPINGS, GroupedTotals
from gpuledger.history.records import Capacity, NodeName
from gpuledger.history.totals import Totals
from gpuledger.inputs.durations import DAY
from gpuledger.inputs.times import Clock, Period
from gpuledger.settings.site import SiteSettings

Row = dict[str, Any]
BY = (*GROUPINGS, "month", "job")
_JOULES_PER_KWH = 3_600_000
_RATES = ("price_per_gpu_hour", "price_per_kwh", "co2_kg_per_kwh")
_PARTITION_SECONDS = 30 * DAY
"""A node does not know its partitions, so it counts for those that ran on it this long before the period."""
_WELL_OBSERVED = 0.95
_TREND_STEPS = (60, 300, 900, 3600, 3 * 3600, 6 * 3600, DAY, 7 * DAY, 28 * DAY, 365 * DAY)
_COMPARED = (
    *("allocated_hours", "busy_hours", "idle_hours", "dormant_hours", "dormant_hours_per_day", "efficiency"),
    *("stuck_hours", "wasted_hours", "wasted_hours_per_day"),
)


class ReportQuery(NamedTuple):
    period: Period
    by: str = "user"
    filters: Filters = {}  # noqa: RUF012
    earlier: Period | None = None
    limit: int | None = None
    with_charts: bool = False


def figures(totals: Totals, days: float, site: SiteSettings) -> Row:
    """`days` are those observed."""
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
    for name, amount, rate in (
        ("cost", totals.held / 3600, site.price_per_gpu_hour),
        ("idle_cost", totals.idle / 3600, site.price_per_gpu_hour),
        ("energy_cost", kwh, site.price_per_kwh),
        ("co2_kg", kwh, site.co2_kg_per_kwh),
    ):
        if rate is not None:
            row[name] = None if amount is None else amount * rate
    waste = wasted.wasted_seconds(totals) / 3600
    return row | {
        "stuck_hours": totals.stuck / 3600,
        "wasted_hours": waste,
        "wasted_hours_per_day": waste / days if days else None,
    }


class ReportBuilder:
    def __init__(self, history: History, site: SiteSettings, clock: Clock) -> None:
        self._history, self._site, self._clock = history, site, clock

    def report(self, question: ReportQuery) -> Row:
        def document() -> Row:
            return _Report(self._history, self._site, self._clock, question).document()

        return missing_nodes.named_in(document, self._history, question.period, self._clock)


class _Use(NamedTuple):
    """What the chosen jobs did in one period, and how well their GPUs were observed in it."""

    grouped: GroupedTotals
    coverage: Coverage


class _Report:
    def __init__(self, history: History, site: SiteSettings, clock: Clock, question: ReportQuery) -> None:
        self._history, self._site, self._clock, self._question = history, site, clock, question
        period, filters = question.period, question.filters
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
        self._before, self._no_comparison = self._compared(question.earlier) if question.earlier else (None, None)

    def _nodes_of(self, partitions: Sequence[str]) -> set[NodeName]:
        """A silent node is judged by its own last weeks."""
        since, until = self._question.period
        found = self._history.nodes_of(partitions, Period(since - _PARTITION_SECONDS, until))
        ends = {node[:2]: node.recorded.until for node in self._capacity.nodes if node.recorded.until <= since}
        if silent := ends.keys() - found:
            earlier = Period(min(map(ends.__getitem__, silent)) - _PARTITION_SECONDS, since - _PARTITION_SECONDS)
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
        document = {
            "by": question.by,
            "source": self._history.name,
            "simulated": self._capacity.simulated,
            **self._named(chosen),
            "timezone": clock.local(question.period.until).tzname(),
            "filters": question.filters,
            "currency": self._site.currency,
            "rates": {name: getattr(self._site, name) for name in _RATES},
            "rows": shown,
            "rows_left_out": (grouped.job_rows or len(rows)) - len(shown),
            "total": self._row(grouped.total(), before.grouped.total() if before else None),
            "users": len(grouped.by("user")),
            "capacity": everything.figures(),
            "selection": chosen.figures() if chooses_gpus else None,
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
        has_all_jobs = not filters or (
            selection
            and filters.keys() <= set(GPU_FILTERS)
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

    def _row(self, totals: Totals, before: Totals | None) -> Row:
        row = figures(totals, self._now.coverage.observed_days, self._site)
        if before and self._before:
            earlier = figures(before, self._before.coverage.observed_days, self._site)
            row |= {f"previous_{name}": earlier[name] for name in _COMPARED}
        return row

    def _rows(self, by: str) -> list[Row]:
        if by == "job":
            return [names | self._row(totals, None) for names, totals in self._now.grouped.worst_jobs()]
        if by == "month":
            return [
                {"month": self._month(use.coverage.period)} | figures(totals, use.coverage.observed_days, self._site)
                for use in map(self._use, self._clock.months(self._question.period))
                if (totals := use.grouped.total()).held
            ]
        now, earlier = self._now.grouped.by(by), self._before.grouped.by(by) if self._before else {}
        groups = {key: now.get(key, Totals()) for key in sorted(now.keys() | earlier.keys())}
        worst_first = sorted(groups, key=lambda key: (*wasted.rank(groups[key]), groups[key].held), reverse=True)
        return [{by: key} | self._row(groups[key], earlier.get(key, Totals())) for key in worst_first]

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
        is_doubtful = chosen.nodes and chosen.observed_share < _WELL_OBSERVED
        return f"no job{wanted} held a GPU from {when}{self._values.hint() or (doubt if is_doubtful else '')}"

    def _notes(self) -> Iterator[str]:
        if self._capacity.simulated:
            yield report_notes.SIMULATED
        yield from self._values.notes(self._now.grouped)
        yield from report_notes.on_coverage(self._now.coverage, self._clock)
        yield from report_notes.on_jobs(self._now.grouped)
        if self._no_comparison:
            yield self._no_comparison
        elif self._before and (share := self._before.coverage.observed_share) < _WELL_OBSERVED:
            yield (
                f"Only {share_at_least(share)} of the earlier period was observed. "
                "Figures per day count observed time alone."
            )
        if self._question.by == "month":
            start = self._clock.month_start
            months = self._clock.months(self._question.period)
            if cut := [self._month(month) for month in months if month != (start(month.since), start(month.since, 1))]:
                yield f"The period has only a part of {listed(cut)}."

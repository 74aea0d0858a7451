"""Where the hours went, as a document that every format is made from."""

import difflib
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from gpuledger.common import units
from gpuledger.common.errors import Problem
from gpuledger.definitions import wasted
from gpuledger.history.base import Filters, History
from gpuledger.history.grouping import GROUPINGS, GroupedTotals
from gpuledger.history.records import Capacity
from gpuledger.history.totals import Totals
from gpuledger.inputs.durations import DAY
from gpuledger.inputs.times import Clock, Period
from gpuledger.ledger.accounts import HELD_STATES, States
from gpuledger.settings.site import SiteSettings

Row = dict[str, Any]
BY = (*GROUPINGS, "month", "job")
_JOULES_PER_KWH = 3_600_000
_GAPS_TOLD = 3
_WELL_OBSERVED = 0.95
_TREND_STEPS = (60, 300, 900, 3600, 3 * 3600, 6 * 3600, DAY, 7 * DAY, 28 * DAY, 365 * DAY)
_COMPARED = ("allocated_hours", "busy_hours", "idle_hours", "dormant_hours", "dormant_hours_per_day", "efficiency")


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
    return row


class ReportBuilder:
    def __init__(self, history: History, site: SiteSettings, clock: Clock) -> None:
        self._history, self._site, self._clock = history, site, clock
        self._observed: dict[Period, float] = {}

    def _observed_share(self, period: Period) -> float:
        if period not in self._observed:
            self._observed[period] = _capacity(self._history.capacity(period, 1), period)["observed_share"]
        return self._observed[period]

    def _figures(self, totals: Totals, period: Period) -> Row:
        return figures(totals, self._observed_share(period) * period.seconds / DAY, self._site)

    def _totals(self, question: ReportQuery, period: Period, keep_jobs: float = 0) -> GroupedTotals:
        return self._history.totals(period, question.filters, keep_jobs)

    def report(self, question: ReportQuery) -> Row:
        period, by, clock = question.period, question.by, self._clock
        grouped = self._totals(question, period, (question.limit or math.inf) if by == "job" else 0)
        step = next(length for length in _TREND_STEPS if period.seconds / length <= 64)
        capacity = self._history.capacity(period, math.ceil(period.seconds / step) if question.with_charts else 1)
        if not grouped.total().held:
            raise Problem(self._why_empty(question, capacity))
        all_cards = _capacity(capacity, period)
        self._observed[period] = all_cards["observed_share"]
        before = self._totals(question, question.earlier) if question.earlier else None
        if before and not before.total().held:
            before = None
        document = {
            "by": by,
            "source": self._history.name,
            "simulated": capacity.simulated,
            **self._named(period),
            "timezone": clock.local(period.until).tzname(),
            "filters": question.filters,
            "currency": self._site.currency,
            "rows": self._rows(question, grouped, before)[: question.limit],
            "total": self._row(question, grouped.total(), before.total() if before else None),
            "users": len(grouped.by("user")),
            "capacity": all_cards,
            "earlier": self._named(question.earlier) if before and question.earlier else None,
            "notes": list(self._notes(question, grouped, capacity, compared=bool(before))),
        }
        if question.with_charts:
            document["charts"] = {
                "steps": capacity.steps,
                "jobs_by_efficiency": grouped.jobs_by_efficiency,
                "hours_by_efficiency": [seconds / 3600 for seconds in grouped.seconds_by_efficiency],
                **{key: self._rows(question._replace(by=key), grouped, before) for key in ("user", "app")},
            }
        return document

    def _named(self, period: Period) -> Row:
        clock = self._clock
        return {"since": clock.iso(period.since), "until": clock.iso(period.until), "period": clock.describe(period)}

    def _row(self, question: ReportQuery, totals: Totals, before: Totals | None) -> Row:
        row = self._figures(totals, question.period)
        if before and question.earlier:
            earlier = self._figures(before, question.earlier)
            row |= {f"previous_{name}": earlier[name] for name in _COMPARED}
        return row

    def _rows(self, question: ReportQuery, grouped: GroupedTotals, before: GroupedTotals | None) -> list[Row]:
        by = question.by
        if by == "job":
            return [names | self._row(question, totals, None) for names, totals in grouped.worst_jobs()]
        if by == "month":
            months = {month: self._totals(question, month).total() for month in self._clock.months(question.period)}
            return [
                {"month": f"{self._clock.local(month.since):%Y-%m}"} | self._figures(totals, month)
                for month, totals in months.items()
                if totals.held
            ]
        now, earlier = grouped.by(by), before.by(by) if before else {}
        groups = {key: now.get(key, Totals()) for key in sorted(now.keys() | earlier.keys())}
        worst_first = sorted(groups, key=lambda key: (*wasted.rank(groups[key]), groups[key].held), reverse=True)
        return [
            {by: key} | self._row(question, groups[key], earlier.get(key, Totals()) if before else None)
            for key in worst_first
        ]

    def _why_empty(self, question: ReportQuery, capacity: Capacity) -> str:
        when = self._clock.describe(question.period)
        if not capacity.cards:
            return f"{self._history.name} has no record of any GPU from {when}"
        wanted = "".join(
            f" with {field} {' or '.join(map(repr, values))}" for field, values in question.filters.items()
        )
        return f"no job{wanted} held a GPU from {when}{self._similar_names(question)}"

    def _similar_names(self, question: ReportQuery) -> str:
        for field, values in question.filters.items():
            known = self._history.names(field, question.period)
            for value in set(values) - known:
                containing = sorted(name for name in known if value.lower() in name.lower())
                if similar := containing[:3] or difflib.get_close_matches(value, known, cutoff=0.8):
                    return f"; did you mean {' or '.join(map(repr, similar))}?"
        return ""

    def _notes(
        self, question: ReportQuery, grouped: GroupedTotals, capacity: Capacity, compared: bool
    ) -> Iterator[str]:
        if capacity.simulated:
            yield "Simulated data: these GPUs, jobs and users do not exist."
        for node, gap in capacity.gaps[:_GAPS_TOLD]:
            yield (
                f"Prometheus has a gap of about {units.duration(gap.seconds)} for {node}, from "
                f"{self._clock.show(gap.since)}. Hours in it may be missing here; the node's ledger.db has them."
            )
        if len(capacity.gaps) > _GAPS_TOLD:
            yield f"It has {len(capacity.gaps) - _GAPS_TOLD} more gaps of over an hour."
        if grouped.unseen_seconds > 0.001 * grouped.total().held:
            yield f"{grouped.unseen_seconds / 3600:.2f} GPU-hours are of jobs that came and went between scrapes."
        if question.earlier and not compared:
            yield f"There is nothing to compare with from {self._clock.describe(question.earlier)}."
        elif question.earlier and (share := self._observed_share(question.earlier)) < _WELL_OBSERVED:
            yield f"Only {share:.0%} of the earlier period was observed. Figures per day count observed time alone."


def _capacity(capacity: Capacity, period: Period) -> Row:
    """Of all cards, whatever the filters."""
    hours = {state: sum(step[state] for step in capacity.steps) / 3600 for state in States._fields}
    installed, possible = sum(hours.values()), len(capacity.cards) * period.seconds / 3600
    return {
        "gpus": len(capacity.cards),
        "installed_hours": installed,
        "allocated_hours": sum(hours[state] for state in HELD_STATES),
        **{f"{state}_hours": amount for state, amount in hours.items()},
        "observed_share": min(1.0, (installed - hours["unknown"]) / possible) if possible else 0.0,
    }

"""Some jobs' use week by week, as a chart and a table."""

from datetime import timedelta
from itertools import dropwhile, pairwise
from typing import Any

from gpuledger.analysis.report import figures
from gpuledger.common import units
from gpuledger.common.units import hours
from gpuledger.documents import charts
from gpuledger.history.totals import Totals
from gpuledger.inputs.times import Period
from gpuledger.portal.pages.jobs import NO_NAME
from gpuledger.portal.pages.listing import Field
from gpuledger.portal.pages.page import MINUTE, TEN_MINUTES, Page

WEEKS = 8
_PARTS = {
    "busy": "busy",
    "stuck": "stuck",
    "idle": "other idle time",
    "dormant": "dormant",
    "unmeasured": "not measured",
}


def sum_fields(page: Page, link_of: Any) -> list[Field]:
    """`link_of` gives the parameters that choose a row's jobs."""

    def link(sort: str) -> Any:
        return lambda row: page.jobs_url(**link_of(row), sort=sort, order="asc" if sort == "efficiency" else None)

    return [
        Field("allocated_hours", "Held, h", hours, link("allocated")),
        Field("wasted_hours", "Wasted, h", hours, link("wasted")),
        Field("efficiency", "Efficiency", units.percent, link("efficiency")),
        Field("idle_hours", "Idle, h", hours, link("idle")),
        Field("jobs", "Jobs", "{:,}".format, link("start")),
    ]


def as_row(page: Page, totals: Totals) -> dict[str, Any]:
    return {key: value for key, value in figures(totals, 0, page.site, {}).items() if not key.endswith("_per_day")}


def of(page: Page, until: float, field: str, name: str) -> dict[str, Any] | None:
    """Monday to Monday, up to that time. None if nothing was held."""
    today = page.clock.local(until - 1).replace(hour=0, minute=0, second=0, microsecond=0)
    mondays = [today - timedelta(today.weekday() + 7 * back) for back in reversed(range(WEEKS))]
    rows = []
    for week in map(Period._make, pairwise([*(monday.timestamp() for monday in mondays), until])):
        is_running = week.until >= page.clock.now

        def totals(week: Period = week) -> Totals:
            return page.history.totals(week, {field: [name]}).total()

        key = "week", field, name, week.since, is_running or week.until
        own = as_row(page, page.own(key, totals, MINUTE if is_running else TEN_MINUTES))
        day = page.clock.local(week.since)
        rows.append({"week": f"{day:%b} {day.day}", "link": page.edges(week) | {field: name or NO_NAME}} | own)
    # The weeks before the first use may lie before the hub's records, where zero would be untrue.
    if not (rows := list(dropwhile(lambda row: not row["allocated_hours"], rows))):
        return None
    chart = charts.stacks(columns := list(map(_parts, rows)), [])
    labels = [((place + 0.5) / len(rows), row["week"]) for place, row in enumerate(rows)]
    return {
        "chart": chart | {"labels": labels, "wide_labels": labels},
        "legend": {part: text for part, text in _PARTS.items() if any(column[part] for column in columns)},
        "fields": [Field("week", "Week from"), *sum_fields(page, lambda row: row["link"])],
        "rows": [row for row in reversed(rows) if row["allocated_hours"]],
    }


def _parts(row: dict[str, Any]) -> dict[str, float]:
    own = {part: row[f"{part}_hours"] for part in _PARTS}
    return own | {"busy": own["busy"] - own["stuck"], "idle": own["idle"] - own["dormant"]}

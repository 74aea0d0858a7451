"""The cluster: where all hours went, the queue, the worst waste, and each GPU now."""

from collections import Counter
from typing import Any

from fastapi import APIRouter, Response

from gpuledger.analysis import coverage, report_notes, status
from gpuledger.analysis.hours_by_model import DOWN_UNREAD, PARTS, ROW_FIELDS, HoursByModel
from gpuledger.analysis.status import CardState
from gpuledger.common import units
from gpuledger.common.text import counted, listed
from gpuledger.common.units import hours
from gpuledger.documents import charts, model_tables
from gpuledger.history.scheduler_records import DOWN, JOBS_WAITED, NOTHING_WAITED, RESERVED, UNEXPLAINED
from gpuledger.hub.job_list import JobQuery
from gpuledger.inputs.times import Period
from gpuledger.ledger.accounts import HELD_STATES
from gpuledger.portal.pages import jobs, user
from gpuledger.portal.pages.listing import Field, download
from gpuledger.portal.pages.page import Page, PageOf

router = APIRouter()
Row = dict[str, Any]
_MOST_JOBS = 10
_COLOURS = charts.COLOURS | {DOWN: "#8a5a3c", DOWN_UNREAD: "#b99a84", RESERVED: "#17a2b0", JOBS_WAITED: "#2a5db0"}
_COLOURS |= {NOTHING_WAITED: "#9cc6ee", UNEXPLAINED: charts.COLOURS["free"]}
_SORTED_BY = {
    "busy_hours": "allocated",
    "idle_hours": "idle",
    "unmeasured_hours": "allocated",
}


def table_by_model(page: Page, period: Period) -> Row:
    """The parts of a report that are about no job."""

    def read() -> Row:
        observed = coverage.of(page.history.capacity(period, 1), period, page.site.retired_nodes)
        table = HoursByModel(observed, page.history.scheduler_view(period))
        found = {"hours_by_model": table.document(), "queue": table.queue(), "differences": table.differences()}
        notes = [*report_notes.on_coverage(observed, page.clock), *table.notes()]
        return found | {"notes": notes, "selection": None, "filters": {}}

    return page.shared(("by model", *page.typed_period.items()), read)


def gpus_now(page: Page) -> tuple[list[CardState], list[Row]]:
    """Each card, and for an admin the jobs that waste theirs. Others see a card as held, even their own."""

    def read() -> tuple[list[CardState], list[Row]]:
        seats = page.history.seats()
        if not any(seat.up for seat in seats):
            return list(dict.fromkeys(CardState(d.node, d.gpu, d.model, "unknown") for d, *_ in seats)), []
        now = status.document(seats, None)
        if page.view.is_admin:
            return status.cards(now["rows"]), list(user.needing_a_look(now))
        return status.cards(row | {"state": "held"} if row["jobid"] else row for row in now["rows"]), []

    return page.shared("gpus now", read)


@router.get("/cluster")
def cluster(page: PageOf) -> Response:
    period = page.use_period("7d")
    report, (cards, wasting) = table_by_model(page, period), gpus_now(page)
    if page.asked.get("format") == "csv":
        return download("hours-by-model", report["hours_by_model"]["rows"], ROW_FIELDS)
    if not page.view.is_admin and (seats := page.own("seats", page.history.seats_of)):
        wasting = list(user.needing_a_look(status.document(seats, None)))
    query = JobQuery(period, sort="wasted", limit=_MOST_JOBS)
    worst = page.own(("worst", *page.typed_period.items()), lambda: page.history.jobs(query).rows)
    table, queue = model_tables.hours(report), model_tables.queue(report)
    nodes: dict[str, list[CardState]] = {}
    for card in cards:
        nodes.setdefault(card.node, []).append(card)
    counts = Counter(card.state for card in cards)
    return page.render(
        "cluster.j2",
        "Cluster",
        answer=[_now(cards), *_past(report)],
        when=page.clock.describe(period),
        notes=report["notes"],
        table=table,
        fields=_linked(page, table),
        bars=_bars(report["hours_by_model"]["rows"]),
        legend={_COLOURS[c.key[:-6]]: c.heading for c in table.columns[3:] if table.rows and table.rows[-1][c.key]},
        queue=queue,
        queue_fields=_linked(page, queue),
        knows_the_queue=report["queue"] is not None,
        wasting=wasting[:_MOST_JOBS],
        more_wasting=len(wasting[_MOST_JOBS:]),
        worst=[jobs.as_row(page, job) for job in worst if job.wasted_hours],
        job_fields=jobs.fields(page),
        map=nodes,
        signs=status.SIGNS,
        counts={state: counts[state] for state in status.SIGNS if counts[state]},
    )


def _now(cards: list[CardState]) -> str:
    if all(card.state == "unknown" for card in cards):
        return "No GPU has a current reading, so nothing tells which are free."
    free = Counter(card.model for card in cards if card.state == "free")
    if not free:
        return f"None of the {counted(len(cards), 'GPU')} is free now."
    told = f"{free.total():,} of the {counted(len(cards), 'GPU')} {'is' if free.total() == 1 else 'are'} free now"
    has_models = len({card.model for card in cards}) > 1
    return told + (
        f": {listed([f'{count:,} x {model}' for model, count in free.most_common()])}." if has_models else "."
    )


def _past(report: Row) -> list[str]:
    total = report["hours_by_model"]["total"]
    if not (installed := total["installed_hours"]):
        return ["The hub has no record of this period."]
    held = sum(total[f"{state}_hours"] for state in HELD_STATES)
    told = [
        f"In this period jobs held {units.percent(held / installed)} of the {hours(installed)} installed GPU-hours, "
        f"and kept {units.percent(total['busy_hours'] / installed)} busy."
    ]
    if started := sum(row["started"] for row in report["queue"] or ()):
        waited = sum(row["started"] * (row["mean_wait_seconds"] or 0) for row in report["queue"])
        told.append(f"A job waited {units.duration(waited / started)} in the queue, on average.")
    return told


def _linked(page: Page, table: model_tables.Table) -> list[Field]:
    def link(key: str) -> Any:
        def url(row: Row) -> str | None:
            is_a_model = row["model"] != "Total" and not row["model"].startswith("(")
            return page.jobs_url(model=row["model"] if is_a_model else None, sort=_SORTED_BY.get(key))

        return url if key in (*_SORTED_BY, "started") else None

    return [Field(*column, link(column.key)) for column in table.columns]


def _bars(rows: list[Row]) -> dict[str, list[tuple[float, float, str]]]:
    """By model, each part's start, width and colour."""
    found: dict[str, list[tuple[float, float, str]]] = {}
    for row in rows:
        start, own = 0.0, found.setdefault(row["model"], [])
        for part in (part for part in PARTS if row[f"{part}_hours"]):
            own.append((start, width := row[f"{part}_hours"] / row["installed_hours"], _COLOURS[part]))
            start += width
    return found

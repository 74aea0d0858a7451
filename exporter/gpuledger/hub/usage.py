"""What jobs held, as the records that every source of history gives."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Double,
    and_,
    case,
    cast,
    false,
    func,
    literal,
    null,
    or_,
    select,
    true,
)

from gpuledger.history.base import Filters
from gpuledger.history.ledger_sql import TIMES
from gpuledger.history.records import UsageRecord
from gpuledger.hub.schema import cards, holding_spans, holdings, nodes, runs
from gpuledger.hub.stretches import Window
from gpuledger.ledger.accounts import SECOND

Condition = ColumnElement[bool]
JOINED = (
    runs.join(holdings, holdings.c.run == runs.c.id)
    .join(cards, cards.c.id == holdings.c.card)
    .join(nodes, nodes.c.id == runs.c.node)
)
_GROWN = (*TIMES, "energy")


def seconds(microseconds: Any) -> ColumnElement[float]:
    return cast(microseconds, Double) / float(SECOND)


FIELDS: dict[str, ColumnElement[Any]] = {
    **{name: runs.c[name] for name in ("jobid", "user", "account", "partition", "app", "scheduler", "array_id")},
    **{name: seconds(holdings.c[name]) for name in (*TIMES, "until", "quiet", "other_work_at")},
    "cluster": nodes.c.cluster,
    "node": nodes.c.name,
    "model": cards.c.model,
    "uuid": cards.c.uuid,
    "mig": holdings.c.mig,
    **{name: holdings.c[name] for name in ("source", "share", "profile")},
    **{name: runs.c[name] for name in ("account_source", "qos")},
    "since": seconds(runs.c.started),
    "run_started": seconds(runs.c.started),
    "joules": case((cards.c.is_metered, cast(holdings.c.energy, Double) / 1000.0), else_=null()),
    "memory_bytes": null(),
    "peak_bytes": holdings.c.memory_peak_bytes,
}
"""Where each field of a UsageRecord comes from."""
_RECORD = [FIELDS[name].label(name) for name in UsageRecord._fields]
_record = partial(tuple.__new__, UsageRecord)


def passing(filters: Filters) -> Condition:
    # No stored name has such characters, and PostgreSQL would refuse a NUL.
    chosen = (FIELDS[field].in_([v for v in values if v.isprintable()]) for field, values in filters.items())
    return and_(true(), *chosen)


def named(job_id: str) -> Condition:
    """The runs of a job, or of one or all parts of an array or a heterogeneous job."""
    # "`" is the character after "_", and "," after "+".
    parts = (and_(runs.c.array_id >= job_id + a, runs.c.array_id < job_id + b) for a, b in ("_`", "+,"))
    return (
        or_(runs.c.jobid == job_id, runs.c.array_id == job_id, *parts) if job_id and job_id.isprintable() else false()
    )


def overlapping(window: Window) -> Condition:
    return and_(holdings.c.since <= window[1], holdings.c.until > window[0])


def share_in(table: Any, window: Window) -> ColumnElement[float]:
    """Of a span that meets the window. One of no length lies in the time that it ends."""
    since, until = (literal(edge, table.c.since.type) for edge in window)
    inside = case((table.c.until < until, table.c.until), else_=until) - case(
        (table.c.since > since, table.c.since), else_=since
    )
    return case(
        (table.c.until > table.c.since, cast(inside, Double) / cast(table.c.until - table.c.since, Double)), else_=1.0
    )


def meets(table: Any, window: Window) -> Condition:
    since, until = window
    return and_(table.c.until > since, table.c.since <= until, (table.c.since < until) | (table.c.until == until))


def records(db: Connection, chosen: Condition, window: Window | None = None) -> Iterator[UsageRecord]:
    """One for each holding, in the order of their job IDs, and cut at the window's edges."""
    crossing = _crossing(db, chosen, window) if window else {}
    held = holdings.c.busy + holdings.c.idle + holdings.c.unmeasured > 0
    whole = and_(holdings.c.since > window[0], holdings.c.until <= window[1]) if window else true()
    query = select(*_RECORD, case((whole, null()), else_=holdings.c.id)).select_from(JOINED)
    query = query.where(chosen, held, overlapping(window) if window else true())
    # Adding "" keeps SQLite from walking the index of all job IDs to get their order.
    query = query.order_by(runs.c.jobid + "", runs.c.started, holdings.c.id)
    for *fields, crosses in db.execute(query, execution_options={"yield_per": 5000}):
        use: UsageRecord = _record(fields)
        if crosses is None:
            yield use
        elif window and (part := crossing.get(crosses)):
            yield _cut(use, part, window)


def _crossing(db: Connection, chosen: Condition, window: Window) -> dict[int, Sequence[Any]]:
    """Only a holding that crosses an edge has to be put together from its spans."""
    crosses = (holdings.c.since <= window[0]) | (holdings.c.until > window[1])
    edges = select(holdings.c.id).select_from(JOINED).where(chosen, overlapping(window), crosses)
    share, spans = share_in(holding_spans, window), holding_spans.c
    sums = (func.sum(share * spans[name]) for name in _GROWN)
    query = select(spans.holding, func.min(spans.since), func.max(spans.until), *sums)
    query = query.where(spans.holding.in_(edges), meets(holding_spans, window)).group_by(spans.holding)
    return {holding: part for holding, *part in db.execute(query)}


def stretches(db: Connection, chosen: Condition, window: Window) -> list[UsageRecord]:
    """One for each span."""
    whole = select(*_RECORD, holdings.c.id).select_from(JOINED).where(chosen, overlapping(window))
    totals: dict[int, UsageRecord] = {row[-1]: _record(row[:-1]) for row in db.execute(whole)}
    share, spans = share_in(holding_spans, window), holding_spans.c
    query = select(
        spans.holding, spans.memory_bytes, spans.since, spans.until, *(share * spans[name] for name in _GROWN)
    )
    query = query.where(spans.holding.in_(select(holdings.c.id).select_from(JOINED).where(chosen)))
    found = db.execute(query.where(meets(holding_spans, window)).order_by(spans.holding, spans.since))
    return [_cut(totals[row[0]], row[2:], window)._replace(memory_bytes=row[1]) for row in found]


def _cut(total: UsageRecord, part: Sequence[Any], window: Window) -> UsageRecord:
    since, until, *times, energy = part
    until = min(until, window[1]) / SECOND
    return total._replace(
        since=max(since, window[0]) / SECOND,
        until=until,
        quiet=total.quiet if total.until <= until else None,
        joules=None if total.joules is None else energy / 1000,
        **{name: time / SECOND for name, time in zip(TIMES, times, strict=True)},
    )

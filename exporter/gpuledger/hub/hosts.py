"""What jobs did on their nodes' hosts."""

from collections.abc import Iterator, Mapping
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Connection, Select, and_, cast, func, select

from gpuledger.history.periods import LAST_HOST_READING_SECONDS
from gpuledger.history.records import HostRecord
from gpuledger.hub.database import replaced, upsert
from gpuledger.hub.schema import host_spans, host_totals, nodes, runs
from gpuledger.hub.stretches import Window
from gpuledger.jobs.records import HOST_COUNTERS
from gpuledger.ledger.accounts import SECOND
from gpuledger.ledger.live_record import HOST_COLUMNS
from gpuledger.outputs.samples import HOST_METRICS

_GAUGES = [name for name in HOST_COLUMNS if name not in HOST_COUNTERS]


def stretches(db: Connection, chosen: ColumnElement[bool], life: Window) -> list[HostRecord]:
    spans = host_spans.c
    query = _named(host_spans, spans.since).where(
        chosen, spans.until >= life[0], spans.since <= life[1] + LAST_HOST_READING_SECONDS * SECOND
    )
    return list(map(_record, db.execute(query.order_by(spans.run, spans.until, spans.since)).mappings()))


def totals(db: Connection, chosen: ColumnElement[bool]) -> Iterator[HostRecord]:
    """One for each run. Only those that are in no summary have to be put together from their spans."""
    waiting = select(runs.c.id).join(nodes, nodes.c.id == runs.c.node).where(chosen, runs.c.summary == 0)
    kept = _named(host_totals, runs.c.started).where(chosen, runs.c.summary + 0 != 0)
    for query in (kept, _named(_summed(waiting).subquery(), runs.c.started)):
        yield from map(_record, db.execute(query, execution_options={"yield_per": 5000}).mappings())


def keep_totals(db: Connection, of_runs: ColumnElement[bool]) -> None:
    rows = db.execute(_summed(select(runs.c.id).where(of_runs))).mappings()
    upsert(db, host_totals, replaced, list(map(dict, rows)))


def _summed(run_ids: Select[Any]) -> Select[Any]:
    """The counters' sums, with the gauges of the last reading."""
    spans, last = host_spans.c, host_spans.alias()
    sums = (cast(func.sum(spans[name]), BigInteger).label(name) for name in HOST_COUNTERS)
    order = func.max(2 * spans.since + spans.rank).label("last")
    query = select(spans.run, order, *sums).where(spans.run.in_(run_ids))
    whole = query.group_by(spans.run).subquery()
    is_last = and_(last.c.run == whole.c.run, last.c.since == whole.c.last // 2, last.c.rank == whole.c.last % 2)
    figures = (*(whole.c[name] for name in HOST_COUNTERS), *(last.c[name] for name in _GAUGES))
    return select(whole.c.run, last.c.until, *figures).join_from(whole, last, is_last)


def _named(table: Any, since: ColumnElement[int]) -> Any:
    figures = (table.c[name] for name in ("until", *HOST_COLUMNS))
    names = runs.c.jobid, runs.c.user, nodes.c.cluster, nodes.c.name
    query = select(since.label("since"), *figures, *names).select_from(runs)
    return query.join(table, table.c.run == runs.c.id).join(nodes, nodes.c.id == runs.c.node)


def _record(row: Mapping[Any, Any]) -> HostRecord:
    figures = {name: row[name] / unit for name, (*_, unit) in HOST_METRICS.items() if row[name] is not None}
    job = row["jobid"], row["user"], row["cluster"]
    return HostRecord(job, row["name"], row["since"] / SECOND, row["until"] / SECOND, **figures)

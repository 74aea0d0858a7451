"""Jobs' use of the host, from one ledger.db."""

import sqlite3
from collections.abc import Iterator

from gpuledger.history import ledger_sql as sql
from gpuledger.history.base import Filters
from gpuledger.history.periods import LAST_HOST_READING_SECONDS
from gpuledger.history.records import HostRecord
from gpuledger.inputs.times import Period
from gpuledger.jobs.records import HOST_COUNTERS
from gpuledger.ledger import live_record, tables
from gpuledger.ledger.migrations import columns_in_format, version_of
from gpuledger.ledger.tables import Columns
from gpuledger.outputs.samples import HOST_METRICS


def of_job(db: sqlite3.Connection, jobid: str, node: str, life: Period) -> Iterator[HostRecord]:
    """A span that crosses an edge of the life comes whole."""
    ahead = live_record.read(db).ahead
    for saved in list(tables.select(db, "SELECT * FROM jobs WHERE jobid = ? ORDER BY id", (jobid,))):
        if saved.get("host_until") is not None:
            yield from _of_run(db, saved, ahead.get(saved["id"], {}), node, life)


def totals(db: sqlite3.Connection, node: str, period: Period, filters: Filters) -> Iterator[HostRecord]:
    """Each run's, as last saved."""
    if "jobs.host_until" not in columns_in_format(version_of(db)):
        return
    narrowed, values = sql.of_jobs(filters)
    figures = ", ".join(f"{name} / {HOST_METRICS[name][2]}.0" for name in HostRecord._fields[4:])
    for ended in ("ended > :since", "ended IS NULL"):
        chosen = f"{ended} AND started < :until AND host_until IS NOT NULL AND {narrowed}"
        query = f"SELECT jobid, user, started, host_until, {figures} FROM jobs j WHERE {chosen}"
        for jobid, user, *rest in db.execute(query, values | period._asdict()):
            yield HostRecord((jobid, user, ""), node, *rest)


def _of_run(db: sqlite3.Connection, saved: Columns, live: Columns, node: str, life: Period) -> Iterator[HostRecord]:
    query = "SELECT * FROM host_spans WHERE until BETWEEN ? AND ? AND job = ? ORDER BY until, since"
    spans = list(tables.select(db, query, (saved["started"], saved["host_until"], saved["id"])))
    if live:
        gains = {name: live[name] - (saved[name] or 0) for name in HOST_COUNTERS if live[name] is not None}
        spans.append(live | gains | {"since": saved["host_until"], "until": live["host_until"]})
    for span in spans:
        if span["until"] >= life.since and span["since"] <= life.until + LAST_HOST_READING_SECONDS:
            figures = {name: span[name] / unit for name, (*_, unit) in HOST_METRICS.items() if span[name] is not None}
            yield HostRecord((saved["jobid"], saved["user"], ""), node, span["since"], span["until"], **figures)

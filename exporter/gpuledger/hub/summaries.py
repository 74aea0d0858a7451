"""Sums over the finished jobs that began on one day and ended on another.

They are only a cache. A job is in one with all its runs or not at all, and whatever changes a job drops its summary.
"""

import json
from collections import defaultdict
from itertools import islice
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Connection, Double, and_, bindparam, cast, func, literal, select, true

from gpuledger.history.grouping import TOTALS_FIELDS, GroupedTotals
from gpuledger.history.records import UsageRecord
from gpuledger.hub import hosts, usage
from gpuledger.hub.database import upsert
from gpuledger.hub.schema import (
    COUNT_COLUMNS,
    DAY,
    GROUP_COLUMNS,
    SUM_COLUMNS,
    holdings,
    nodes,
    runs,
    summaries,
    summary_groups,
)
from gpuledger.hub.stretches import Window

JOBS_AT_ONCE = 2000
_FIGURES = (*COUNT_COLUMNS, *SUM_COLUMNS)
_NONE = 0
Job = tuple[str, str, str]


def drop(db: Connection, of_runs: ColumnElement[bool]) -> None:
    if ids := list(db.scalars(select(runs.c.summary).where(of_runs, runs.c.summary + 0 != _NONE).distinct())):
        # Only a job that is in a summary is compared with Slurm's record, so every change after that comes by here.
        db.execute(runs.update().where(of_runs).values(is_reconciled=False))
        db.execute(runs.update().where(runs.c.summary.in_(ids)).values(summary=_NONE))
        db.execute(summary_groups.delete().where(summary_groups.c.summary.in_(ids)))
        db.execute(summaries.delete().where(summaries.c.id.in_(ids)))


def drop_all(db: Connection) -> None:
    drop(db, runs.c.summary > _NONE)


def near(window: Window, but_within: bool = False) -> ColumnElement[bool]:
    """The runs that may lie in the window. The summaries' days serve as an index of time."""
    days = summaries.c.last_day >= window[0] // DAY, summaries.c.first_day <= window[1] // DAY
    found = select(summaries.c.id).where(*days, ~_within(window) if but_within else true())
    return runs.c.summary.in_(found.union_all(select(literal(_NONE, BigInteger))))


def _within(window: Window) -> ColumnElement[bool]:
    return and_(summaries.c.first_day >= -(-window[0] // DAY), summaries.c.last_day < window[1] // DAY)


def add_within(db: Connection, grouped: GroupedTotals, window: Window) -> None:
    for extras in db.scalars(select(summaries.c.extras).where(_within(window))):
        grouped.add_plain(json.loads(extras))
    keys = [summary_groups.c[name] for name in GROUP_COLUMNS]
    sums = (cast(func.sum(summary_groups.c[name]), Double if name in SUM_COLUMNS else BigInteger) for name in _FIGURES)
    chosen = summary_groups.c.summary.in_(select(summaries.c.id).where(_within(window)))
    groups = []
    for row in db.execute(select(*keys, *sums).where(chosen).group_by(*keys)):
        figures = dict(zip(_FIGURES, row[len(keys) :], strict=True))
        groups.append((row[: len(keys)], [figures.get(name) for name in TOTALS_FIELDS]))
    grouped.add_plain(GroupedTotals(()).as_plain() | {"groups": groups})


def waiting(db: Connection) -> list[list[str]]:
    """The IDs of finished jobs that are in none, in lots for `add`."""
    found = iter(db.scalars(select(runs.c.jobid).where(runs.c.summary == _NONE, ~runs.c.is_running).distinct()).all())
    return list(iter(lambda: list(islice(found, JOBS_AT_ONCE)), []))


def add(db: Connection, jobids: list[str]) -> None:
    chosen = and_(runs.c.jobid.in_(jobids), runs.c.summary + 0 == _NONE)
    days, run_ids = _finished(db, chosen)
    uses: dict[tuple[int, int], list[UsageRecord]] = {pair: [] for pair in days.values()}
    for use in usage.records(db, chosen):
        if pair := days.get((use.jobid, use.user, use.cluster)):
            uses[pair].append(use)
    hosts.keep_totals(db, chosen)
    ids = {pair: _store(db, pair, GroupedTotals(own)) for pair, own in uses.items()}
    if marks := [{"row": run, "summary": ids[pair]} for job, pair in days.items() for run in run_ids[job]]:
        db.execute(runs.update().where(runs.c.id == bindparam("row")), marks)


def _finished(db: Connection, chosen: ColumnElement[bool]) -> tuple[dict[Job, tuple[int, int]], dict[Job, set[int]]]:
    """By job: its first and last day, and its runs."""
    edges = (func.coalesce(holdings.c[edge], runs.c.started) for edge in ("since", "until"))
    query = select(runs.c.jobid, runs.c.user, nodes.c.cluster, runs.c.id, runs.c.is_running, *edges)
    query = query.join(nodes, nodes.c.id == runs.c.node).outerjoin(holdings, holdings.c.run == runs.c.id)
    days: dict[Job, tuple[int, int]] = {}
    run_ids, running = defaultdict(set), set()
    for jobid, user, cluster, run, is_running, since, until in db.execute(query.where(chosen)):
        job, first, last = (jobid, user, cluster), (since - 1) // DAY, (until - 1) // DAY
        known = days.get(job, (first, last))
        days[job] = min(first, known[0]), max(last, known[1])
        run_ids[job].add(run)
        if is_running:
            running.add(job)
    return {job: pair for job, pair in days.items() if job not in running}, run_ids


def _store(db: Connection, days: tuple[int, int], grouped: GroupedTotals) -> int:
    key = {"first_day": days[0], "last_day": days[1]}
    if stored := db.execute(select(summaries).filter_by(**key)).first():
        grouped.add_plain(json.loads(stored.extras))
    plain = grouped.as_plain()
    extras = {"extras": json.dumps(plain | {"groups": []})}
    change = summaries.update().filter_by(**key) if stored else summaries.insert().values(key)
    number: int = db.execute(change.values(extras).returning(summaries.c.id)).scalar_one()
    rows = []
    for group, values in plain["groups"]:
        figures = {name: value for name, value in zip(TOTALS_FIELDS, values, strict=True) if name in _FIGURES}
        rows.append(dict(zip(GROUP_COLUMNS, group, strict=True), summary=number, **figures))
    upsert(db, summary_groups, _added, rows)
    return number


def _added(old: Any, new: Any) -> dict[str, Any]:
    return {name: old[name] + new[name] for name in _FIGURES}

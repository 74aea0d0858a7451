"""Keeps Slurm's records, and hands them out again."""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, select

from gpuledger.history.scheduler_records import FOREVER, JOBS, NODES, Downtime, ScheduledRun, SchedulerRecords
from gpuledger.hub.database import replaced, upsert
from gpuledger.hub.schema import downtime, nodes, runs, scheduled_runs
from gpuledger.hub.slurm import schedulers
from gpuledger.hub.slurm.schedulers import Scheduler
from gpuledger.hub.stretches import Window
from gpuledger.inputs.times import Period

Row = dict[str, Any]
NAMES = ("jobid", "array_id", "user", "uid", "account", "partition", "qos", "replaced_account")
"""Once erased, these stay so."""
_FIELDS = ScheduledRun._fields[:-1]
_OF_THE_PAYER = ("account", "partition", "qos", "start")


def key_of(run: ScheduledRun) -> str:
    """A requeue keeps the ID, and sets a new time of submission."""
    return hashlib.sha256(f"{run.jobid} {run.submit}".encode()).hexdigest()[:24]


def keep_runs(db: Connection, scheduler: Scheduler, found: Sequence[ScheduledRun]) -> None:
    own, given = scheduled_runs.c.scheduler == scheduler.id, {key_of(run): run for run in found}
    query = select(scheduled_runs).where(own, scheduled_runs.c.key.in_(given))
    stored = {row["key"]: dict(row) for row in db.execute(query).mappings()}
    changed: list[Row] = []
    rematched = set()
    for key, run in given.items():
        old = stored.get(key, {"scheduler": scheduler.id, "key": key, "model": "", "replaced_account": "", "uid": 0})
        row = old | dict(zip(_FIELDS, run, strict=False)) | {"last": run.end or FOREVER}
        row |= {name: old[name] for name in (NAMES if old["uid"] < 0 else ["replaced_account"])}
        row["is_interactive"] |= old.get("is_interactive", False)
        if row != old:
            changed.append(row | {"is_reconciled": False})
        if run.start and any(row[name] != old.get(name) for name in _OF_THE_PAYER):
            rematched.add(run.jobid)
    if changed:
        upsert(db, scheduled_runs, replaced, changed)
        schedulers.note_change(db, scheduler.id, min(row["submit"] for row in changed))
    if rematched:  # a requeued job's new run may have been taken for its last one
        in_cluster = (runs.c.node + 0).in_(select(nodes.c.id).where(nodes.c.cluster == scheduler.cluster))
        db.execute(runs.update().where(runs.c.jobid.in_(rematched), in_cluster).values(is_matched=False))


def unfinished(db: Connection, scheduler: Scheduler) -> dict[str, str]:
    """Their job IDs, by their keys."""
    chosen = scheduled_runs.c.scheduler + 0 == scheduler.id, scheduled_runs.c.last == FOREVER
    return dict(db.execute(select(scheduled_runs.c.key, scheduled_runs.c.jobid).where(*chosen)).all())


def forget(db: Connection, scheduler: Scheduler, keys: Collection[str]) -> None:
    chosen = scheduled_runs.c.scheduler == scheduler.id, scheduled_runs.c.key.in_(keys)
    if submitted := db.scalars(scheduled_runs.delete().where(*chosen).returning(scheduled_runs.c.submit)).all():
        schedulers.note_change(db, scheduler.id, min(submitted))


def keep_downtime(db: Connection, scheduler: Scheduler, kind: str, found: Iterable[Downtime], window: Window) -> None:
    """Slurm's database gives all that meets the window. sinfo gives only the present, so that is added."""
    own = downtime.c.scheduler == scheduler.id, downtime.c.kind == kind
    if kind != NODES:
        db.execute(downtime.delete().where(*own, downtime.c.until > window[0], downtime.c.since < window[1]))
    wanted = (each for each in found if each.node in scheduler.layout or not scheduler.layout)
    rows: list[Row] = [
        each._asdict() | {"scheduler": scheduler.id, "kind": kind} for each in wanted if each.since < each.until
    ]
    upsert(db, downtime, replaced, rows)
    if rows:
        schedulers.note_change(db, scheduler.id, min(row["since"] for row in rows))


def meeting(scheduler: Scheduler, window: Window) -> ColumnElement[bool]:
    columns = scheduled_runs.c
    return (columns.scheduler + 0 == scheduler.id) & (columns.last >= window[0]) & (columns.submit <= window[1])


def started(db: Connection, scheduler: Scheduler, chosen: ColumnElement[bool]) -> Iterator[ScheduledRun]:
    query = select(*(scheduled_runs.c[name] for name in _FIELDS)).where(chosen, scheduled_runs.c.start.is_not(None))
    return (ScheduledRun(*row, cluster=scheduler.cluster) for row in db.execute(query))  # type: ignore[misc]


def records(found: Iterable[ScheduledRun], of: Iterable[Scheduler]) -> SchedulerRecords:
    return SchedulerRecords(list(found), {each.cluster: list(map(Period._make, each.read[JOBS])) for each in of})

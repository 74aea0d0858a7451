"""Gives each run its QOS from Slurm's record, and its account and partition where the user could choose them."""

from itertools import groupby
from typing import Any

from sqlalchemy import ColumnElement, Connection, and_, bindparam, false, select

from gpuledger.hub import summaries
from gpuledger.hub.database import Database
from gpuledger.hub.schema import cards, holdings, nodes, runs, scheduled_runs
from gpuledger.hub.slurm.schedulers import Scheduler
from gpuledger.hub.stretches import Window
from gpuledger.ledger.accounts import SECOND

FROM_THE_RECORDS = "accounting"
"""The `account_source` of a run whose account is from Slurm's records."""
_SKEW_SECONDS, _RUNS_AT_ONCE = 300, 2000
_THEIRS = [
    scheduled_runs.c[name].label(f"their_{name}") for name in ("key", "start", "last", "account", "partition", "qos")
]
_UPDATE = runs.update().where(runs.c.id == bindparam("row"))
_NOTE = scheduled_runs.update().where(
    scheduled_runs.c.scheduler == bindparam("of"), scheduled_runs.c.key == bindparam("row")
)


def of_slurm(scheduler: Scheduler) -> ColumnElement[bool]:
    own = select(nodes.c.id).where(nodes.c.cluster == scheduler.cluster)
    return and_(runs.c.scheduler == "slurm", (runs.c.node + 0).in_(own))


def unmatched(db: Connection, scheduler: Scheduler, window: Window) -> set[str]:
    """The IDs of those that started in it."""
    within = runs.c.started.between(window[0] * SECOND, window[1] * SECOND)
    return set(db.scalars(select(runs.c.jobid).where(runs.c.is_matched == false(), within, of_slurm(scheduler))))


def match_all(database: Database, scheduler: Scheduler) -> None:
    theirs = scheduled_runs.c
    same = and_(
        theirs.jobid == runs.c.jobid,
        theirs.scheduler + 0 == scheduler.id,
        (theirs.uid == runs.c.uid) | (theirs.user == runs.c.user),
        (runs.c.started // SECOND).between(theirs.start - _SKEW_SECONDS, theirs.last + _SKEW_SECONDS),
    )
    waiting = select(runs.c.id).join(scheduled_runs, same).where(runs.c.is_matched == false(), of_slurm(scheduler))
    model = select(cards.c.model).join(holdings, holdings.c.card == cards.c.id).where(holdings.c.run == runs.c.id)
    query = select(runs, *_THEIRS, theirs.replaced_account, model.limit(1).scalar_subquery().label("model"))
    with database.reading() as db:
        ids = sorted(set(db.scalars(waiting)))
    for first in range(0, len(ids), _RUNS_AT_ONCE):
        chosen = query.join(scheduled_runs, same).where(runs.c.id.in_(ids[first : first + _RUNS_AT_ONCE]))
        with database.writing() as db:
            rows = db.execute(chosen.order_by(runs.c.id)).all()
            _match(db, scheduler, [min(own, key=_distance) for _, own in groupby(rows, lambda row: row.id)])


def _distance(row: Any) -> tuple[bool, float]:
    """Of a requeued job's runs, the one that started when it did, or else the one that it was first seen in."""
    lag = row.started / SECOND - row.their_start
    return not -_SKEW_SECONDS / 10 <= lag < row.their_last - row.their_start, abs(lag)


def _match(db: Connection, scheduler: Scheduler, rows: list[Any]) -> None:
    learnt, noted, changed = [], [], set()
    for row in rows:
        payer = {"account": row.account, "partition": row.partition, "account_source": row.account_source}
        if row.account_source != "scheduler":
            payer = {"account": row.their_account, "partition": row.their_partition, "account_source": FROM_THE_RECORDS}
        if (payer["account"], payer["partition"]) != (row.account, row.partition):
            changed.add(row.jobid)
        is_replaced = row.account_source == "environment" and row.account.lower() != row.their_account.lower()
        learnt.append(payer | {"row": row.id, "qos": row.their_qos, "is_matched": True, "is_reconciled": False})
        claimed = row.account if is_replaced else row.replaced_account
        noted.append({"of": scheduler.id, "row": row.their_key, "model": row.model or "", "replaced_account": claimed})
    if rows:
        summaries.drop(db, runs.c.jobid.in_(changed))
        db.execute(_UPDATE, learnt)
        db.execute(_NOTE, noted)

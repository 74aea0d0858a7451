"""Takes the names out of finished jobs. Their hours stay, under one name for all, so that no total changes."""

import hashlib
import hmac
import json
import secrets
from collections.abc import Mapping
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, bindparam, false, func, literal_column, select, true, tuple_

from gpuledger.analysis.slurm_differences import ERASED_PREFIX
from gpuledger.history.scheduler_records import FOREVER
from gpuledger.hub import freshness, summaries
from gpuledger.hub.database import Database, replaced, upsert
from gpuledger.hub.schema import (
    bill_lines,
    closed_months,
    coordinators,
    differences,
    erasures,
    holdings,
    node_status,
    nodes,
    outbox,
    policy_cases,
    policy_log,
    runs,
    scheduled_runs,
    tokens,
)
from gpuledger.ledger.accounts import SECOND

ERASED = "(erased)"
_HAS_NAMES = runs.c.uid >= literal_column("0")
"""Spelled as in the index `named_runs`."""
_RUNS_AT_ONCE = 2000
_MAY_BE_THE_USERS_NAME = ("account", "partition", "qos", "unconfirmed_account")
Row = dict[str, Any]


def _digest(user: str) -> str:
    return hashlib.sha256(f"gpuledger erasure\0{user}".encode()).hexdigest()


def _erased(run: Mapping[Any, Any], key: bytes) -> Row:
    """The parts of a job get the same new ID. The key is thrown away, so the scheduler's records cannot be matched."""
    jobid = ERASED_PREFIX + hmac.digest(key, f"{run['jobid']}\0{run['user']}".encode(), "sha256")[:8].hex()
    new: Row = {name: ERASED for name in _MAY_BE_THE_USERS_NAME if run.get(name) == run["user"]}
    new |= {"jobid": jobid, "job": jobid, "user": ERASED, "uid": -1, "app": "", "array_id": "", "replaced_account": ""}
    new |= {"is_running": False, "is_reconciled": False}
    return {name: new.get(name, value) for name, value in run.items() if name in (*new, *_MAY_BE_THE_USERS_NAME)}


def erase_user(database: Database, user: str, now: int) -> tuple[int, int]:
    """Returns how many jobs were erased, and how many still run and will be when they end."""
    with database.writing() as db:
        erased = _erase_ended(db, runs.c.user == user, now)
        erased += _erase_records(db, scheduled_runs.c.user == user)
        running = db.scalar(select(func.count(runs.c.jobid.distinct())).where(runs.c.user == user))
        upsert(db, erasures, replaced, [{"digest": _digest(user), "erased_at": now}])
        db.execute(tokens.delete().where((tokens.c.user == user) | (tokens.c.looks_as == user)))
        db.execute(outbox.delete().where(outbox.c.user == user))
        db.execute(policy_log.update().where(policy_log.c.by == user, policy_log.c.user != user).values(by=ERASED))
        db.execute(coordinators.delete().where(coordinators.c.user == user))
    database.flush_log()
    return erased, running or 0


def erase_again(db: Connection, now: int) -> int:
    """Erased users' jobs that have ended or come in since, as from an old ledger. None is in a summary yet."""
    if not (erased_at := {row.digest: row.erased_at for row in db.execute(select(erasures))}):
        return 0
    new = select(scheduled_runs.c.user).where(scheduled_runs.c.is_reconciled == false())
    users, count = db.scalars(select(runs.c.user + "").where(runs.c.summary == 0).union(new)).all(), 0
    for user, at in ((user, at) for user in users if (at := erased_at.get(_digest(user)))):
        count += _erase_ended(db, (runs.c.user == user) & (runs.c.started < at), now)
        count += _erase_records(db, (scheduled_runs.c.user == user) & (scheduled_runs.c.submit < at // SECOND))
    return count


def _erase_ended(db: Connection, chosen: ColumnElement[bool], now: int) -> int:
    """What a silent node last had running may have ended long ago."""
    fresh = [node.id for node in freshness.of_nodes(db, now) if node.state == freshness.FRESH]
    running = set(db.scalars(select(runs.c.jobid).where(chosen, runs.c.is_running, runs.c.node.in_(fresh))))
    _forget_status(db, node_status.c.node.not_in(fresh))
    return _erase(db, chosen & runs.c.jobid.not_in(running))


def erase_older(database: Database, before: int) -> int:
    """Some of the jobs that ended before that time. Returns how many, so it is called until there are none."""
    last = select(func.max(holdings.c.until)).where(holdings.c.run == runs.c.id).scalar_subquery()
    is_old = _HAS_NAMES & (runs.c.started < before) & (func.coalesce(last, 0) < before)
    with database.writing() as db:
        jobids = set(db.scalars(select(runs.c.jobid).where(is_old).order_by(runs.c.started).limit(_RUNS_AT_ONCE)))
        _forget_status(db, node_status.c.node.in_(select(nodes.c.id).where(nodes.c.until < before)))
        if jobids:
            return _erase(db, runs.c.jobid.in_(jobids) & is_old, before)
        return _erase_records(db, scheduled_runs.c.last < before // SECOND)


def _erase(db: Connection, chosen: ColumnElement[bool], before: int = FOREVER * SECOND) -> int:
    """With the same jobs in Slurm's records and in closed bills, as far as they began `before` that time."""
    summaries.drop(db, chosen)
    key = secrets.token_bytes()
    jobs = select(runs.c.jobid, runs.c.user).where(chosen)
    billed = tuple_(bill_lines.c.jobid, bill_lines.c.user).in_(jobs) & (bill_lines.c.since < before)
    changed = closed_months.c.month.in_(select(bill_lines.c.month).where(billed))
    db.execute(closed_months.update().where(changed).values(revision=closed_months.c.revision + 1))
    _rename(db, bill_lines, billed, key)
    theirs = tuple_(scheduled_runs.c.jobid, scheduled_runs.c.user).in_(jobs)
    _rename(db, scheduled_runs, theirs & (scheduled_runs.c.submit < before // SECOND), key)
    return _rename(db, runs, chosen, key)


def _erase_records(db: Connection, chosen: ColumnElement[bool]) -> int:
    """Slurm's records of finished jobs that are not in the books, as of those that never started."""
    theirs = scheduled_runs.c
    is_booked = select(runs.c.id).where(runs.c.jobid == theirs.jobid, runs.c.user + "" == theirs.user).exists()
    named = theirs.uid >= literal_column("0")
    return _rename(db, scheduled_runs, chosen & named & (theirs.last < FOREVER) & ~is_booked, secrets.token_bytes())


def _rename(db: Connection, table: Table, chosen: ColumnElement[bool], key: bytes) -> int:
    """Returns the number of jobs."""
    jobs = select(table.c.jobid, table.c.user).where(chosen)
    db.execute(differences.delete().where(tuple_(differences.c.jobid, differences.c.user).in_(jobs)))
    going_on = select(runs.c.jobid, runs.c.user).where(runs.c.is_running, ~chosen if table is runs else true())
    for other in (policy_log, policy_cases):  # a requeued job's present run still needs them
        names = tuple_(other.c.jobid, other.c.user)
        db.execute(other.delete().where(names.in_(jobs), names.not_in(going_on)))
    rows = [
        _erased(row, key) | {f"own_{column.name}": row[column.name] for column in table.primary_key}
        for row in db.execute(select(table).where(chosen)).mappings()
    ]
    if rows:
        db.execute(table.update().where(*(c == bindparam(f"own_{c.name}") for c in table.primary_key)), rows)
    return len({row["jobid"] for row in rows})


def _forget_status(db: Connection, chosen: ColumnElement[bool]) -> None:
    """A silent node's last page names the jobs that it then had."""
    for node, stored in db.execute(select(node_status).where(chosen)).all():
        if (page := json.loads(stored))["runs"]:
            emptied = json.dumps(page | {"runs": [], "holdings": []})
            db.execute(node_status.update().where(node_status.c.node == node).values(page=emptied))

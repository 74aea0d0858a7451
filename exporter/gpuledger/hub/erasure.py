"""Takes the names out of finished jobs. Their hours stay, under one name for all, so that no total changes."""

import hashlib
import hmac
import json
import secrets
from collections.abc import Mapping
from typing import Any

from sqlalchemy import ColumnElement, Connection, bindparam, func, literal_column, select

from gpuledger.hub import freshness, summaries
from gpuledger.hub.database import Database, replaced, upsert
from gpuledger.hub.schema import erasures, holdings, node_status, nodes, runs, tokens

ERASED = "(erased)"
_HAS_NAMES = runs.c.uid >= literal_column("0")
"""Spelled as in the index `named_runs`."""
_RUNS_AT_ONCE = 2000
Row = dict[str, Any]


def _digest(user: str) -> str:
    return hashlib.sha256(f"gpuledger erasure\0{user}".encode()).hexdigest()


def _erased(run: Mapping[Any, Any], key: bytes) -> Row:
    """The parts of a job get the same new ID. The key is thrown away, so the scheduler's records cannot be matched."""
    jobid = hmac.digest(key, f"{run['jobid']}\0{run['user']}".encode(), "sha256")[:8].hex()
    kept = {name: ERASED if run[name] == run["user"] else run[name] for name in ("account", "partition")}
    return kept | {
        "jobid": f"erased-{jobid}",
        "user": ERASED,
        "uid": -1,
        "app": "",
        "array_id": "",
        "is_running": False,
    }


def erase_user(database: Database, user: str, now: int) -> tuple[int, int]:
    """Returns how many jobs were erased, and how many still run and will be when they end."""
    with database.writing() as db:
        erased = _erase_ended(db, runs.c.user == user, now)
        running = db.scalar(select(func.count(runs.c.jobid.distinct())).where(runs.c.user == user))
        upsert(db, erasures, replaced, [{"digest": _digest(user), "erased_at": now}])
        db.execute(tokens.delete().where(tokens.c.user == user))
    database.flush_log()
    return erased, running or 0


def erase_again(db: Connection, now: int) -> int:
    """Erased users' jobs that have ended or come in since, as from an old ledger. None is in a summary yet."""
    if not (erased_at := {row.digest: row.erased_at for row in db.execute(select(erasures))}):
        return 0
    users = db.scalars(select(runs.c.user + "").where(runs.c.summary == 0).distinct()).all()
    found = ((user, at) for user in users if (at := erased_at.get(_digest(user))))
    return sum(_erase_ended(db, (runs.c.user == user) & (runs.c.started < at), now) for user, at in found)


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
        return _erase(db, runs.c.jobid.in_(jobids) & is_old) if jobids else 0


def _erase(db: Connection, chosen: ColumnElement[bool]) -> int:
    summaries.drop(db, chosen)
    key = secrets.token_bytes()
    rows = [_erased(run, key) | {"row": run["id"]} for run in db.execute(select(runs).where(chosen)).mappings()]
    if rows:
        db.execute(runs.update().where(runs.c.id == bindparam("row")), rows)
    return len({row["jobid"] for row in rows})


def _forget_status(db: Connection, chosen: ColumnElement[bool]) -> None:
    """A silent node's last page names the jobs that it then had."""
    for node, stored in db.execute(select(node_status).where(chosen)).all():
        if (page := json.loads(stored))["runs"]:
            emptied = json.dumps(page | {"runs": [], "holdings": []})
            db.execute(node_status.update().where(node_status.c.node == node).values(page=emptied))

"""Accounts as rows of ledger.db, and back. Values are matched to columns by name."""

import json
import sqlite3
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

from gpuledger.devices.records import Card, DeviceKey
from gpuledger.jobs.records import HostUsage, Job, JobKey
from gpuledger.ledger import live_record, timeline
from gpuledger.ledger.account_table import KEEP_USERS_SECONDS, MAX_FINISHED_JOBS, SavedJob
from gpuledger.ledger.accounts import (
    Account,
    Accounts,
    CarriedCounter,
    GpuAccount,
    HealthAccount,
    Holding,
    JobAccount,
    Meter,
    SavedState,
    States,
    Usage,
    UserAccount,
    UserKey,
    XidCount,
)
from gpuledger.ledger.database import Damaged
from gpuledger.ledger.live_record import GROWING_COLUMNS, HOST_COLUMNS, STATE_COLUMNS, USAGE_COLUMNS

Row = tuple[Any, ...]
Columns = dict[str, Any]

_PRUNE_STRIDE_SECONDS = 3600
_FIELDS = {
    "gpus": {name: f"states.{name}" for name in STATE_COLUMNS}
    | {"energy": "meter.energy", "counter": "meter.counter", "counter_age": "meter.age"},
    "holdings": {name: f"run_usage.{name}" for name in USAGE_COLUMNS},
    "users": {name: f"usage.{name}" for name in USAGE_COLUMNS},
    "jobs": {name: f"host.{name}" for name in HOST_COLUMNS},
}
"""Where an account keeps a growing column's value, if not in a field of the same name."""
_GROWN = {
    table: attrgetter(*(_FIELDS[table].get(column, column) for column in columns), "serial")
    for table, columns in GROWING_COLUMNS.items()
}
_GROW = {
    table: f"UPDATE {table} SET {', '.join(f'{column} = ?' for column in columns)} WHERE id = ?"
    for table, columns in GROWING_COLUMNS.items()
}
_TABLES = {GpuAccount: "gpus", Holding: "holdings", UserAccount: "users", HealthAccount: "health", JobAccount: "jobs"}
_HOST_FIELD = JobAccount._fields.index("host")
_JOB_COLUMNS = ("uid", "user", "scheduler", "account", "partition", "account_source", "app", "array_id")
_USER_COLUMNS = ("user", "account", "partition", "model")
_CARD_KEYS = {"uuid", "gpu", "minor", "model", "driver", "bus_id", "memory_bytes", "slices", "instances"}
"""Those that every format has in the column `card`."""


def description(account: Account) -> Row:
    """What seldom changes. When it does, the account is written to its table at once."""
    if isinstance(account, Holding):
        return account.share, account.source, account.held
    if isinstance(account, GpuAccount):
        return account.card, account.boot, account.retired
    if isinstance(account, JobAccount):
        return *account[:_HOST_FIELD], account.host is None
    return () if isinstance(account, UserAccount) else account


def counters(account: Account) -> Row | None:
    """What changes every interval, as an entry of the live record."""
    table = _TABLES[type(account)]
    if table not in _GROWN or (isinstance(account, JobAccount) and account.host is None):
        return None
    return table, *_GROWN[table](account)


def write(db: sqlite3.Connection, account: Account) -> None:
    """A new row starts from zero and is then grown, since the triggers keep each growth as a span of history."""
    table, columns = _TABLES[type(account)], {"id": account.serial} | _columns(account)
    updates = ", ".join(f"{name} = :{name}" for name in columns if name not in GROWING_COLUMNS.get(table, ()))
    values = ", ".join(f":{name}" for name in columns)
    insert = f"INSERT OR REPLACE INTO {table} ({', '.join(columns)}) VALUES ({values})"
    if grown := counters(account):
        db.execute(f"{insert} ON CONFLICT (id) DO UPDATE SET {updates}", columns)
        db.execute(_GROW[table], grown[1:])
    else:
        db.execute(insert, columns)


def _columns(account: Account) -> Columns:
    if isinstance(account, Holding):
        links = {"job": account.job_serial, "gpu": account.gpu_serial, "until": account.since}
        return links | _attributes(account, "mig", "share", "source", "held", "since")
    if isinstance(account, GpuAccount):
        card = _attributes(account.card, "uuid", "model") | {"card": json.dumps(account.card.as_plain())}
        return card | _attributes(account, "boot", "first_seen", "retired") | {"until": account.first_seen}
    if isinstance(account, UserAccount):
        return _attributes(account.key, *_USER_COLUMNS) | _attributes(account, "first_seen", "until")
    xids = json.dumps([(xid.uuid, xid.code, xid.times, xid.last) for xid in account.xids])
    if isinstance(account, HealthAccount):
        tallies = json.dumps([(counter.key, counter.total, counter.last) for counter in account.tallies])
        return {"uuid": account.uuid, "tallies": tallies, "xids": xids}
    job = {"jobid": account.job.id} | _attributes(account.job, *_JOB_COLUMNS)
    return job | _attributes(account, "run", "ended") | {"started": account.run_started, "xids": xids}


def _attributes(source: object, *names: str) -> Columns:
    return {name: getattr(source, name) for name in names}


def _picked(row: Columns, *names: str) -> Columns:
    return {name: row[name] for name in names}


def select(db: sqlite3.Connection, query: str, parameters: Row | Columns = ()) -> Iterator[Columns]:
    cursor = db.execute(query, parameters)
    names = [column[0] for column in cursor.description]
    return (dict(zip(names, row, strict=True)) for row in cursor)


def read_opening(
    db: sqlite3.Connection, keep_finished_jobs: float, keep_past_users: float = KEEP_USERS_SECONDS
) -> tuple[SavedState, list[int]]:
    """The published accounts as last committed, and the serials of those ahead of their tables."""
    moment, last_serial, ahead = live_record.read(db)
    accounts = Accounts.empty()
    if moment is None:
        return SavedState(accounts), []
    for row in select(db, "SELECT * FROM gpus WHERE NOT retired ORDER BY id"):
        accounts.gpus[row["uuid"]] = _gpu(row | ahead.get(row["id"], {}))
    for row in select(db, "SELECT * FROM health"):
        if row["uuid"] in accounts.gpus:
            accounts.health[row["uuid"]] = _health(row)
    running = select(db, "SELECT * FROM jobs WHERE ended IS NULL")
    recent = "SELECT * FROM jobs WHERE ended > ? ORDER BY ended DESC, id DESC LIMIT ?"
    # A job from before the counters last started from zero may be lower here than it was published.
    counted_from = min((gpu.first_seen for gpu in accounts.gpus.values()), default=0)
    ended_after = max(moment.wall - keep_finished_jobs, counted_from if counted_from <= moment.wall else 0)
    finished = list(select(db, recent, (ended_after, MAX_FINISHED_JOBS)))
    for key, row in {(row["jobid"], row["uid"]): row for row in (*reversed(finished), *running)}.items():
        accounts.jobs[key], holdings = _with_earlier_runs(db, row, ahead)
        for device, holding in holdings.items():
            accounts.holdings[key, device] = holding
    for row in select(db, "SELECT * FROM users ORDER BY id"):
        user = _user(row | ahead.get(row["id"], {}))
        if user.until > moment.wall - keep_past_users:
            accounts.users[user.key] = user
    return SavedState(accounts, moment, last_serial), list(ahead)


def read_job(db: sqlite3.Connection, key: JobKey, ended_after: float) -> SavedJob | None:
    """Not one from before the counters last started from zero, which may be lower here than it was published.

    IDs keep their order where the clock has been set back.
    """
    query = """SELECT * FROM jobs j WHERE jobid = ? AND uid = ? AND ended > ?
        AND EXISTS (SELECT 1 FROM gpus g WHERE NOT retired AND (g.first_seen < j.ended OR g.id < j.id))
        ORDER BY id DESC LIMIT 1"""
    found = [_with_earlier_runs(db, row, {}) for row in select(db, query, (*key, ended_after))]
    return found[0] if found else None


def prune(db: sqlite3.Connection, now: float, retention: float, keep_past_users: float = KEEP_USERS_SECONDS) -> None:
    """Keeps `retention` seconds of history whatever the clock says, and deletes at most an hour in one call."""
    db.execute("DELETE FROM users WHERE until < ?", (now - 2 * keep_past_users,))
    (oldest,) = db.execute("SELECT min(until) FROM gpu_spans").fetchone()
    if oldest is None or oldest >= now - retention:
        return
    if (kept_from := timeline.start_of_last(db, retention, now)) is None:
        return
    cutoff = (min(kept_from, oldest + _PRUNE_STRIDE_SECONDS),)
    db.execute("DELETE FROM gpu_spans WHERE until < ?", cutoff)
    db.execute("DELETE FROM holding_spans WHERE until < ?", cutoff)
    db.execute("DELETE FROM host_spans WHERE until < ?", cutoff)
    db.execute("DELETE FROM holdings WHERE job IN (SELECT id FROM jobs WHERE ended < ?)", cutoff)
    db.execute("DELETE FROM jobs WHERE ended < ?", cutoff)


def xid_counts(stored: str) -> tuple[XidCount, ...]:
    entries = live_record.decode(stored, "jobs or health")
    return tuple(XidCount(uuid=uuid, code=code, times=times, last=last) for uuid, code, times, last in entries)


def card_from(stored: str) -> Card:
    fields = live_record.decode(stored, "gpus")
    if not (isinstance(fields, dict) and fields.keys() >= _CARD_KEYS):
        raise Damaged("a card in its table gpus is incomplete")
    return Card.from_plain(fields)


def _gpu(row: Columns) -> GpuAccount:
    return GpuAccount(
        serial=row["id"],
        card=card_from(row["card"]),
        states=States(**_picked(row, *STATE_COLUMNS)),
        meter=Meter(energy=row["energy"], counter=row["counter"], age=row["counter_age"]),
        **_picked(row, "boot", "first_seen", "until"),
    )


def _health(row: Columns) -> HealthAccount:
    entries = live_record.decode(row["tallies"], "health")
    carried = tuple(CarriedCounter(key=tuple(key), total=total, last=last) for key, total, last in entries)
    return HealthAccount(serial=row["id"], uuid=row["uuid"], tallies=carried, xids=xid_counts(row["xids"]))


def _user(row: Columns) -> UserAccount:
    key, usage = UserKey(**_picked(row, *_USER_COLUMNS)), _usage(row)
    return UserAccount(serial=row["id"], key=key, usage=usage, **_picked(row, "first_seen", "until"))


def _usage(row: Columns) -> Usage:
    """An older format lacks the later columns."""
    return Usage(**{name: row.get(name, 0) for name in USAGE_COLUMNS})


def _job(row: Columns) -> JobAccount:
    job = Job(id=row["jobid"], **_picked(row, *_JOB_COLUMNS))
    xids, run = xid_counts(row["xids"]), row.get("run", 1)
    account = JobAccount(serial=row["id"], job=job, xids=xids, run=run, **_picked(row, "started", "ended"))
    if row.get("host_until") is None:
        return account
    return account._replace(host=HostUsage(**_picked(row, *HOST_COLUMNS)), host_until=row["host_until"])


def _with_earlier_runs(db: sqlite3.Connection, last: Columns, ahead: dict[int, Columns]) -> SavedJob:
    """The job as it is published: each counter is the sum over its runs."""
    rows = [last | ahead.get(last["id"], {})]
    earlier = "SELECT * FROM jobs WHERE jobid = :jobid AND uid = :uid AND id < :id ORDER BY id DESC LIMIT 1"
    while rows[0].get("run", 1) > 1:
        found = [row for row in select(db, earlier, rows[0]) if row["run"] == rows[0]["run"] - 1]
        if not found:
            break  # it has passed the retention, so the job's counters have a later start
        rows[:0] = found
    account, holdings = _job(rows[0]), _holdings(db, rows[0]["id"], ahead)
    for row in rows[1:]:
        run = _job(row)
        account = account.followed_by(run.serial, run.job, run.started)
        account = account._replace(ended=run.ended, xids=run.xids, host=run.host, host_until=run.host_until)
        for device, holding in _holdings(db, run.serial, ahead).items():
            if before := holdings.get(device):
                holding = holding._replace(usage=holding.usage.plus(before.usage), carried=before.usage)
            holdings[device] = holding
    return SavedJob(account, holdings)


def _holdings(db: sqlite3.Connection, job_serial: int, ahead: dict[int, Columns]) -> dict[DeviceKey, Holding]:
    query = "SELECT h.*, g.uuid FROM holdings h LEFT JOIN gpus g ON g.id = h.gpu WHERE h.job = ?"
    holdings = {}
    for saved in select(db, query, (job_serial,)):
        row = saved | ahead.get(saved["id"], {})
        if row["uuid"] is None:
            raise Damaged("a job in it holds a card that it does not have")
        holdings[row["uuid"], row["mig"]] = Holding(
            serial=row["id"],
            job_serial=row["job"],
            gpu_serial=row["gpu"],
            held=bool(row["held"]),
            other_work_at=row.get("other_work_at"),
            usage=_usage(row),
            stuck_for=row.get("stuck_for", 0),
            **_picked(row, "mig", "share", "source", "since", "until", "quiet", "pid"),
            **_picked(row, "memory_bytes", "memory_peak_bytes"),
        )
    return holdings

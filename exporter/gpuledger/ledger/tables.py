"""Accounts as rows of ledger.db, and back."""

import json
import sqlite3
from collections.abc import Iterable
from typing import Any

from gpuledger.devices.readings import Card, Device
from gpuledger.jobs.census import Job, JobKey
from gpuledger.ledger.accounts import (
    Account,
    Accounts,
    GpuAccount,
    HealthAccount,
    Holding,
    JobAccount,
    Meter,
    Moment,
    Opening,
    States,
    Tally,
    Usage,
    UserAccount,
    UserKey,
    XidCount,
)
from gpuledger.ledger.register import KEEP_USERS_SECONDS, MAX_FINISHED_JOBS, Recalled

Row = tuple[Any, ...]

_compact = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_PRUNE_STRIDE_SECONDS = 3600
_GROWING_COLUMNS = {
    "gpus": ("until", *States._fields, "energy", "counter", "counter_age"),
    "holdings": ("since", "until", *Usage._fields, "quiet", "pid", "memory_bytes", "memory_peak_bytes"),
    "users": ("until", *Usage._fields),
}
_GROW = {
    table: f"UPDATE {table} SET {', '.join(f'{column} = ?' for column in columns)} WHERE id = ?"
    for table, columns in _GROWING_COLUMNS.items()
}


def description(account: Account) -> Row:
    """What seldom changes. When it does, the account is written to its table at once."""
    if isinstance(account, Holding):
        return account.share, account.source, account.held
    if isinstance(account, GpuAccount):
        return account.card, account.boot, account.retired
    return () if isinstance(account, UserAccount) else account


def counters(account: Account) -> Row | None:
    """What changes every interval: the table's name, its growing columns and the row's id."""
    if isinstance(account, Holding):
        return "holdings", account.since, account.until, *account.usage, *account[10:], account.serial
    if isinstance(account, GpuAccount):
        return "gpus", account.until, *account.states, *account.meter, account.serial
    if isinstance(account, UserAccount):
        return "users", account.until, *account.usage, account.serial
    return None


def write(db: sqlite3.Connection, account: Account) -> None:
    if isinstance(account, Holding):
        db.execute(
            """INSERT INTO holdings (id, job, gpu, mig, share, source, held, since, until)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id)
            DO UPDATE SET share = excluded.share, source = excluded.source, held = excluded.held""",
            (*account[:8], account.since),
        )
    elif isinstance(account, GpuAccount):
        card, first_seen = account.card, account.first_seen
        stored = json.dumps(card.as_plain())
        db.execute(
            """INSERT INTO gpus (id, uuid, model, card, boot, first_seen, retired, until)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE
            SET model = excluded.model, card = excluded.card, boot = excluded.boot, retired = excluded.retired""",
            (account.serial, card.uuid, card.model, stored, account.boot, first_seen, account.retired, first_seen),
        )
    elif isinstance(account, UserAccount):
        db.execute(
            """INSERT OR IGNORE INTO users (id, user, account, partition, model, first_seen, until)
            VALUES (?, ?, ?, ?, ?, ?, ?)""",
            (account.serial, *account.key, account.first_seen, account.until),
        )
    elif isinstance(account, HealthAccount):
        db.execute("INSERT OR REPLACE INTO health VALUES (?, ?, ?, ?)", (*account[:2], *map(json.dumps, account[2:])))
    else:
        row = (account.serial, *account.job, account.started, account.ended, json.dumps(account.xids))
        db.execute(f"INSERT OR REPLACE INTO jobs VALUES ({', '.join('?' * len(row))})", row)
    if grown := counters(account):
        db.execute(_GROW[grown[0]], grown[1:])


def write_live(db: sqlite3.Connection, moment: Moment, last_serial: int, ahead: Iterable[Row]) -> None:
    record = _compact([moment, last_serial, list(ahead)])
    if not db.execute("UPDATE live SET record = ?", (record,)).rowcount:
        db.execute("INSERT INTO live VALUES (1, ?)", (record,))


def read_live(db: sqlite3.Connection) -> tuple[Moment | None, int, dict[int, Row]]:
    """The last interval's end, the last serial, and by serial the growing columns that are ahead of their table."""
    live = db.execute("SELECT record FROM live").fetchone()
    if live is None:
        return None, 0, {}
    stamp, last_serial, rows = json.loads(live[0])
    return Moment(*stamp), last_serial, {row[-1]: tuple(row[1:-1]) for row in rows}


def read_opening(db: sqlite3.Connection, keep_finished_jobs: float) -> tuple[Opening, list[int]]:
    """The published accounts as last committed, and the serials of those ahead of their tables."""
    moment, last_serial, ahead = read_live(db)
    if moment is None:
        return Opening(Accounts.empty()), []

    def current(rows: Iterable[Row]) -> Iterable[Row]:
        # A table's growing columns are its last.
        return (row[: -len(ahead[row[0]])] + ahead[row[0]] if row[0] in ahead else row for row in rows)

    accounts = Accounts.empty()
    for row in current(db.execute("SELECT * FROM gpus WHERE NOT retired ORDER BY id")):
        accounts.gpus[row[1]] = GpuAccount(
            row[0], Card.from_plain(json.loads(row[3])), row[4], row[5], row[7], States(*row[8:14]), Meter(*row[14:])
        )
    for serial, uuid, tallies, xids in db.execute("SELECT * FROM health"):
        if uuid in accounts.gpus:
            carried = tuple(Tally(tuple(key), total, last) for key, total, last in json.loads(tallies))
            accounts.health[uuid] = HealthAccount(serial, uuid, carried, xid_counts(xids))
    running = db.execute("SELECT * FROM jobs WHERE ended IS NULL").fetchall()
    finished = db.execute(
        "SELECT * FROM jobs WHERE ended > ? ORDER BY ended DESC LIMIT ?",
        (moment.wall - keep_finished_jobs, MAX_FINISHED_JOBS),
    ).fetchall()
    for job in {(row[1], row[2]): _job(row) for row in (*reversed(finished), *running)}.values():
        key = (job.job.id, job.job.uid)
        accounts.jobs[key] = job
        for device, holding in _holdings(db, current(_holding_rows(db, job))).items():
            accounts.holdings[key, device] = holding
    for row in current(db.execute("SELECT * FROM users ORDER BY id")):
        if row[6] > moment.wall - KEEP_USERS_SECONDS:
            user = UserAccount(row[0], UserKey(*row[1:5]), row[5], row[6], Usage(*row[7:]))
            accounts.users[user.key] = user
    return Opening(accounts, moment, last_serial), list(ahead)


def read_job(db: sqlite3.Connection, key: JobKey, ended_after: float) -> Recalled | None:
    row = db.execute(
        "SELECT * FROM jobs WHERE jobid = ? AND uid = ? AND ended > ? ORDER BY id DESC", (*key, ended_after)
    ).fetchone()
    return Recalled(_job(row), _holdings(db, _holding_rows(db, _job(row)))) if row else None


def prune(db: sqlite3.Connection, now: float, retention: float) -> None:
    """Delete an hour of the oldest history at most, so that a wrong clock cannot wipe the ledger."""
    db.execute("DELETE FROM users WHERE until < ?", (now - 2 * KEEP_USERS_SECONDS,))
    (oldest,) = db.execute("SELECT min(until) FROM gpu_spans").fetchone()
    if oldest is None or oldest >= now - retention:
        return
    cutoff = (min(now - retention, oldest + _PRUNE_STRIDE_SECONDS),)
    db.execute("DELETE FROM gpu_spans WHERE until < ?", cutoff)
    db.execute("DELETE FROM holding_spans WHERE until < ?", cutoff)
    db.execute("DELETE FROM holdings WHERE job IN (SELECT id FROM jobs WHERE ended < ?)", cutoff)
    db.execute("DELETE FROM jobs WHERE ended < ?", cutoff)


def xid_counts(stored: str) -> tuple[XidCount, ...]:
    return tuple(map(XidCount._make, json.loads(stored)))


def _job(row: Row) -> JobAccount:
    return JobAccount(row[0], Job(*row[1:-3]), row[-3], row[-2], xid_counts(row[-1]))


def _holding_rows(db: sqlite3.Connection, job: JobAccount) -> list[Row]:
    return db.execute("SELECT * FROM holdings WHERE job = ?", (job.serial,)).fetchall()


def _holdings(db: sqlite3.Connection, rows: Iterable[Row]) -> dict[Device, Holding]:
    holdings = {}
    for row in rows:
        (uuid,) = db.execute("SELECT uuid FROM gpus WHERE id = ?", (row[2],)).fetchone()
        fields = (*row[:6], bool(row[6]), *row[7:9], Usage(*row[9:16]), *row[16:])
        holdings[uuid, row[3]] = Holding._make(fields)
    return holdings

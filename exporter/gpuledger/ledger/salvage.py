"""Builds a sound ledger.db from all that can still be read of a damaged one."""

import json
import os
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, suppress
from urllib.parse import quote

from gpuledger.common.errors import Problem
from gpuledger.devices.records import Card
from gpuledger.ledger import live_record, migrations, tables
from gpuledger.ledger.accounts import Account, Moment
from gpuledger.ledger.database import Damaged, check_whole
from gpuledger.ledger.live_record import STATE_COLUMNS, USAGE_COLUMNS, LiveRecord
from gpuledger.ledger.tables import Columns

_ACCOUNT_TABLES = ("gpus", "health", "jobs", "holdings", "users")
_LAST_ROWID = 2**40
_LOST_MODEL = "unknown"


def read_only(path: str, with_log: bool) -> sqlite3.Connection:
    return sqlite3.connect(f"file:{quote(os.path.abspath(path))}?mode=ro&immutable={int(not with_log)}", uri=True)


def rebuild(target: str, sources: Sequence[sqlite3.Connection], known: Collection[Account] = ()) -> None:
    """Of two sources that have a row, the earlier counts. `known` are accounts in memory, which are newer still."""
    migrations.remove_database(target)
    try:
        # Going row by row through a year of history takes longer than a running daemon may stall.
        if known and any(_copy_whole(source, target) for source in sources):
            sources = ()
        with closing(sqlite3.connect(target, isolation_level=None)) as db:
            migrations.apply(db, migrations.FORMAT_VERSION)
            with db:
                db.execute("BEGIN")
                for source in sources:
                    _copy(source, db)
                _drop_spans_beyond_their_totals(db)
                _place_spans(db)
                for account in known:
                    tables.write(db, account)
                _mend_links(db)
                _mend_live_record(db)
            tables.read_opening(db, keep_finished_jobs=0)
    except BaseException:
        migrations.remove_database(target)
        raise


def _copy_whole(source: sqlite3.Connection, target: str) -> bool:
    """The copy is checked too, since the source's cache can pass the check with pages that the disk has lost."""
    with suppress(sqlite3.Error, Damaged, Problem), closing(sqlite3.connect(target)) as db:
        check_whole(source, "")
        source.backup(db)
        check_whole(db, "")
        return True
    migrations.remove_database(target)
    return False


def _copy(source: sqlite3.Connection, db: sqlite3.Connection) -> None:
    with suppress(sqlite3.Error):
        source.execute("PRAGMA writable_schema = ON")  # or a file that is cut short is refused as a whole
    for table in ("node", "live", *_ACCOUNT_TABLES, "gpu_spans", "holding_spans", "host_spans"):
        known = {name for _, name, *_ in db.execute(f"PRAGMA table_info({table})")} | {"rowid"}
        for row in _readable_rows(source, table):
            names = [name for name in row if name in known]
            insert = f"INSERT OR IGNORE INTO {table} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"
            with suppress(Damaged, sqlite3.IntegrityError):
                _check_json(table, row)
                db.execute(insert, [row[name] for name in names])


def _readable_rows(db: sqlite3.Connection, table: str) -> Iterator[Columns]:
    """Past a broken page it tries again further on, in growing strides."""
    after, stride = 0, 1
    while after < _LAST_ROWID:
        try:
            for row in tables.select(db, f"SELECT rowid AS rowid, * FROM {table} WHERE rowid > ?", (after,)):
                if row["rowid"] > after:
                    after, stride = row["rowid"], 1
                    yield row
            return
        except sqlite3.Error:
            after, stride = after + stride, stride + stride // 8 + 1


def _check_json(table: str, row: Columns) -> None:
    """A job is worth keeping without its Xids."""
    if table == "gpus":
        tables.card_from(row.get("card") or "")
    elif table == "health":
        for column in ("tallies", "xids"):
            live_record.decode(row.get(column) or "", table)
    elif table == "jobs":
        try:
            tables.xid_counts(row.get("xids") or "")
        except Damaged:
            row["xids"] = "[]"


def _drop_spans_beyond_their_totals(db: sqlite3.Connection) -> None:
    """When a total catches up, its growth becomes a span, so these would count twice."""
    for kind in ("gpu", "holding"):
        db.execute(f"DELETE FROM {kind}_spans WHERE until > ifnull((SELECT until FROM {kind}s WHERE id = {kind}), 0)")
    db.execute("DELETE FROM host_spans WHERE until > ifnull((SELECT host_until FROM jobs WHERE id = job), 0)")


def _place_spans(db: sqlite3.Connection) -> None:
    """Those from a file before format 4, as its migration does."""
    states = " + ".join(STATE_COLUMNS)
    totals = dict(db.execute(f"SELECT id, {states} FROM gpus"))
    unplaced = f"SELECT rowid, gpu, {states} FROM gpu_spans WHERE total IS NULL ORDER BY rowid DESC"
    for row, gpu, length in db.execute(unplaced).fetchall():
        db.execute("UPDATE gpu_spans SET total = ? WHERE rowid = ?", (totals[gpu], row))
        totals[gpu] -= length


def _mend_links(db: sqlite3.Connection) -> None:
    db.execute("DELETE FROM holdings WHERE job NOT IN (SELECT id FROM jobs)")
    lost = "SELECT gpu, min(since) FROM holdings WHERE gpu NOT IN (SELECT id FROM gpus) GROUP BY gpu"
    for serial, since in db.execute(lost).fetchall():
        card = Card(f"lost-{serial}", serial, model=_LOST_MODEL)
        db.execute(
            "INSERT INTO gpus (id, uuid, model, card, boot, first_seen, retired, until)"
            " VALUES (?, ?, ?, ?, '', ?, 1, ?)",
            (serial, card.uuid, card.model, json.dumps(card.as_plain()), since, since),
        )
    # What a holding's spans lack of its totals is spread over the whole of its run.
    lacking = ", ".join(f"max(0, h.{name} - ifnull(s.{name}, 0))" for name in USAGE_COLUMNS)
    sums = ", ".join(f"sum({name}) AS {name}" for name in USAGE_COLUMNS)
    db.execute(
        f"""INSERT INTO holding_spans (since, until, holding, {", ".join(USAGE_COLUMNS)})
        SELECT j.started, h.until, h.id, {lacking} FROM holdings h JOIN jobs j ON j.id = h.job
        LEFT JOIN (SELECT holding, {sums} FROM holding_spans GROUP BY holding) s ON s.holding = h.id
        WHERE h.busy + h.idle + h.unmeasured > ifnull(s.busy + s.idle + s.unmeasured, 0)"""
    )


def _mend_live_record(db: sqlite3.Connection) -> None:
    """Replaces one that is lost, or older than the tables."""
    try:
        live = live_record.read(db)
    except Damaged:
        live = LiveRecord(None, 0, {})
    newest = max(db.execute(f"SELECT ifnull(max(until), 0) FROM {t}").fetchone()[0] for t in ("gpus", "holdings"))
    last_serial = max(db.execute(f"SELECT ifnull(max(id), 0) FROM {t}").fetchone()[0] for t in _ACCOUNT_TABLES)
    if last_serial and (live.moment is None or live.moment.wall < newest or live.last_serial < last_serial):
        live_record.write(db, Moment("", 0, newest), max(last_serial, live.last_serial), [])
    elif live.moment is None:
        db.execute("DELETE FROM live")

"""A search for damage that SQLite does not notice: it keeps no checksums, and takes any value in any column."""

import sqlite3

from gpuledger.ledger import database, live_record, tables
from gpuledger.ledger.database import Damaged

SYMPTOMS = (TypeError, ValueError, LookupError, AttributeError, ArithmeticError)
"""What a damaged value can cause further on. So can a fault in our code, which must not be blamed on the file."""
_TIMES = ("since", "until", "started", "ended", "first_seen", "other_work_at", "host_until")
_LATEST_TIME = 1e11
_SECONDS = (*live_record.STATE_COLUMNS, "dormant", "stuck")


def check_every_value(db: sqlite3.Connection, path: str) -> None:
    """Raises Damaged. It reads the whole file."""
    database.check_format(db, path)
    (verdict,) = db.execute("PRAGMA integrity_check(1)").fetchone()  # unlike the daemon's check, it reads the indexes
    if verdict != "ok":
        raise Damaged(" ".join(verdict.split()))
    for (table,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
        columns = db.execute('SELECT name, type, "notnull" FROM pragma_table_info(?)', (table,)).fetchall()
        for name, kind, is_required in columns:
            column = _quoted(name)
            bounds = f"0 AND {_LATEST_TIME}" if name in _TIMES else f"{0 if name in _SECONDS else -1e19} AND 1e19"
            wrong = f"typeof({column}) = 'blob'" if kind == "TEXT" else f"{column} NOT BETWEEN {bounds}"
            if db.execute(
                f"SELECT 1 FROM {_quoted(table)} WHERE ifnull({wrong}, {is_required})"
            ).fetchone():  # NaN is NULL
                raise Damaged(f"its column {table}.{name} holds an impossible value")
    try:
        _decode_all(db)
    except SYMPTOMS as error:
        raise Damaged("its records do not fit together") from error


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _decode_all(db: sqlite3.Connection) -> None:
    for serial, entry in live_record.read(db).ahead.items():
        for table, columns in live_record.GROWING_COLUMNS.items():
            for saved in tables.select(db, f"SELECT * FROM {table} WHERE id = ?", (serial,)):
                if any(entry[name] < saved[name] for name in columns if name in _SECONDS and name in entry):
                    raise Damaged(f"the record in its table live is behind the table {table}")
        if not all(0 <= (entry.get(name) or 0) < _LATEST_TIME for name in _TIMES):
            raise Damaged("the record in its table live holds an impossible time")
    for card, uuid in db.execute("SELECT card, uuid FROM gpus"):
        if tables.card_from(card).uuid != uuid:
            raise Damaged("a card in its table gpus has two UUIDs")
    for (xids,) in db.execute("SELECT DISTINCT xids FROM jobs"):
        tables.xid_counts(xids)
    tables.read_opening(db, keep_finished_jobs=0)

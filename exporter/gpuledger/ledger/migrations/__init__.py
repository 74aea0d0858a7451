"""The formats of ledger.db. The file N_NAME.sql leads from format N - 1 to N, and never changes once released."""

import os
import sqlite3
from contextlib import closing, suppress
from functools import cache

APPLICATION_ID = int.from_bytes(b"GPUL", "big")
SCRIPTS = {
    int(entry.name.partition("_")[0]): entry.path
    for entry in os.scandir(os.path.dirname(__file__))
    if entry.name.endswith(".sql")
}
FORMAT_VERSION = max(SCRIPTS)


def version_of(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def apply(db: sqlite3.Connection, up_to: int) -> None:
    """Each step is one transaction, so one that fails leaves the file in the format before it."""
    for number in range(version_of(db) + 1, up_to + 1):
        with open(SCRIPTS[number], encoding="utf-8") as script:
            stamps = f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {number};"
            with db:
                db.executescript(f"BEGIN IMMEDIATE; {script.read()}\n{stamps} COMMIT;")


def upgrade(path: str) -> str | None:
    """Brings an older file to the newest format. Returns the name of the copy that it kept, if it had to."""
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        before = version_of(db)
        if before >= FORMAT_VERSION:
            return None
        copy = f"{path}.format-{before}"
        _back_up(db, copy)
        try:
            apply(db, FORMAT_VERSION)
        except sqlite3.Error:
            if version_of(db) == before:
                os.unlink(copy)  # the disk may need the room
            raise
        return copy


def _back_up(db: sqlite3.Connection, copy: str) -> None:
    """With what is still in the write-ahead log. The copy gets its name only when it is complete."""
    draft = f"{copy}.partial"
    remove_database(draft)
    try:
        with closing(sqlite3.connect(draft)) as target:
            db.backup(target)
        os.replace(draft, copy)
    finally:
        remove_database(draft)


def remove_database(path: str) -> None:
    for suffix in ("", "-journal", "-wal", "-shm"):
        with suppress(FileNotFoundError):
            os.unlink(path + suffix)


def columns_of(db: sqlite3.Connection) -> set[str]:
    query = "SELECT t.name || '.' || c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
    return {name for (name,) in db.execute(query)}


@cache
def columns_in_format(version: int) -> set[str]:
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
        apply(db, version)
        return columns_of(db)

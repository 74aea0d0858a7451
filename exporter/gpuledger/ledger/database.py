"""The file ledger.db: how it is opened, and what happens to a damaged one."""

import logging
import os
import sqlite3
import time
from contextlib import suppress
from urllib.parse import quote

from gpuledger.common.errors import Problem
from gpuledger.ledger import migrations
from gpuledger.ledger.migrations import APPLICATION_ID, FORMAT_VERSION

FILE_NAME = "ledger.db"

log = logging.getLogger(__name__)


class Damaged(Exception):
    """A check of the file itself has failed."""


def is_damage(error: Exception) -> bool:
    """Only on the file's own evidence. A full or locked disk, or a fault in our code, must not cost the ledger."""
    if isinstance(error, sqlite3.OperationalError):
        return str(error).startswith(("unsupported file format", "Could not decode to UTF-8"))
    # SQLite's "malformed" and "not a database" are the base class. Its subclasses mean that a statement is wrong.
    return isinstance(error, Damaged) or type(error) is sqlite3.DatabaseError


def check_format(db: sqlite3.Connection, path: str) -> None:
    """Raises Damaged unless the file has every column of the format that it claims."""
    version = migrations.version_of(db)
    if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID or version < 1:
        raise Damaged("it is not a gpuledger database")
    _check_version(path, version)
    if missing := migrations.columns_in_format(version) - migrations.columns_of(db):
        raise Damaged(f"it lacks the column {min(missing)}")


def check_whole(db: sqlite3.Connection, path: str) -> None:
    """As `check_format`, and reads every page."""
    check_format(db, path)
    (verdict,) = db.execute("PRAGMA quick_check(1)").fetchone()
    if verdict != "ok":
        raise Damaged(" ".join(verdict.split()))


def _format_in_header(path: str) -> int | None:
    """None unless it is a ledger. Merely opening a database can write to it."""
    with open(path, "rb") as file:
        header = file.read(100)
    is_ours = header.startswith(b"SQLite format 3\0") and int.from_bytes(header[68:72], "big") == APPLICATION_ID
    return int.from_bytes(header[60:64], "big") if is_ours else None


def has_our_header(path: str) -> bool:
    return _format_in_header(path) is not None


def refuse_if_newer(path: str) -> None:
    with suppress(FileNotFoundError):
        _check_version(path, _format_in_header(path) or 0)


def _check_version(path: str, version: int) -> None:
    if version > FORMAT_VERSION:
        raise Problem(
            f"{path} has format {version} and this gpuledger reads up to {FORMAT_VERSION}: "
            "upgrade gpuledger, or choose another --state-dir"
        )


def open_to_load(path: str) -> sqlite3.Connection | None:
    """Check the file and open it in a way that works on a full disk. None if it holds nothing yet."""
    if not os.path.exists(path):
        return None
    db = sqlite3.connect(path, timeout=0)
    try:
        try:
            _has_tables(db)
        except sqlite3.OperationalError:
            # Exclusive locking needs no shared-memory file, for which there may be no room.
            db.close()
            db = sqlite3.connect(path)
            db.execute("PRAGMA locking_mode = EXCLUSIVE")
        if not _has_tables(db):
            db.close()
            return None
        check_whole(db, path)
    except Exception:
        db.close()
        raise
    return db


def open_to_read(path: str) -> sqlite3.Connection:
    """For other processes. It needs no write access, and never makes the daemon wait."""
    try:
        refuse_if_newer(path)
        # With no log beside it the daemon is stopped, and SQLite would want to create one.
        mode = "mode=ro" if os.path.exists(f"{path}-wal") else "mode=ro&immutable=1"
        db = sqlite3.connect(f"file:{quote(os.fsencode(os.path.abspath(path)))}?{mode}", uri=True)
        if db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            raise Damaged("it is not a gpuledger database")
    except (OSError, sqlite3.Error, Damaged) as error:
        raise Problem(f"cannot read {path}: {getattr(error, 'strerror', error)}") from error
    return db


def open_to_write(path: str, simulated_node: str) -> sqlite3.Connection:
    db = sqlite3.connect(path, timeout=0.2, isolation_level=None)
    try:
        db.execute("PRAGMA journal_mode = WAL")
        # A commit reaches the kernel, which is all that surviving SIGKILL takes, without an fsync a second.
        db.execute("PRAGMA synchronous = NORMAL")
        db.execute("PRAGMA wal_autocheckpoint = 256")
        db.execute("PRAGMA journal_size_limit = 4194304")
        db.execute("PRAGMA cache_size = -256")
        if not _has_tables(db):
            migrations.apply(db, FORMAT_VERSION)
            db.execute("PRAGMA wal_checkpoint")
        node = simulated_node or os.uname().nodename, bool(simulated_node)
        db.execute("INSERT OR REPLACE INTO node (id, name, simulated) VALUES (1, ?, ?)", node)
    except Exception:
        db.close()
        raise
    return db


def _has_tables(db: sqlite3.Connection) -> bool:
    return db.execute("SELECT 1 FROM sqlite_master").fetchone() is not None


def set_aside(path: str, cause: Exception) -> None:
    aside = stem = f"{path}.damaged-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}"
    copies = 1
    while os.path.exists(aside):
        copies += 1
        aside = f"{stem}-{copies}"
    for suffix in ("-wal", "-shm", ""):
        with suppress(FileNotFoundError):
            os.rename(path + suffix, aside + suffix)
    log.error("%s is damaged (%s); kept as %s", path, cause, aside)

"""A copy of the SQLite database as it was at one moment, made while the hub runs."""

import os
import sqlite3
import tempfile
from contextlib import closing

from gpuledger.common.errors import Problem
from gpuledger.hub.database import Database
from gpuledger.hub.policy.state import BACKUP


def write(database: Database, path: str) -> None:
    """An older copy at that path is replaced only by a whole new one."""
    if not database.is_sqlite:
        raise Problem("PostgreSQL has its own tool for this: pg_dump --format=custom --file=FILE URL")
    if os.path.realpath(path).removesuffix("-wal").removesuffix("-shm") == os.path.realpath(database.name):
        raise Problem(f"{path} is the database itself")
    try:
        with tempfile.TemporaryDirectory(prefix=".backup-", dir=os.path.dirname(os.path.abspath(path))) as folder:
            with open(unfinished := os.path.join(folder, "hub.db"), "xb") as file, database.connection() as db:
                os.fchmod(file.fileno(), 0o600)
                db.exec_driver_sql("VACUUM INTO ?", (unfinished,))
                _mark_as_a_copy(unfinished)
                os.fsync(file.fileno())
            os.replace(unfinished, path)
    except sqlite3.Error as error:
        raise Problem(f"cannot write {path}: {error}") from error
    except OSError as error:
        raise Problem(f"cannot write {path}: {error.strerror}") from error


def _mark_as_a_copy(path: str) -> None:
    """So that the policy starts paused on it, wherever it is restored."""
    with closing(sqlite3.connect(path)) as copy, copy:
        copy.execute("UPDATE policy_state SET place = ? WHERE place != ''", (BACKUP,))

"""A copy of the SQLite database as it was at one moment, made while the hub runs."""

import os
import tempfile

from gpuledger.common.errors import Problem
from gpuledger.hub.database import Database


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
                os.fsync(file.fileno())
            os.replace(unfinished, path)
    except OSError as error:
        raise Problem(f"cannot write {path}: {error.strerror}") from error

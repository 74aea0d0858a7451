"""The hub's database, SQLite or PostgreSQL: how it is opened, and how writers keep out of each other's way."""

import logging
import os
import threading
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from operator import itemgetter
from typing import Any

from sqlalchemy import URL, Connection, Table, create_engine, event, exc, inspect, make_url, text
from sqlalchemy.dialects import postgresql, sqlite

from gpuledger.common.errors import Problem
from gpuledger.hub import migrations
from gpuledger.ledger.accounts import SECOND

FILE_NAME = "hub.db"
_WAIT_SECONDS = 120
_DRIVERS = {"sqlite": "sqlite", "postgresql": "postgresql+psycopg"}
_LOCK_ALL = text("SELECT pg_advisory_xact_lock(1196447052, 0)")
_LOCK_CARDS = text(
    "SELECT pg_advisory_xact_lock_shared(1196447052, 0), "
    "(SELECT count(pg_advisory_xact_lock(1196447053, key)) FROM unnest(CAST(:keys AS integer[])) key)"
)

log = logging.getLogger(__name__)


class DatabaseProblem(Problem):
    """It cannot be reached, or refuses a write."""


def now() -> int:
    return round(time.time() * SECOND)


class Database:
    def __init__(self, url: URL) -> None:
        self.is_sqlite = url.get_backend_name() == "sqlite"
        self.name = (
            str(url.database) if self.is_sqlite else url.set(drivername="postgresql", query={}).render_as_string()
        )
        patience = {"timeout": _WAIT_SECONDS} if self.is_sqlite else {"connect_timeout": 10}
        self._engine = create_engine(url, connect_args=patience, max_overflow=40, hide_parameters=True)
        # SQLite's own waiting is a sleep and another try, in which a busy writer starves the others.
        self._turn: AbstractContextManager[object] = threading.Lock() if self.is_sqlite else nullcontext()
        if self.is_sqlite:
            event.listen(self._engine, "connect", _set_up_sqlite)

    @classmethod
    def open(cls, state_dir: str, url: str | None = None, create: bool = True) -> "Database":
        """In the newest format."""
        database = cls(_url(url) if url else URL.create("sqlite", database=os.path.join(state_dir, FILE_NAME)))
        if database.is_sqlite and not os.path.exists(database.name):
            if not create:
                raise Problem(f"there is no {database.name}: give the --state-dir or --database of `hub serve`")
            _create_file(database.name)
            log.info("created %s", database.name)
        database._migrate()
        return database

    def folder(self, state_dir: str) -> str:
        """For the files that must outlast a restore."""
        return os.path.dirname(self.name) if self.is_sqlite else state_dir

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """It sees the database as it was at one moment."""
        with self.connection() as db:
            if self.is_sqlite:
                db.exec_driver_sql("BEGIN")
            else:
                db.execution_options(isolation_level="REPEATABLE READ")
            yield db

    @contextmanager
    def writing(self, uuids: Iterable[str] | None = None) -> Iterator[Connection]:
        """One transaction. It runs alone or, given some cards' UUIDs, beside those that have other cards."""
        with self._turn, self.connection() as db:
            if self.is_sqlite:
                db.exec_driver_sql("BEGIN IMMEDIATE")
            elif uuids is None:
                db.execute(_LOCK_ALL)
            else:
                db.execute(_LOCK_CARDS, {"keys": sorted({zlib.crc32(uuid.encode()) >> 1 for uuid in uuids})})
            yield db
            try:
                db.commit()
            except BaseException:
                db.invalidate()  # or it would go back to the pool with its transaction open
                raise

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        try:
            with self._engine.connect() as db:
                yield db
        except (exc.DBAPIError, exc.TimeoutError) as error:
            cause = " ".join(str(getattr(error, "orig", error)).split())
            raise DatabaseProblem(f"cannot use {self.name}: {cause:.300}") from error

    def flush_log(self) -> None:
        """So that what was just deleted is in neither of SQLite's files."""
        if self.is_sqlite:
            with self._turn, self.connection() as db:
                db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def _migrate(self) -> None:
        with self.connection() as db:
            is_current = self._revision(db) == migrations.REVISIONS[-1]
            if self.is_sqlite:
                db.exec_driver_sql("PRAGMA journal_mode = WAL")
        if not is_current:
            with self.writing() as db:
                before = self._revision(db)
                migrations.apply(db)
            if before:
                log.info("%s now has format %d", self.name, int(migrations.REVISIONS[-1]))

    def _revision(self, db: Connection) -> str | None:
        """None for an empty database. It refuses one that is not ours to change."""
        names = inspect(db).get_table_names()
        if not names:
            return None
        if not {"alembic_version", "node_totals"} <= set(names):
            raise Problem(f"{self.name} holds other tables than a hub's: give the hub a database of its own")
        revision: str | None = db.scalar(text("SELECT version_num FROM alembic_version"))
        if revision not in migrations.REVISIONS:
            raise Problem(
                f"{self.name} has format {str(revision).lstrip('0'):.40}, from a newer gpuledger. This one reads up to "
                f"{int(migrations.REVISIONS[-1])}, and has left it untouched: upgrade gpuledger, or restore a backup"
            )
        return revision


def _url(given: str) -> URL:
    try:
        url = make_url(given)
    except (exc.ArgumentError, ValueError) as error:
        raise Problem("--database must be a URL such as postgresql://gpuledger@host/gpuledger") from error
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername=_DRIVERS["postgresql"])
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise Problem("--database takes postgresql://USER@HOST/NAME, or sqlite:///PATH")
    return url.set(drivername="sqlite")


def _create_file(path: str) -> None:
    """For its owner alone. SQLite gives its log the same mode."""
    try:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        os.close(os.open(path, os.O_CREAT, 0o600))
    except OSError as error:
        raise Problem(f"cannot create {path}: {error.strerror}") from error


def _set_up_sqlite(connection: Any, _: object) -> None:
    connection.isolation_level = None
    for setting in ("synchronous = FULL", "secure_delete = ON", "cache_size = -8192", "journal_size_limit = 67108864"):
        connection.execute(f"PRAGMA {setting}")


Merge = Callable[[Any, Any], dict[str, Any]]
"""Given a stored row's columns and a new row's, the values that the stored row gets."""


def upsert(db: Connection, table: Table, merge: Merge, rows: list[dict[str, Any]]) -> None:
    """Each row has all columns. They go straight to the driver, which saves a sixth of a page's time."""
    if rows:
        statement, values_of = _upsert(db.dialect.name, table, merge)
        db.exec_driver_sql(statement, list(map(values_of, rows)))


@cache
def _upsert(name: str, table: Table, merge: Merge) -> tuple[str, Callable[[dict[str, Any]], Any]]:
    insert = sqlite.insert(table) if name == "sqlite" else postgresql.insert(table)
    dialect = URL.create(_DRIVERS[name]).get_dialect()(paramstyle="qmark" if name == "sqlite" else "format")  # type: ignore[call-arg]
    both = insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=merge(table.c, insert.excluded))
    compiled = both.compile(dialect=dialect, column_keys=table.c.keys())
    return str(compiled), itemgetter(*compiled.positiontup or ())


def replaced(_: Any, new: Any) -> dict[str, Any]:
    return {column.name: column for column in new if not column.primary_key}

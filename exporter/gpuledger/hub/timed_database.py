"""The database, for a request that may take only so long."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection

from gpuledger.common.errors import Problem
from gpuledger.hub.database import Database, DatabaseProblem

_SQLITE_STEPS_BETWEEN_CHECKS = 100_000


class TooLarge(Problem):
    """The question would take more than one caller's share."""


class TimedDatabase(Database):
    def __init__(self, database: Database, seconds: float) -> None:
        """It shares that database's connections."""
        vars(self).update(vars(database))
        self._seconds, self._deadline = seconds, time.monotonic() + seconds

    def _is_late(self) -> bool:
        return time.monotonic() >= self._deadline

    def check_time(self) -> None:
        if self._is_late():
            raise TooLarge(f"that takes over {self._seconds:g} s: give a later `since`, or more filters")

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        self.check_time()
        try:
            with super().reading() as db, self._interrupting(db):
                yield db
        except DatabaseProblem:
            self.check_time()
            raise

    @contextmanager
    def _interrupting(self, db: Connection) -> Iterator[None]:
        if not self.is_sqlite:
            milliseconds = max(0, int((self._deadline - time.monotonic()) * 1000)) + 1
            db.exec_driver_sql(f"SET LOCAL statement_timeout = {milliseconds}")
            yield
            return
        driver: Any = db.connection.driver_connection
        driver.set_progress_handler(self._is_late, _SQLITE_STEPS_BETWEEN_CHECKS)
        try:
            yield
        finally:
            if not db.invalidated:
                driver.set_progress_handler(None, 0)

"""The daemon's hold on ledger.db: it is upgraded before it is written, watched while open, and rebuilt if damaged."""

import logging
import os
import sqlite3
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack, closing, suppress

from gpuledger.ledger import database, live_record, migrations, salvage
from gpuledger.ledger.accounts import Account, Moment
from gpuledger.ledger.file_watch import FileWatch

UNREADABLE = (sqlite3.Error, database.Damaged, OSError)
_RETRY_UPGRADE_SECONDS, _RETRY_REBUILD_SECONDS = 60, 20

log = logging.getLogger(__name__)


class GuardedFile:
    def __init__(self, path: str, simulated_node: str, before_long_work: Callable[[], None]) -> None:
        self.path = path
        self._simulated_node = simulated_node
        self._open: tuple[sqlite3.Connection, FileWatch] | None = None
        self._before_long_work = before_long_work
        self._rebuild_failure: tuple[float, str] | None = None
        self._upgrade_failure: tuple[float, Exception] | None = None

    def connection(self) -> sqlite3.Connection:
        if self._upgrade_failure and time.monotonic() - self._upgrade_failure[0] > _RETRY_UPGRADE_SECONDS:
            self.upgrade()
        if self._upgrade_failure:
            raise OSError(f"it needs a newer format, and cannot be upgraded: {self._upgrade_failure[1]}")
        if self._open is None:
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
            self._open = database.open_to_write(self.path, self._simulated_node), FileWatch(self.path)
        return self._open[0]

    def close(self) -> None:
        if self._open:
            self._open[0].close()
        self._open = None

    def let_go(self) -> None:
        """After a failed write, so that the next one starts afresh."""
        if not self._rebuild_failure:
            self.close()

    def upgrade(self) -> None:
        self._before_long_work()
        try:
            if copy := migrations.upgrade(self.path):
                log.info("%s now has format %d; it was kept as %s", self.path, migrations.FORMAT_VERSION, copy)
            self._upgrade_failure = None
        except (sqlite3.Error, OSError) as error:
            log.warning("%s is left as it is for now, since it cannot be upgraded: %s", self.path, error)
            self._upgrade_failure = time.monotonic(), error

    def note_own_write(self) -> None:
        if self._open:
            self._open[1].note_own_write()

    def check(self, last_commit: Moment | None) -> None:
        """Raises Damaged if the files no longer hold what was committed. An admin's own SQL may change them."""
        if self._rebuild_failure:
            raise database.Damaged("it still waits to be rebuilt")
        if not (self._open and self._open[1].has_changed()):
            return
        own, watch = self._open
        if not (watch.is_the_same_database() and watch.is_the_same_log()):
            raise database.Damaged("it or its log was deleted or replaced")
        self._before_long_work()
        try:
            with closing(salvage.read_only(self.path, with_log=True)) as db:
                database.check_whole(db, self.path)
                if last_commit and live_record.read(db).moment != last_commit:
                    raise database.Damaged("it has lost its last commits")
        except sqlite3.Error as error:
            raise database.Damaged(f"it or its log was overwritten: {error}") from error
        own.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # since nothing has tried the log's checksums

    def is_damaged(self, error: Exception) -> bool:
        """A mistake in one of our statements reads like a lost table, so for that the file itself is asked."""
        if not str(error).startswith("no such"):
            return database.is_damage(error)
        try:
            with closing(sqlite3.connect(self.path, timeout=0)) as db:
                database.check_format(db, self.path)
        except UNREADABLE as finding:
            return database.is_damage(finding)
        return False

    def rebuild(self, cause: Exception, known: Collection[Account] = ()) -> None:
        """With no room for it, this raises and keeps the connection, which can still read what was deleted."""
        if self._rebuild_failure and time.monotonic() - self._rebuild_failure[0] < _RETRY_REBUILD_SECONDS:
            raise OSError(self._rebuild_failure[1])
        self._before_long_work()
        rebuilt = f"{self.path}.rebuilt"
        with ExitStack() as stack:
            sources = [self._open[0]] if self._open else []
            if self._open is None or self._open[1].is_the_same_database():
                for with_log in (False,) if self._open else (True, False):
                    with suppress(sqlite3.Error):
                        sources.append(stack.enter_context(closing(salvage.read_only(self.path, with_log))))
            try:
                os.makedirs(os.path.dirname(self.path), exist_ok=True)
                try:
                    salvage.rebuild(rebuilt, sources, known)
                except database.Damaged:
                    salvage.rebuild(rebuilt, [], known)
            except UNREADABLE as error:
                self._rebuild_failure = time.monotonic(), f"it is damaged ({cause}), and cannot be rebuilt: {error}"
                raise OSError(self._rebuild_failure[1]) from error
        self._rebuild_failure = None
        database.set_aside(self.path, cause)
        self.close()
        os.replace(rebuilt, self.path)
        log.info("%s has been rebuilt from all that could be read", self.path)

    def rebuild_or_set_aside(self, cause: Exception) -> None:
        """At a start, when the books cannot wait for room."""
        try:
            self.rebuild(cause)
        except OSError as error:
            log.error("%s starts with no history, since %s", self.path, error)
            self._rebuild_failure = None
            database.set_aside(self.path, cause)

"""Keeps the books on disk.

Each commit overwrites one small record. The tables catch up every five minutes, and at once for
an account that opens or closes. What a full disk refuses waits in memory.
"""

import logging
import os
import sqlite3
from contextlib import closing

from gpuledger.common.errors import Problem
from gpuledger.jobs.records import JobKey
from gpuledger.ledger import database, live_record, migrations, tables
from gpuledger.ledger.account_table import SavedJob
from gpuledger.ledger.accounts import Account, Accounts, Changes, Holding, JobAccount, Moment, SavedState
from gpuledger.settings.config import Config

SPAN_SECONDS = 300
REQUEUE_WINDOW_SECONDS = 30 * 86400
"""The same job id of the same user is the same job within this time; later the id has been reused."""
MAX_WAITING_ACCOUNTS = 20_000

_UNREADABLE = (sqlite3.Error, database.Damaged, OSError)

log = logging.getLogger(__name__)


class Store:
    def __init__(self, state_dir: str, config: Config, simulated_node: str = "") -> None:
        self.path = os.path.join(state_dir, database.FILE_NAME)
        self._config = config
        self._simulated_node = simulated_node
        self._db: sqlite3.Connection | None = None
        self._ahead: dict[int, Account] = {}
        self._written: dict[int, tables.Row] = {}
        self._last_serial = 0
        self._last: Moment | None = None
        self._before_gap: list[Account] | None = None
        self._span: int | None = None

    def load(self) -> SavedState:
        """Read the books, bring an older file to the newest format, and leave it closed."""
        saved, ahead = SavedState(Accounts.empty()), list[int]()
        try:
            database.refuse_if_newer(self.path)
            if db := database.open_to_load(self.path):
                with closing(db):
                    self._refuse_other_kind(db)
                    saved, ahead = tables.read_opening(db, self._config.keep_finished_jobs)
                self._upgrade()
        except _UNREADABLE as error:
            if not database.is_damage(error):
                raise Problem(f"cannot read {self.path}: {error}") from error
            database.set_aside(self.path, error)
        self._last_serial = saved.last_serial
        loaded = _by_serial(saved.accounts)
        self._ahead = {serial: loaded[serial] for serial in ahead if serial in loaded}
        return saved

    def recall(self, key: JobKey, now: float) -> SavedJob | None:
        """A finished job of that ID and user, which may have been requeued."""
        try:
            return tables.read_job(self._connection(), key, now - REQUEUE_WINDOW_SECONDS)
        except _UNREADABLE:
            return None  # the commit that follows reports it

    def add(self, changes: Changes) -> None:
        if not changes.observed and self._before_gap is None:
            # Downtime gets a span of its own, so that history does not smear it over the minutes before.
            self._before_gap = list(self._ahead.values())
        self._ahead |= changes.accounts
        self._last_serial = max(self._last_serial, max(changes.accounts, default=0))
        self._last = changes.moment

    def commit(self, published: Accounts) -> str:
        """Saves what was added. Returns why it could not, or ""."""
        assert self._last
        before_gap, self._before_gap = self._before_gap, None
        span = int(self._last.wall // SPAN_SECONDS)
        try:
            self._write(self._last, before_gap or [], settle_all=span != self._span or before_gap is not None)
        except (sqlite3.Error, OSError) as error:
            self._disconnect()
            self._recover(error, _by_serial(published))
            return f"cannot write {self.path}: {error}"
        self._span = span
        return ""

    def close(self) -> None:
        """Bring the tables up to date, for those who read the file while the daemon is stopped."""
        if self._last:
            try:
                self._write(self._last, [], settle_all=True)
            except (sqlite3.Error, OSError) as error:
                log.warning("cannot write %s: %s", self.path, error)
        self._disconnect()

    def _write(self, moment: Moment, first: list[Account], settle_all: bool) -> None:
        if self._db and not os.path.exists(self.path):
            raise OSError("it was deleted")
        db = self._connection()
        settled, live = {}, []
        for serial, account in self._ahead.items():
            description = tables.description(account)
            if settle_all or self._written.get(serial) != description:
                settled[serial] = description
            elif row := tables.counters(account):
                live.append(row)
        if not (first or settled or settle_all):
            live_record.write(db, moment, self._last_serial, live)
            return
        with db:
            db.execute("BEGIN")
            for account in (*first, *(self._ahead[serial] for serial in settled)):
                tables.write(db, account)
            live_record.write(db, moment, self._last_serial, live)
            if settle_all:
                tables.prune(db, moment.wall, self._config.retention)
        if settle_all:
            self._written = {}
        for serial, description in settled.items():
            self._written[serial] = description
            if _is_closed(self._ahead.pop(serial)):
                del self._written[serial]

    def _upgrade(self) -> None:
        """The tables are the same in every format so far, so the books can go on in the old one."""
        try:
            if copy := migrations.upgrade(self.path):
                log.info("%s now has format %d; it was kept as %s", self.path, migrations.FORMAT_VERSION, copy)
        except (sqlite3.Error, OSError) as error:
            log.warning("%s keeps its format until the next start, since it cannot be upgraded: %s", self.path, error)

    def _has_lost_tables(self, error: Exception) -> bool:
        """A mistake in one of our statements gives the same error, so the file itself is asked."""
        if not str(error).startswith("no such"):
            return False
        try:
            with closing(sqlite3.connect(self.path, timeout=0)) as db:
                database.check_format(db, self.path)
        except _UNREADABLE as finding:
            return database.is_damage(finding)
        return False

    def _recover(self, error: Exception, published: dict[int, Account]) -> None:
        if database.is_damage(error) or self._has_lost_tables(error):
            try:
                database.set_aside(self.path, error)
            except OSError as refusal:
                log.error("cannot set %s aside: %s", self.path, refusal)
        if not os.path.exists(self.path):
            self._ahead, self._written = published, {}
        elif len(self._ahead) > MAX_WAITING_ACCOUNTS:
            log.error("%s has been unwritable for too long: its history loses the oldest unsaved jobs", self.path)
            self._ahead = {s: a for s, a in self._ahead.items() if s in published or s in self._written}

    def _refuse_other_kind(self, db: sqlite3.Connection) -> None:
        row = db.execute("SELECT simulated FROM node").fetchone()
        if row and bool(row[0]) != bool(self._simulated_node):
            kind = "simulated" if row[0] else "real"
            raise Problem(f"{self.path} holds {kind} books, which must not be mixed: choose another --state-dir")

    def _connection(self) -> sqlite3.Connection:
        self._db = self._db or database.open_to_write(self.path, self._simulated_node)
        return self._db

    def _disconnect(self) -> None:
        if self._db:
            self._db.close()
            self._db = None


def _is_closed(account: Account) -> bool:
    return not account.held if isinstance(account, Holding) else isinstance(account, JobAccount) and bool(account.ended)


def _by_serial(accounts: Accounts) -> dict[int, Account]:
    return {account.serial: account for kind in accounts for account in kind.values()}

"""Keeps the books on disk.

Each commit overwrites one small record. The tables catch up every five minutes, and at once for
an account that opens or closes. What a full disk refuses waits in memory.
"""

import logging
import os
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress

from gpuledger.common.errors import Problem
from gpuledger.jobs.records import JobKey
from gpuledger.ledger import clock, database, live_record, migrations, published_mark, tables, timeline
from gpuledger.ledger.account_table import SavedJob
from gpuledger.ledger.accounts import (
    SECOND,
    Account,
    Accounts,
    Changes,
    GpuAccount,
    Holding,
    JobAccount,
    Moment,
    SavedState,
)
from gpuledger.ledger.guarded_file import UNREADABLE, GuardedFile
from gpuledger.settings.config import Config

SPAN_SECONDS = 300
REQUEUE_WINDOW_SECONDS = 30 * 86400
"""The same job id of the same user is the same job within this time; later the id has been reused."""
MAX_WAITING_ACCOUNTS = 20_000
_MAX_RECENTLY_CLOSED = 1000
"""Accounts kept in memory after they are saved, since they may be in the log alone."""
_REPAIR_SHOWN_FOR = 5 * SECOND


log = logging.getLogger(__name__)


class Store:
    def __init__(
        self,
        state_dir: str,
        config: Config,
        simulated_node: str = "",
        before_long_work: Callable[[], None] = lambda: None,
    ) -> None:
        self.path = os.path.join(state_dir, database.FILE_NAME)
        self.may_publish = True
        """False while a later start could neither go on from the newest counters nor know that it does not."""
        self._state_dir = state_dir
        self._config = config
        self._simulated_node = simulated_node
        self._file = GuardedFile(self.path, simulated_node, before_long_work)
        self._published = Accounts.empty()
        self._ahead: dict[int, Account] = {}
        self._written: dict[int, tables.Row] = {}
        self._closed: dict[int, Account] = {}
        self._last_serial = 0
        self._last: Moment | None = None
        self._saved: Moment | None = None
        self._span_ends: list[Account] | None = None
        """Accounts as they were where a span must end, the oldest first."""
        self._shifts: list[clock.TimeShift] = []
        self._span: int | None = None
        self._has_failed = False
        self._repair: tuple[int, str] | None = None

    def load(self) -> SavedState:
        """Read the books, bring an older file to the newest format, and leave it closed."""
        was_rebuilt = False
        try:
            database.refuse_if_newer(self.path)
            try:
                saved, ahead = self._read()
            except UNREADABLE as error:
                if not database.is_damage(error):
                    raise
                self._file.rebuild_or_set_aside(error)
                was_rebuilt = True
                saved, ahead = self._read()
        except UNREADABLE as error:
            raise Problem(f"cannot read {self.path}: {error}") from error
        self._last_serial, self._saved = saved.last_serial, saved.moment
        loaded = _by_serial(saved.accounts)
        self._ahead = {serial: loaded[serial] for serial in ahead if serial in loaded}
        if saved.moment and (was_rebuilt or published_mark.is_after(self._state_dir, saved.moment.wall)):
            log.warning("%s lacks the last that was published, so all counters start again from zero", self.path)
            return saved._replace(is_behind=True)
        return saved

    def recall(self, key: JobKey, now: float) -> SavedJob | None:
        """A finished job of that ID and user, which may have been requeued."""
        try:
            return tables.read_job(self._file.connection(), key, now - REQUEUE_WINDOW_SECONDS)
        except UNREADABLE:
            return None  # the commit that follows reports it

    def add(self, changes: Changes) -> None:
        if not changes.observed:
            self.end_span()  # so that history does not smear downtime over the minutes before
        self._ahead |= changes.accounts
        self._last_serial = max(self._last_serial, max(changes.accounts, default=0))
        self._last = changes.moment

    def end_span(self) -> None:
        self._span_ends = [*(self._span_ends or ()), *self._ahead.values()]

    def step_back(self, last: float, step: float) -> clock.TimeShift | None:
        """The clock has been set back from `last`. Moves what would lie in the future, and returns how."""
        try:
            before, after = timeline.recorded_around(self._file.connection(), last + step)
        except UNREADABLE:
            before, after = last + step, last
        if shift := clock.TimeShift.out_of_the_future(last, step, before, min(after or last, last)):
            self._shifts.append(shift)
            self._span_ends = [clock.shifted(account, shift) for account in self._span_ends or ()]
            for kept in (self._ahead, self._closed):
                kept.update({serial: clock.shifted(account, shift) for serial, account in kept.items()})
        return shift

    def commit(self, published: Accounts) -> str:
        """Saves what was added. Returns why it could not, or that the file has just had to be repaired, or ""."""
        assert self._last
        now, error = self._last, self._save(self._last, published)
        # However the clock has stepped, an interval that was not saved is marked as later than the last one that was.
        at = max(now.wall, self._saved.wall + 1) if error and self._saved else now.wall
        is_marked = published_mark.write(self._state_dir, at)
        self.may_publish = not error or is_marked or not os.path.exists(self.path)
        if self._repair and now.monotonic - self._repair[0] > _REPAIR_SHOWN_FOR:
            self._repair = None
        return error or (self._repair[1] if self._repair else "")

    def close(self) -> None:
        """Bring the tables up to date, for those who read the file while the daemon is stopped."""
        if self._last:
            self.end_span()
            if error := self._save(self._last, self._published):
                log.warning("%s", error)
            else:  # a commit that failed may have put the mark ahead of its interval
                published_mark.write(self._state_dir, self._last.wall)
        self._file.close()

    def _read(self) -> tuple[SavedState, list[int]]:
        with suppress(FileNotFoundError):
            # SQLite would take it for a new file, and delete its log.
            if not os.path.getsize(self.path) and os.path.getsize(f"{self.path}-wal"):
                database.set_aside(self.path, database.Damaged("it is empty"))
        db = database.open_to_load(self.path)
        if db is None:
            return SavedState(Accounts.empty()), []
        with closing(db):
            self._refuse_other_kind(db)
            found = tables.read_opening(db, self._config.keep_finished_jobs, self._config.keep_past_users)
            is_older = migrations.version_of(db) < migrations.FORMAT_VERSION
        if is_older:
            self._file.upgrade()
        return found

    def _save(self, now: Moment, published: Accounts) -> str:
        self._published = published
        span_ends, self._span_ends = self._span_ends, None
        span = int(now.wall // SPAN_SECONDS)
        try:
            try:
                self._file.check(None if self._has_failed else self._saved)
                self._write(now, span_ends or [], settle_all=span != self._span or span_ends is not None)
            except UNREADABLE as error:
                if not self._file.is_damaged(error):
                    raise
                self._file.rebuild(error, self._in_memory().values())
                self._repair = now.monotonic, f"{self.path} was damaged ({error}), and has been rebuilt"
                self._has_failed = True
                self._write(now, [], settle_all=True)
        except UNREADABLE as error:
            self._wait_for_next_commit()
            return f"cannot write {self.path}: {error}"
        self._span = span
        return ""

    def _write(self, moment: Moment, first: list[Account], settle_all: bool) -> None:
        db = self._file.connection()
        if self._has_failed:  # anything may have happened to the file meanwhile
            self._ahead, self._written, settle_all = self._in_memory(), {}, True
        described = {serial: tables.description(account) for serial, account in self._ahead.items()}
        changed = {serial: row for serial, row in described.items() if self._written.get(serial) != row}
        # The feed gives a job's span with its card's, so a card's must not end alone.
        settle_all = settle_all or any(isinstance(self._ahead[serial], GpuAccount) for serial in changed)
        settled = described if settle_all else changed
        unsettled = (account for serial, account in self._ahead.items() if serial not in settled)
        live = [row for account in unsettled if (row := tables.counters(account))]
        if first or settled or settle_all:
            with db:
                db.execute("BEGIN")
                for shift in self._shifts:
                    timeline.shift(db, shift)
                for account in (*first, *(self._ahead[serial] for serial in settled)):
                    tables.write(db, account)
                live_record.write(db, moment, self._last_serial, live)
                if settle_all:
                    tables.prune(db, moment.wall, self._config.retention, self._config.keep_past_users)
        else:
            live_record.write(db, moment, self._last_serial, live)
        self._file.note_own_write()
        self._saved, self._shifts, self._has_failed = moment, [], False
        if settle_all:
            self._written = {}
        self._note_settled(settled)

    def _note_settled(self, settled: dict[int, tables.Row]) -> None:
        for serial, description in settled.items():
            account = self._ahead.pop(serial)
            self._closed.pop(serial, None)
            if _is_closed(account):
                self._written.pop(serial, None)
                self._closed[serial] = account
            else:
                self._written[serial] = description
        while len(self._closed) > _MAX_RECENTLY_CLOSED:
            del self._closed[next(iter(self._closed))]

    def _in_memory(self) -> dict[int, Account]:
        return self._closed | self._ahead | _by_serial(self._published)

    def _wait_for_next_commit(self) -> None:
        self._file.let_go()
        self._has_failed = True
        if len(self._ahead) > MAX_WAITING_ACCOUNTS:
            log.error("%s has been unwritable for too long: its history loses the oldest unsaved jobs", self.path)
            self._ahead = {s: a for s, a in self._ahead.items() if s in self._written} | _by_serial(self._published)

    def _refuse_other_kind(self, db: sqlite3.Connection) -> None:
        row = db.execute("SELECT simulated FROM node").fetchone()
        if row and bool(row[0]) != bool(self._simulated_node):
            kind = "simulated" if row[0] else "real"
            raise Problem(f"{self.path} holds {kind} books, which must not be mixed: choose another --state-dir")


def _is_closed(account: Account) -> bool:
    if isinstance(account, GpuAccount):
        return account.retired
    return not account.held if isinstance(account, Holding) else isinstance(account, JobAccount) and bool(account.ended)


def _by_serial(accounts: Accounts) -> dict[int, Account]:
    return {account.serial: account for kind in accounts for account in kind.values()}

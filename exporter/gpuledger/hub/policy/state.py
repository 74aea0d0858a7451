"""Whether the policy is paused, which hub decides, and whether the database has been restored."""

import os
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Row, select, text

from gpuledger.common.errors import Problem
from gpuledger.documents import policy_letters
from gpuledger.history.policy_records import PAUSE, RESUME, Entry
from gpuledger.hub.database import Database
from gpuledger.hub.policy import log, outbox
from gpuledger.hub.schema import identity, policy_state
from gpuledger.settings.site import SiteSettings

RESTORED = "the database has been restored or moved"
BACKUP = "backup"
"""The `place` of a copy, which is no database's."""
_BLANK = {column.name: column.type.python_type() for column in policy_state.c} | {"id": 1}
_PLACE_IN_POSTGRESQL = text(
    "SELECT concat_ws(' ', system_identifier, 'policy_state'::regclass::oid, "
    "(SELECT oid FROM pg_database WHERE datname = current_database())) FROM pg_control_system()"
)


def writing(database: Database) -> AbstractContextManager[Connection]:
    """The policy's writers take turns with each other, and do not wait for the nodes' pages."""
    return database.writing(["policy"])


def of(db: Connection) -> Row[Any] | None:
    return db.execute(select(policy_state)).first()


def update(db: Connection, **values: Any) -> Row[Any]:
    if not db.execute(policy_state.update().values(values | {"id": 1})).rowcount:
        db.execute(policy_state.insert(), _BLANK | values)
    return db.execute(select(policy_state)).one()


def pause(db: Connection, site: SiteSettings, entry: Entry) -> None:
    """The admins are told of one that none of them has asked for."""
    by_hand = f"{entry.by} has asked for that{entry.reason and f' ({entry.reason})'}"
    update(db, paused=update(db).paused or (by_hand if entry.by else entry.reason))
    log.add(db, site, entry)
    if not entry.by:
        outbox.to_admins(db, site, entry.at, policy_letters.paused(entry, site))


def resume(db: Connection, site: SiteSettings, by: str, now: float) -> None:
    """The jobs that are idle now have been seen, and do not trip the breaker again."""
    if update(db).paused:
        update(db, paused="", resumed_at=now)
        log.add(db, site, Entry(now, RESUME, by=by))


class RestoreGuard:
    """A restored database has forgotten keeps, pauses and cancellations.

    It is told by its place, and by a file beside it that has the time of the latest round.
    """

    def __init__(self, database: Database, state_dir: str) -> None:
        self._database = database
        self._folder = Path(database.folder(state_dir))

    def check(self, db: Connection, site: SiteSettings, now: float) -> Row[Any]:
        """Within `writing`. It pauses the policy if need be, and returns the state."""
        place, state, marked = self._place(db), update(db), self._marked(db)
        if state.place == place and state.round_at >= marked:
            return state
        if state.place or marked:
            pause(db, site, Entry(now, PAUSE, RESTORED))
        return update(db, place=place, round_at=max(now, marked))

    def mark(self, round_at: float) -> None:
        """Once that round is committed. `hub enforce` may read the file, as it may the database."""
        with self._database.reading() as db:
            path = self._path(db)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            (draft := path.with_suffix(f".{os.getpid()}")).write_text(repr(round_at))
            draft.chmod(0o640)
            draft.replace(path)
        except OSError as error:
            raise Problem(f"cannot write {path}: {error.strerror}") from error

    def _path(self, db: Connection) -> Path:
        return self._folder / f"policy-{db.scalar(select(identity.c.name))}"

    def _marked(self, db: Connection) -> float:
        try:
            return float(self._path(db).read_text())
        except (OSError, ValueError):  # as for a new hub on a shared database
            return 0

    def _place(self, db: Connection) -> str:
        if self._database.is_sqlite:
            return f"inode {os.stat(self._database.name).st_ino}"
        return str(db.scalar(_PLACE_IN_POSTGRESQL))

"""The secrets by which the hub knows a caller. Only their digests are stored, and each expires."""

import hashlib
import secrets
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, func, or_, select, true

from gpuledger.hub.database import Database, now
from gpuledger.hub.schema import DAY, HOUR, spent_credentials, tokens
from gpuledger.ledger.accounts import SECOND

SCRIPT, COMMAND, LINK, SESSION = "script", "command", "link", "session"
"""From `hub token`; in exchange for a MUNGE credential; for one sign-in; in a browser's cookie."""
LIFETIMES = {SCRIPT: 365 * DAY, COMMAND: 600 * SECOND, LINK: 600 * SECOND, SESSION: 12 * HOUR}
ID_LENGTH = 12
_LISTED_AFTER_EXPIRY = 30 * DAY
_LONGEST_MUNGE_LIFE = 2 * HOUR
"""munged accepts a credential from an hour before it was made until an hour after, at most."""


class Caller(NamedTuple):
    user: str
    is_admin: bool = False
    """By the token. site.yml can also make them one."""


class Token(NamedTuple):
    digest: str
    kind: str
    user: str
    is_admin: bool
    created_at: int
    expires_at: int
    name: str
    parent: str
    looks_as: str

    @property
    def id(self) -> str:
        return self.digest[:ID_LENGTH]

    @property
    def caller(self) -> Caller:
        return Caller(self.user, self.is_admin)

    @property
    def has_expired(self) -> bool:
        return self.expires_at <= now()


_COLUMNS = [tokens.c[name] for name in Token._fields]


def is_a_name(user: str) -> bool:
    """Brackets are kept for names that stand for many, such as `(erased)`."""
    return 0 < len(user) <= 256 and user.isprintable() and user == user.strip() and not user.startswith("(")


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def issue(database: Database, caller: Caller, kind: str = SCRIPT, lifetime: int | None = None, **more: str) -> str:
    """`more` are its `name` and its `parent`."""
    with database.writing(()) as db:
        return _add(db, caller, kind, lifetime, **more)


def _add(db: Connection, caller: Caller, kind: str, lifetime: int | None = None, **more: str) -> str:
    secret, at = f"gpul_{secrets.token_urlsafe(32)}", now()
    is_listed = (tokens.c.kind == SCRIPT) & (tokens.c.expires_at > at - _LISTED_AFTER_EXPIRY)
    old = select(tokens.c.digest).where(tokens.c.expires_at <= at, ~is_listed).with_for_update(skip_locked=True)
    db.execute(tokens.delete().where(tokens.c.digest.in_(old)))
    end = at + (lifetime or LIFETIMES[kind])
    if parent := more.get("parent"):  # it outlasts neither that token's end nor its withdrawal
        end = min(end, db.scalar(select(tokens.c.expires_at).filter_by(digest=parent).with_for_update()) or 0)
    row: dict[str, Any] = {"digest": _digest(secret), "kind": kind, "created_at": at, "expires_at": end}
    db.execute(tokens.insert(), row | caller._asdict() | more)
    return secret


def find(database: Database, secret: str, *kinds: str) -> Token | None:
    """It may have expired."""
    with database.reading() as db:
        row = db.execute(select(*_COLUMNS).where(tokens.c.digest == _digest(secret), tokens.c.kind.in_(kinds))).first()
    return Token(*row) if row else None


def redeem(database: Database, link: str) -> str | None:
    """A new session, for the first who brings the link."""
    chosen = tokens.c.digest == _digest(link), tokens.c.kind == LINK, tokens.c.expires_at > now()
    with database.writing(()) as db:
        if not (row := db.execute(tokens.delete().where(*chosen).returning(*_COLUMNS)).first()):
            return None
        return _add(db, Token(*row).caller, SESSION, parent=row.parent)


def exchange(database: Database, user: str, credential: str) -> str | None:
    """A command's token, unless some hub has seen that MUNGE credential before."""
    spent, at = spent_credentials.c, now()
    with database.writing([credential]) as db:  # two hubs that get one credential take turns
        old = select(spent.digest).where(spent.expires_at < at).with_for_update(skip_locked=True)
        db.execute(spent_credentials.delete().where(spent.digest.in_(old)))
        if db.scalar(select(spent.digest).where(spent.digest == _digest(credential))):
            return None
        db.execute(spent_credentials.insert(), {"digest": _digest(credential), "expires_at": at + _LONGEST_MUNGE_LIFE})
        return _add(db, Caller(user), COMMAND)


def look_as(database: Database, session: Token, user: str) -> None:
    with database.writing(()) as db:
        db.execute(tokens.update().where(tokens.c.digest == session.digest).values(looks_as=user))


def listed(database: Database, user: str | None = None) -> list[Token]:
    """What is in force, and scripts' tokens that expired lately."""
    chosen = (
        true() if user is None else tokens.c.user == user,
        (tokens.c.expires_at > now()) | (tokens.c.kind == SCRIPT),
    )
    with database.reading() as db:
        rows = db.execute(select(*_COLUMNS).where(*chosen).order_by(tokens.c.user, tokens.c.created_at))
        return [Token(*row) for row in rows]


def revoke(database: Database, user: str, token_id: str | None = None) -> int:
    """All of the user's, or one with the links and sessions that came from it."""
    chosen: ColumnElement[bool] = tokens.c.user == user
    if token_id is not None:
        chosen &= or_(*(func.substr(tokens.c[name], 1, ID_LENGTH) == token_id for name in ("digest", "parent")))
    with database.writing() as db:
        return db.execute(tokens.delete().where(chosen)).rowcount

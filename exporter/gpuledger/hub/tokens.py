"""Bearer tokens. Only their digests are stored."""

import hashlib
import secrets
from typing import NamedTuple

from sqlalchemy import select

from gpuledger.hub.database import Database, now
from gpuledger.hub.schema import tokens


class Caller(NamedTuple):
    user: str
    is_admin: bool


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def issue(database: Database, caller: Caller) -> str:
    token = f"gpul_{secrets.token_urlsafe(32)}"
    with database.writing(()) as db:
        db.execute(tokens.insert(), {"digest": _digest(token), "created_at": now(), **caller._asdict()})
    return token


def caller_of(database: Database, token: str) -> Caller | None:
    with database.reading() as db:
        found = db.execute(select(tokens.c.user, tokens.c.is_admin).where(tokens.c.digest == _digest(token))).first()
    return Caller(*found) if found else None


def revoke(database: Database, user: str) -> int:
    with database.writing(()) as db:
        return db.execute(tokens.delete().where(tokens.c.user == user)).rowcount

"""Format 4: the policy, its record, and broken cards. hub/schema.py explains the tables."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, Text, false

revision, down_revision = "0004", "0003"

_ID = BigInteger().with_variant(Integer, "sqlite")
_NAME = Text().with_variant(Text(collation="C"), "postgresql")


def _required(kind: Any, names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names.split()]


def _table(name: str, *columns: Column[Any]) -> None:
    op.create_table(name, Column("id", _ID, primary_key=True), *columns, sqlite_autoincrement=True)


def upgrade() -> None:
    op.add_column("nodes", Column("unverified_at", BigInteger))
    op.add_column("nodes", Column("has_faults", Boolean, nullable=False, server_default=false()))
    op.add_column("scheduled_runs", Column("is_interactive", Boolean, nullable=False, server_default=false()))
    op.add_column("holdings", Column("doubt_at", BigInteger))
    op.execute("UPDATE nodes SET unverified_at = until")
    _table(
        "policy_state",
        *_required(Text, "paused place decider enforce_error"),
        *_required(Double, "resumed_at round_at claimed_until enforced_at"),
    )
    _table(
        "policy_cases",
        *_required(_NAME, "cluster jobid job user account stage"),
        *_required(Text, "runs state reason facts"),
        *_required(Double, "kept_at kept_until kept_for"),
        *_required(BigInteger, "version"),
    )
    _table(
        "policy_log",
        *_required(Double, "at"),
        *_required(_NAME, "action result cluster jobid job user account partition rule by"),
        *_required(Text, "reason evidence"),
        *(Column(name, Double) for name in ("deadline", "won")),
        Column("subject", BigInteger),
    )
    op.create_index("policy_log_by_time", "policy_log", ["at"])
    op.create_index("policy_log_by_jobid", "policy_log", ["jobid"])
    _table("outbox", *_required(Double, "at"), *_required(Text, "address subject text"), *_required(_NAME, "user"))
    _table(
        "incidents",
        *_required(BigInteger, "node"),
        *_required(_NAME, "uuid"),
        *_required(Text, "boot card signs remedy told"),
        *_required(Double, "since noticed_at last_xid_at"),
        Column("closed_at", Double),
    )

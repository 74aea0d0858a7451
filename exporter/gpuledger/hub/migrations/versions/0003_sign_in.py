"""Format 3: sessions, tokens that expire, and who leads an account. hub/schema.py explains the tables."""

import time

from alembic import op
from sqlalchemy import BigInteger, Column, Text, text

revision, down_revision = "0003", "0002"

_NAME = Text().with_variant(Text(collation="C"), "postgresql")
_YEAR = 365 * 86400


def upgrade() -> None:
    op.add_column("tokens", Column("expires_at", BigInteger, nullable=False, server_default="0"))
    for name, default in {"kind": "script", "name": "", "parent": "", "looks_as": ""}.items():
        op.add_column("tokens", Column(name, _NAME, nullable=False, server_default=default))
    end = int(time.time() + _YEAR) * 1_000_000
    op.execute(text("UPDATE tokens SET expires_at = :end").bindparams(end=end))
    op.create_index("tokens_by_expiry", "tokens", ["expires_at"])
    op.create_index("runs_by_account", "runs", ["account", "summary"])
    op.create_table(
        "spent_credentials", Column("digest", _NAME, primary_key=True), Column("expires_at", BigInteger, nullable=False)
    )
    keys = (Column(name, _NAME, primary_key=True) for name in ("user", "cluster", "account"))
    op.create_table("coordinators", *keys, Column("valid_until", BigInteger, nullable=False))

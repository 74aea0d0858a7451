"""Format 2: Slurm's records, and closed months. hub/schema.py explains the tables."""

import secrets
from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, Text, false, text

revision, down_revision = "0002", "0001"

_ID = BigInteger().with_variant(Integer, "sqlite")
_NAME = Text().with_variant(Text(collation="C"), "postgresql")
_KEY, _REQUIRED, _OPTIONAL = {"primary_key": True}, {"nullable": False}, {"nullable": True}

_TABLES: dict[str, list[tuple[dict[str, Any], Any, str]]] = {
    "identity": [(_KEY, _NAME, "name")],
    "schedulers": [
        (_KEY, _ID, "id"),
        (_REQUIRED, _NAME, "name reader"),
        (_OPTIONAL, _NAME, "cluster"),
        (_REQUIRED, Text, "read hidden layout error"),
        (_REQUIRED, BigInteger, "claimed_until poll_interval"),
        (_OPTIONAL, BigInteger, "since read_at changed_from"),
    ],
    "scheduled_runs": [
        (_KEY, _ID, "scheduler"),
        (_KEY, _NAME, "key"),
        (_REQUIRED, _NAME, "jobid array_id user account partition qos state exit_code gpu_type shared_as"),
        (_REQUIRED, _NAME, "reason replaced_account model"),
        (_REQUIRED, Text, "nodes"),
        (_REQUIRED, BigInteger, "uid submit suspended tasks last"),
        (_OPTIONAL, BigInteger, "eligible start end time_limit"),
        (_REQUIRED, Double, "gpus"),
        (_REQUIRED, Boolean, "is_reconciled"),
    ],
    "downtime": [
        (_KEY, _ID, "scheduler"),
        (_KEY, _NAME, "kind node"),
        (_KEY, _ID, "since"),
        (_KEY, _NAME, "reason"),
        (_REQUIRED, BigInteger, "until"),
    ],
    "differences": [
        (_KEY, _ID, "id"),
        (_REQUIRED, _NAME, "job user cluster jobid"),
        (_REQUIRED, Text, "explanation"),
        (_REQUIRED, Double, "booked scheduled unexplained since until"),
    ],
    "free_days": [
        (_KEY, _ID, "scheduler day"),
        (_REQUIRED, Text, "of_books of_slurm"),
        (_REQUIRED, Boolean, "is_doubtful"),
    ],
    "free_totals": [
        (_KEY, _ID, "scheduler day node"),
        (_KEY, _NAME, "model part reason"),
        (_REQUIRED, Double, "seconds"),
    ],
    "closed_months": [(_KEY, _NAME, "month"), (_REQUIRED, Text, "heading settled"), (_REQUIRED, Integer, "revision")],
    "bill_lines": [
        (_KEY, _NAME, "month"),
        (_KEY, _ID, "number"),
        (_REQUIRED, _NAME, "account cluster jobid job user partition qos model profile kind price"),
        (_REQUIRED, _NAME, "unconfirmed_account adjusts"),
        (_REQUIRED, BigInteger, "since until held charged cents"),
    ],
}
_INDEXES = {
    "scheduled_runs_by_jobid": "scheduled_runs jobid",
    "scheduled_runs_by_time": "scheduled_runs last submit",
    "downtime_by_time": "downtime until",
    "differences_by_jobid": "differences jobid",
    "differences_by_time": "differences until",
    "bill_lines_by_jobid": "bill_lines jobid",
    "bill_lines_by_month_adjusted": "bill_lines adjusts",
    "bill_lines_by_account": "bill_lines account month number kind user cluster held cents",
    "bill_lines_by_user": "bill_lines user month",
}
_WHERE_NOT = {
    "unmatched_runs": ("runs", "started", "is_matched"),
    "unreconciled_runs": ("runs", "node", "is_reconciled"),
    "unreconciled_scheduled_runs": ("scheduled_runs", "last", "is_reconciled"),
}


def upgrade() -> None:
    for table, groups in _TABLES.items():
        columns = (
            Column(name, kind, autoincrement=name == "id", **options)
            for options, kind, names in groups
            for name in names.split()
        )
        op.create_table(table, *columns, sqlite_with_rowid=table != "free_totals")
    op.add_column("runs", Column("qos", _NAME, nullable=False, server_default=""))
    for flag in ("is_matched", "is_reconciled"):
        op.add_column("runs", Column(flag, Boolean, nullable=False, server_default=false()))
    op.add_column("holdings", Column("profile", Text, nullable=False, server_default=""))
    op.add_column("holding_spans", Column("memory_bytes", BigInteger))
    for index, words in _INDEXES.items():
        table, *names = words.split()
        op.create_index(index, table, names)
    for index, (table, name, flag) in _WHERE_NOT.items():
        op.create_index(index, table, [name], sqlite_where=text(f"{flag} = 0"), postgresql_where=text(f"NOT {flag}"))
    op.create_index("schedulers_by_name", "schedulers", ["name"], unique=True)
    op.create_index(
        "named_scheduled_runs",
        "scheduled_runs",
        ["last"],
        sqlite_where=text("uid >= 0"),
        postgresql_where=text("uid >= 0"),
    )
    op.execute(text("INSERT INTO identity VALUES (:name)").bindparams(name=secrets.token_hex(8)))
    # They are a cache, and now keep a requeued job's other runs by all groupings.
    for statement in ("UPDATE runs SET summary = 0", "DELETE FROM summary_groups", "DELETE FROM summaries"):
        op.execute(statement)

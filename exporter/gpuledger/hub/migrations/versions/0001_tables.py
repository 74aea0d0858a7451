"""Format 1. hub/schema.py explains the tables."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, Text, text

revision, down_revision = "0001", None

_ID = BigInteger().with_variant(Integer, "sqlite")
_NAME = Text().with_variant(Text(collation="C"), "postgresql")
_STATES = "busy idle unmeasured stray free unknown"
_USAGE = "busy idle unmeasured dormant energy sm_active memory_active stuck overheated braked tensor_active"
_KEY, _REQUIRED, _OPTIONAL = {"primary_key": True}, {"nullable": False}, {"nullable": True}
_HOST = [
    (_OPTIONAL, BigInteger, "cpu oom_kills read_bytes written_bytes cpu_pressure memory_pressure io_pressure blocked"),
    (_OPTIONAL, Double, "cores"),
    (_OPTIONAL, BigInteger, "memory_bytes memory_peak_bytes memory_limit_bytes"),
]

_TABLES: dict[str, list[tuple[dict[str, Any], Any, str]]] = {
    "nodes": [
        (_KEY, _ID, "id"),
        (_REQUIRED, _NAME, "cluster name"),
        (_OPTIONAL, _NAME, "address hub"),
        (_REQUIRED, Text, "cursor error"),
        (_REQUIRED, Boolean, "simulated is_verified"),
        (_OPTIONAL, BigInteger, "until polled_at caught_up_at poll_interval retired_at"),
    ],
    "node_status": [(_KEY, _ID, "node"), (_REQUIRED, Text, "page")],
    "cards": [
        (_KEY, _ID, "id"),
        (_REQUIRED, BigInteger, "node first_seen presented_at"),
        (_REQUIRED, _NAME, "uuid model"),
        (_REQUIRED, Text, "card ranges"),
        (_REQUIRED, Boolean, "is_metered is_retired is_present is_gone"),
        (_OPTIONAL, Text, "last_span"),
        (_OPTIONAL, BigInteger, "until detailed_from"),
    ],
    "cut_spans": [(_KEY, _ID, "card start"), (_REQUIRED, Text, "span")],
    "gpu_spans": [
        (_KEY, _ID, "card since"),
        (_KEY, Integer, "rank"),
        (_REQUIRED, BigInteger, f"until {_STATES} energy"),
    ],
    "node_totals": [
        (_KEY, _ID, "length since node"),
        (_KEY, _NAME, "model"),
        (_REQUIRED, BigInteger, f"{_STATES} energy"),
    ],
    "long_gpu_spans": [
        (_KEY, _ID, "id"),
        (_REQUIRED, BigInteger, f"card since until {_STATES} energy"),
        (_REQUIRED, Integer, "rank"),
    ],
    "runs": [
        (_KEY, _ID, "id"),
        (_REQUIRED, BigInteger, "node uid started summary"),
        (_REQUIRED, _NAME, "jobid user scheduler account partition account_source app array_id"),
        (_REQUIRED, Text, "xids"),
        (_REQUIRED, Boolean, "is_running"),
    ],
    "holdings": [
        (_KEY, _ID, "id"),
        (_REQUIRED, BigInteger, f"run card since until quiet {_USAGE}"),
        (_REQUIRED, Text, "mig source"),
        (_REQUIRED, Double, "share"),
        (_OPTIONAL, BigInteger, "memory_peak_bytes other_work_at"),
    ],
    "holding_spans": [
        (_KEY, _ID, "holding since"),
        (_KEY, Integer, "rank"),
        (_REQUIRED, BigInteger, f"until {_USAGE}"),
    ],
    "host_spans": [
        (_KEY, _ID, "run since"),
        (_KEY, Integer, "rank"),
        (_REQUIRED, BigInteger, "until"),
        *_HOST,
    ],
    "host_totals": [(_KEY, _ID, "run"), (_REQUIRED, BigInteger, "until"), *_HOST],
    "summaries": [(_KEY, _ID, "id"), (_REQUIRED, Integer, "first_day last_day"), (_REQUIRED, Text, "extras")],
    "summary_groups": [
        (_KEY, _ID, "summary"),
        (_KEY, _NAME, "user cluster account partition app model"),
        (_REQUIRED, BigInteger, "jobs gpus_allocated gpus_used metered"),
        (_REQUIRED, Double, "busy idle unmeasured dormant stuck joules unmetered"),
    ],
    "erasures": [(_KEY, _NAME, "digest"), (_REQUIRED, BigInteger, "erased_at")],
    "tokens": [
        (_KEY, _NAME, "digest"),
        (_REQUIRED, _NAME, "user"),
        (_REQUIRED, Boolean, "is_admin"),
        (_REQUIRED, BigInteger, "created_at"),
    ],
}
_IN_KEY_ORDER = ("gpu_spans", "node_totals", "holding_spans", "host_spans", "summary_groups")
_INDEXES = {
    "nodes_by_name": "nodes name",
    "cards_by_uuid": "cards uuid",
    "cards_by_node": "cards node",
    "long_gpu_spans_by_card": "long_gpu_spans card",
    "long_gpu_spans_by_time": "long_gpu_spans until",
    "runs_by_jobid": "runs jobid",
    "runs_by_summary": "runs summary node",
    "runs_by_user": "runs user summary",
    "runs_by_array": "runs array_id",
    "holdings_by_run": "holdings run",
    "holdings_by_card": "holdings card since",
}


def upgrade() -> None:
    for table, groups in _TABLES.items():
        columns = (
            Column(name, kind, autoincrement=name == "id", **options)
            for options, kind, names in groups
            for name in names.split()
        )
        op.create_table(table, *columns, sqlite_with_rowid=table not in _IN_KEY_ORDER)
    for index, words in _INDEXES.items():
        table, *names = words.split()
        op.create_index(index, table, names)
    op.create_index("nodes_by_address", "nodes", ["address", "cluster"], unique=True)
    op.create_index("summaries_by_days", "summaries", ["last_day", "first_day"], unique=True)
    op.create_index("named_runs", "runs", ["started"], sqlite_where=text("uid >= 0"), postgresql_where=text("uid >= 0"))
    op.create_index(
        "running", "runs", ["node"], sqlite_where=text("is_running = 1"), postgresql_where=text("is_running")
    )

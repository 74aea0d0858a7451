"""The hub's tables, as the newest migration leaves them. Times and durations are whole microseconds."""

from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, MetaData, Table, Text, text

from gpuledger.ledger.accounts import SECOND
from gpuledger.ledger.live_record import HOST_COLUMNS, STATE_COLUMNS, USAGE_COLUMNS

HOUR = 3600 * SECOND
DAY = 24 * HOUR
CARD_COLUMNS = (*STATE_COLUMNS, "energy")
GROUP_COLUMNS = ("user", "cluster", "account", "partition", "app", "model")
COUNT_COLUMNS = ("jobs", "gpus_allocated", "gpus_used", "metered")
SUM_COLUMNS = ("busy", "idle", "unmeasured", "dormant", "stuck", "joules", "unmetered")

metadata = MetaData()
_ID = BigInteger().with_variant(Integer, "sqlite")
_NAME = Text().with_variant(Text(collation="C"), "postgresql")


def _key(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, primary_key=True, autoincrement=name == "id") for name in names]


def _required(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names]


def _optional(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind) for name in names]


def _of_a_host() -> list[Column[Any]]:
    return [Column(name, Double() if name == "cores" else BigInteger()) for name in HOST_COLUMNS]


nodes = Table(
    "nodes",
    metadata,
    *_key(_ID, "id"),
    *_required(_NAME, "cluster", "name"),
    # `address` is NULL for a node that was only imported, and `hub` for one that no hub has among its targets.
    *_optional(_NAME, "address", "hub"),
    *_required(Text, "cursor", "error"),
    *_required(Boolean, "simulated", "is_verified"),
    # `until` is the end of its records. `caught_up_at` is when it last had no more to give.
    *_optional(BigInteger, "until", "polled_at", "caught_up_at", "poll_interval", "retired_at"),
    Index("nodes_by_address", "address", "cluster", unique=True),
    Index("nodes_by_name", "name"),
)

# Who is on which GPU now: the node's last page, without its spans.
node_status = Table("node_status", metadata, *_key(_ID, "node"), *_required(Text, "page"))

# A card's account in a ledger, as one node has delivered it.
cards = Table(
    "cards",
    metadata,
    *_key(_ID, "id"),
    *_required(BigInteger, "node", "first_seen", "presented_at"),
    *_required(_NAME, "uuid", "model"),
    *_required(Text, "card", "ranges"),
    *_required(Boolean, "is_metered", "is_retired", "is_present", "is_gone"),
    *_optional(Text, "last_span"),
    *_optional(BigInteger, "until", "detailed_from"),
    Index("cards_by_uuid", "uuid"),
    Index("cards_by_node", "node"),
)

# Spans that a stop of the daemon cut short. Another copy of the ledger may have more of them.
cut_spans = Table("cut_spans", metadata, *_key(_ID, "card", "start"), *_required(Text, "span"))

# None of these crosses the edge of an hour.
gpu_spans = Table(
    "gpu_spans",
    metadata,
    *_key(_ID, "card", "since"),
    *_key(Integer, "rank"),
    *_required(BigInteger, "until", *CARD_COLUMNS),
    sqlite_with_rowid=False,
)

# The sums of `gpu_spans`, by the hour and by the day.
node_totals = Table(
    "node_totals",
    metadata,
    *_key(_ID, "length", "since", "node"),
    *_key(_NAME, "model"),
    *_required(BigInteger, *CARD_COLUMNS),
    sqlite_with_rowid=False,
)

# Those of over an hour, which only downtime leaves.
long_gpu_spans = Table(
    "long_gpu_spans",
    metadata,
    *_key(_ID, "id"),
    *_required(BigInteger, "card", "since", "until", *CARD_COLUMNS),
    *_required(Integer, "rank"),
    Index("long_gpu_spans_by_card", "card"),
    Index("long_gpu_spans_by_time", "until"),
)

# One run of a job on one node. `summary` is 0 until the job is in one.
runs = Table(
    "runs",
    metadata,
    *_key(_ID, "id"),
    *_required(BigInteger, "node", "uid", "started", "summary"),
    *_required(_NAME, "jobid", "user", "scheduler", "account", "partition", "account_source", "app", "array_id"),
    *_required(Text, "xids"),
    *_required(Boolean, "is_running"),
    Index("runs_by_jobid", "jobid"),
    Index("runs_by_summary", "summary", "node"),
    Index("runs_by_user", "user", "summary"),
    Index("runs_by_array", "array_id"),
    Index("named_runs", "started", sqlite_where=text("uid >= 0"), postgresql_where=text("uid >= 0")),
    Index("running", "node", sqlite_where=text("is_running = 1"), postgresql_where=text("is_running")),
)

holdings = Table(
    "holdings",
    metadata,
    *_key(_ID, "id"),
    *_required(BigInteger, "run", "card", "since", "until", "quiet", *USAGE_COLUMNS),
    *_required(Text, "mig", "source"),
    *_required(Double, "share"),
    *_optional(BigInteger, "memory_peak_bytes", "other_work_at"),
    Index("holdings_by_run", "run"),
    Index("holdings_by_card", "card", "since"),
)

holding_spans = Table(
    "holding_spans",
    metadata,
    *_key(_ID, "holding", "since"),
    *_key(Integer, "rank"),
    *_required(BigInteger, "until", *USAGE_COLUMNS),
    sqlite_with_rowid=False,
)

# `rank` is 0 for a run's first reading, which has no length.
host_spans = Table(
    "host_spans",
    metadata,
    *_key(_ID, "run", "since"),
    *_key(Integer, "rank"),
    *_required(BigInteger, "until"),
    *_of_a_host(),
    sqlite_with_rowid=False,
)

# The sums of `host_spans`. A row holds only while its run is in a summary.
host_totals = Table("host_totals", metadata, *_key(_ID, "run"), *_required(BigInteger, "until"), *_of_a_host())

# The finished jobs that began on one day and ended on another, so that a long report need not read each.
summaries = Table(
    "summaries",
    metadata,
    *_key(_ID, "id"),
    *_required(Integer, "first_day", "last_day"),
    *_required(Text, "extras"),
    Index("summaries_by_days", "last_day", "first_day", unique=True),
)

summary_groups = Table(
    "summary_groups",
    metadata,
    *_key(_ID, "summary"),
    *_key(_NAME, *GROUP_COLUMNS),
    *_required(BigInteger, *COUNT_COLUMNS),
    *_required(Double, *SUM_COLUMNS),
    sqlite_with_rowid=False,
)

# By a digest of the user's name, so that a ledger that is imported later does not bring the name back.
erasures = Table("erasures", metadata, *_key(_NAME, "digest"), *_required(BigInteger, "erased_at"))

tokens = Table(
    "tokens",
    metadata,
    *_key(_NAME, "digest"),
    *_required(_NAME, "user"),
    *_required(Boolean, "is_admin"),
    *_required(BigInteger, "created_at"),
)

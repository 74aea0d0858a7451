"""The hub's tables, as the newest migration leaves them. Times and durations are whole microseconds."""

from typing import Any

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, MetaData, Table, Text, false, text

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


def _where_not(index: str, column: str, flag: str) -> Index:
    return Index(index, column, sqlite_where=text(f"{flag} = 0"), postgresql_where=text(f"NOT {flag}"))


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
    # The end of the last records that came unverified.
    *_optional(BigInteger, "unverified_at"),
    Column("has_faults", Boolean, nullable=False, server_default=false()),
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
    Column("qos", _NAME, nullable=False, server_default=""),
    # Whether it has taken its account and QOS from Slurm's record, and whether its hours were compared with that.
    *(Column(name, Boolean, nullable=False, server_default=false()) for name in ("is_matched", "is_reconciled")),
    _where_not("unmatched_runs", "started", "is_matched"),
    _where_not("unreconciled_runs", "node", "is_reconciled"),
    Index("runs_by_jobid", "jobid"),
    Index("runs_by_summary", "summary", "node"),
    Index("runs_by_user", "user", "summary"),
    Index("runs_by_account", "account", "summary"),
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
    Column("profile", Text, nullable=False, server_default=""),
    # The end of the last time in which it was not measured, or was suspended.
    *_optional(BigInteger, "doubt_at"),
    Index("holdings_by_run", "run"),
    Index("holdings_by_card", "card", "since"),
)

holding_spans = Table(
    "holding_spans",
    metadata,
    *_key(_ID, "holding", "since"),
    *_key(Integer, "rank"),
    *_required(BigInteger, "until", *USAGE_COLUMNS),
    *_optional(BigInteger, "memory_bytes"),  # the highest reading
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

# One row, drawn when the database is made. A backup has the same.
identity = Table("identity", metadata, *_key(_NAME, "name"))

# In this table and the next five, times are seconds, as Slurm has them.
# `name` is Slurm's ClusterName, and `cluster` that of the hub's nodes. `since` is where their books begin.
schedulers = Table(
    "schedulers",
    metadata,
    *_key(_ID, "id"),
    *_required(_NAME, "name", "reader"),
    *_optional(_NAME, "cluster"),
    *_required(Text, "read", "hidden", "layout", "error"),
    *_required(BigInteger, "claimed_until", "poll_interval"),
    *_optional(BigInteger, "since", "read_at", "changed_from"),
    Index("schedulers_by_name", "name", unique=True),
)

# `key` outlasts the erasure of the job's ID. `last` is its end, or far ahead. `model` is that of its GPUs in the books.
scheduled_runs = Table(
    "scheduled_runs",
    metadata,
    *_key(_ID, "scheduler"),
    *_key(_NAME, "key"),
    *_required(_NAME, "jobid", "array_id", "user", "account", "partition", "qos", "state", "exit_code"),
    *_required(_NAME, "gpu_type", "shared_as", "reason", "replaced_account", "model"),
    *_required(Text, "nodes"),
    *_required(BigInteger, "uid", "submit", "suspended", "tasks", "last"),
    *_optional(BigInteger, "eligible", "start", "end", "time_limit"),
    *_required(Double, "gpus"),
    *_required(Boolean, "is_reconciled"),
    Column("is_interactive", Boolean, nullable=False, server_default=false()),
    Index("scheduled_runs_by_jobid", "jobid"),
    Index("scheduled_runs_by_time", "last", "submit"),
    Index("named_scheduled_runs", "last", sqlite_where=text("uid >= 0"), postgresql_where=text("uid >= 0")),
    _where_not("unreconciled_scheduled_runs", "last", "is_reconciled"),
)

# When a node took no jobs. `kind` is the subject that told it: `events`, `nodes` or `reservations`.
downtime = Table(
    "downtime",
    metadata,
    *_key(_ID, "scheduler"),
    *_key(_NAME, "kind", "node"),
    *_key(_ID, "since"),
    *_key(_NAME, "reason"),
    *_required(BigInteger, "until"),
    Index("downtime_by_time", "until"),
)

# The finished jobs on which the books and Slurm do not agree.
differences = Table(
    "differences",
    metadata,
    *_key(_ID, "id"),
    *_required(_NAME, "job", "user", "cluster", "jobid"),
    *_required(Text, "explanation"),
    *_required(Double, "booked", "scheduled", "unexplained", "since", "until"),
    Index("differences_by_jobid", "jobid"),
    Index("differences_by_time", "until"),
)

# A cache of why GPUs were free, by the day. `free_days` has digests of what each day was made from.
free_days = Table(
    "free_days",
    metadata,
    *_key(_ID, "scheduler", "day"),
    *_required(Text, "of_books", "of_slurm"),
    *_required(Boolean, "is_doubtful"),
)

free_totals = Table(
    "free_totals",
    metadata,
    *_key(_ID, "scheduler", "day", "node"),
    *_key(_NAME, "model", "part", "reason"),
    *_required(Double, "seconds"),
    sqlite_with_rowid=False,
)

# `settled` is a digest of the month's books as they were last billed. `revision` grows when names are erased.
closed_months = Table(
    "closed_months",
    metadata,
    *_key(_NAME, "month"),
    *_required(Text, "heading", "settled"),
    *_required(Integer, "revision"),
)

bill_lines = Table(
    "bill_lines",
    metadata,
    *_key(_NAME, "month"),
    *_key(_ID, "number"),
    *_required(_NAME, "account", "cluster", "jobid", "job", "user", "partition", "qos", "model", "profile"),
    *_required(_NAME, "kind", "price", "unconfirmed_account", "adjusts"),
    *_required(BigInteger, "since", "until", "held", "charged", "cents"),
    Index("bill_lines_by_jobid", "jobid"),
    Index("bill_lines_by_month_adjusted", "adjusts"),
    # It has all that an account's list of statements needs, since the lines of a year lie far apart.
    Index("bill_lines_by_account", "account", "month", "number", "kind", "user", "cluster", "held", "cents"),
    Index("bill_lines_by_user", "user", "month"),
)

# Scripts' tokens, commands' tokens, sign-in links and browsers' sessions. hub/tokens.py explains `kind`.
# `parent` is the digest of the script's token that led to it. `looks_as` is for the demo alone.
tokens = Table(
    "tokens",
    metadata,
    *_key(_NAME, "digest"),
    *_required(_NAME, "user"),
    *_required(Boolean, "is_admin"),
    *_required(BigInteger, "created_at"),
    Column("expires_at", BigInteger, nullable=False, server_default="0"),
    Column("kind", _NAME, nullable=False, server_default="script"),
    *(Column(name, _NAME, nullable=False, server_default="") for name in ("name", "parent", "looks_as")),
    Index("tokens_by_expiry", "expires_at"),
)

# MUNGE credentials that were used, by a digest. Each munged knows only those that it has decoded itself.
spent_credentials = Table("spent_credentials", metadata, *_key(_NAME, "digest"), *_required(BigInteger, "expires_at"))

# Slurm's coordinators, as last read. A row counts until `valid_until`, so none outlasts a Slurm that cannot be read.
coordinators = Table(
    "coordinators", metadata, *_key(_NAME, "user", "cluster", "account"), *_required(BigInteger, "valid_until")
)


def _numbered(name: str, *parts: Column[Any] | Index) -> Table:
    """An ID is never given twice, since other rows may still name it. Times in these tables are seconds."""
    return Table(name, metadata, *_key(_ID, "id"), *parts, sqlite_autoincrement=True)


# One row. `paused` says why. `place` and `round_at` tell a restored database, and one hub at a time is the `decider`.
policy_state = _numbered(
    "policy_state",
    *_required(Text, "paused", "place", "decider", "enforce_error"),
    *_required(Double, "resumed_at", "round_at", "claimed_until", "enforced_at"),
)

# A running job that was warned, held or kept. `runs` are its rows on each node, `state` is a decision's Case, and
# `facts` is what Slurm told `hub enforce`. A decision is stored only if `version` is still the one that it was made on.
policy_cases = _numbered(
    "policy_cases",
    *_required(_NAME, "cluster", "jobid", "job", "user", "account", "stage"),
    *_required(Text, "runs", "state", "reason", "facts"),
    *_required(Double, "kept_at", "kept_until", "kept_for"),
    *_required(BigInteger, "version"),
)

# `subject` is the ID of a case, or of an incident.
policy_log = _numbered(
    "policy_log",
    *_required(Double, "at"),
    *_required(_NAME, "action", "result", "cluster", "jobid", "job", "user", "account", "partition", "rule", "by"),
    *_required(Text, "reason", "evidence"),
    *_optional(Double, "deadline", "won"),
    *_optional(BigInteger, "subject"),
    Index("policy_log_by_time", "at"),
    Index("policy_log_by_jobid", "jobid"),
)

# Mail that is still to be sent, and the webhook's messages, which have no address.
outbox = _numbered(
    "outbox", *_required(Double, "at"), *_required(Text, "address", "subject", "text"), *_required(_NAME, "user")
)

# A broken card. `told` is the remedy that the admins were last told.
incidents = _numbered(
    "incidents",
    *_required(BigInteger, "node"),
    *_required(_NAME, "uuid"),
    *_required(Text, "boot", "card", "signs", "remedy", "told"),
    *_required(Double, "since", "noticed_at", "last_xid_at"),
    *_optional(Double, "closed_at"),
)

"""The SQL by which a ledger's usage records are chosen."""

import sqlite3
from typing import Any

from gpuledger.history.base import Filters
from gpuledger.history.records import UsageRecord
from gpuledger.ledger.migrations import columns_in_format, version_of

TIMES = (
    *("busy", "idle", "unmeasured", "dormant", "memory_active"),
    *("stuck", "sm_active", "tensor_active", "overheated", "braked"),
)
FIELDS = {
    **{name: f"j.{name}" for name in ("jobid", "user", "account", "partition", "app", "scheduler", "array_id")},
    **{name: f"h.{name} / 1e6" for name in TIMES},
    "cluster": "''",
    "node": ":node",
    "model": "g.model",
    "uuid": "g.uuid",
    "mig": "h.mig",
    "source": "h.source",
    "since": "j.started",
    "until": "h.until",
    "joules": "CASE WHEN g.energy IS NOT NULL THEN h.energy / 1e3 END",
    "peak_bytes": "h.memory_peak_bytes",
    "other_work_at": "h.other_work_at",
    "run_started": "j.started",
    "quiet": "h.quiet / 1e6",
    "account_source": "j.account_source",
    "share": "h.share",
    "profile": "''",
    "qos": "''",
    "memory_bytes": "NULL",
}
"""Where each field of a UsageRecord comes from."""
# Damage can turn a name into bytes or a number, which no later step would notice.
_SELECTED = {
    name: f"CAST({FIELDS[name]} AS TEXT)" if kind is str else FIELDS[name]
    for name, kind in UsageRecord.__annotations__.items()
}
RECORD = ", ".join(_SELECTED.values())
HOLDINGS = "CROSS JOIN holdings h ON h.job = j.id CROSS JOIN gpus g ON g.id = h.gpu"

# A running job has no end. It is asked for apart, so that each half can use an index.
OVERLAPPING = (
    "j.id IN (SELECT id FROM jobs j WHERE ended > :since AND started < :until AND {narrowed}"
    " UNION ALL SELECT id FROM jobs j WHERE ended IS NULL AND started < :until AND {narrowed})"
)
WITHIN = "j.started >= :since AND j.ended <= :until AND j.ended >= :since"
NAMED = (
    "j.id IN (SELECT id FROM jobs WHERE jobid = :id UNION SELECT id FROM jobs WHERE array_id > '' AND array_id = :id"
    " UNION SELECT id FROM jobs WHERE array_id > '' AND array_id >= :id || '_' AND array_id < :id || '`'"
    " UNION SELECT id FROM jobs WHERE array_id > '' AND array_id >= :id || '+' AND array_id < :id || ',')"
    " AND j.started < :until AND ifnull(j.ended, 1e18) > :since"
)
"""A job, or one or all parts of an array or a heterogeneous job. "`" is the character after "_", and "," after "+"."""
_OF_A_JOB = ("user", "account", "partition", "app")


def record(db: sqlite3.Connection) -> str:
    """RECORD, as far as the file's format has it."""
    columns = columns_in_format(version_of(db))
    lacking = {name: "0.0" for name in TIMES if f"holdings.{name}" not in columns}
    if "holdings.other_work_at" not in columns:
        lacking["other_work_at"] = "NULL"
    return ", ".join((_SELECTED | lacking).values())


def of_jobs(filters: Filters) -> tuple[str, dict[str, Any]]:
    """A condition on the table `jobs j`, and its parameters. Filters on other fields are left to the caller."""
    return _condition(filters, _OF_A_JOB)


def of_holdings(filters: Filters) -> tuple[str, dict[str, Any]]:
    """The same, where `gpus g` is joined too."""
    return _condition(filters, (*_OF_A_JOB, "model"))


def _condition(filters: Filters, fields: tuple[str, ...]) -> tuple[str, dict[str, Any]]:
    conditions, parameters = ["1"], dict[str, Any]()
    for field in (field for field in fields if field in filters):
        # No stored name has such characters, and SQLite would refuse an undecodable one.
        values = {f"{field}{number}": value for number, value in enumerate(filters[field]) if value.isprintable()}
        conditions.append(f"{FIELDS[field]} IN ({', '.join(f':{name}' for name in values)})")
        parameters |= values
    return " AND ".join(conditions), parameters

"""The one JSON record that every commit rewrites, with the counters that are ahead of their tables."""

import json
import sqlite3
from collections.abc import Iterable
from itertools import accumulate, chain
from typing import Any, NamedTuple

from gpuledger.ledger.accounts import Moment
from gpuledger.ledger.database import Damaged

_FIRST_USAGE = ("busy", "idle", "unmeasured", "dormant", "energy", "sm_active", "memory_active")
_LATER_USAGE = ("stuck", "overheated", "braked", "tensor_active")
USAGE_COLUMNS = (*_FIRST_USAGE, *_LATER_USAGE)
STATE_COLUMNS = ("busy", "idle", "unmeasured", "stray", "free", "unknown")
_MEMORY_COLUMNS = ("memory_bytes", "memory_peak_bytes")
HOST_COLUMNS = (
    *("cpu", "oom_kills", "read_bytes", "written_bytes", "cpu_pressure", "memory_pressure", "io_pressure", "blocked"),
    *("cores", *_MEMORY_COLUMNS, "memory_limit_bytes"),
)
_BY_FORMAT: dict[str, list[tuple[str, ...]]] = {
    "gpus": [("until", *STATE_COLUMNS, "energy", "counter", "counter_age")],
    "holdings": [
        ("since", "until", *_FIRST_USAGE, "quiet", "pid", *_MEMORY_COLUMNS),
        ("other_work_at",),
        (*_LATER_USAGE, "stuck_for"),
    ],
    "users": [("until", *_FIRST_USAGE), _LATER_USAGE],
    "jobs": [("host_until", *HOST_COLUMNS)],
}
"""Each format appends its columns."""
_LENGTHS = {table: set(accumulate(map(len, parts))) for table, parts in _BY_FORMAT.items()}
GROWING_COLUMNS = {table: tuple(chain(*parts)) for table, parts in _BY_FORMAT.items()}
"""An entry is a table's name, these columns and the row's id. The order is part of the file's format."""

_compact = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class LiveRecord(NamedTuple):
    moment: Moment | None
    """The end of the last interval."""
    last_serial: int
    ahead: dict[int, dict[str, Any]]
    """By the row's id and the column's name."""


def write(db: sqlite3.Connection, moment: Moment, last_serial: int, ahead: Iterable[tuple[Any, ...]]) -> None:
    record = _compact([(moment.boot, moment.monotonic, moment.wall), last_serial, list(ahead)])
    if not db.execute("UPDATE live SET record = ?", (record,)).rowcount:
        db.execute("INSERT INTO live (id, record) VALUES (1, ?)", (record,))


def read(db: sqlite3.Connection) -> LiveRecord:
    stored = db.execute("SELECT record FROM live").fetchone()
    if stored is None:
        return LiveRecord(None, 0, {})
    match decode(stored[0], "live"):
        case [[str(boot), monotonic, wall], int(last_serial), [*entries]] if _is_number(monotonic) and _is_number(wall):
            return LiveRecord(
                Moment(boot=boot, monotonic=monotonic, wall=wall), last_serial, dict(map(_entry, entries))
            )
    raise Damaged("the record in its table live is incomplete")


def _entry(stored: Any) -> tuple[int, dict[str, Any]]:
    match stored:
        case [str(table), *values, int(serial)] if table in GROWING_COLUMNS:
            columns = GROWING_COLUMNS[table]
            if len(values) in _LENGTHS[table]:
                entry = dict(zip(columns, values, strict=False))
                if all(
                    _is_number(value) or (value is None and _may_be_null(table, name)) for name, value in entry.items()
                ):
                    return serial, entry
    raise Damaged("the record in its table live has a broken entry")


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < 1e30


def _may_be_null(table: str, column: str) -> bool:
    return column in ("counter", "pid", "other_work_at", *HOST_COLUMNS) or (table, column) == ("gpus", "energy")


def decode(stored: str, table: str) -> Any:
    try:
        return json.loads(stored)
    except (ValueError, TypeError, RecursionError) as error:  # TypeError: damage can turn a text into NULL
        raise Damaged(f"its table {table} holds broken JSON") from error

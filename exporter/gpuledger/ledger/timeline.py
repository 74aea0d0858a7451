"""The times in ledger.db, under a clock that can be wrong."""

import sqlite3

from gpuledger.ledger.clock import TimeShift

_TIME_COLUMNS = {
    "gpus": ("until",),
    "users": ("until",),
    "jobs": ("started", "ended", "host_until"),
    "holdings": ("since", "until", "other_work_at"),
    "gpu_spans": ("since", "until"),
    "holding_spans": ("since", "until"),
    "host_spans": ("since", "until"),
}
_LEAST_FALSE_DOWNTIME_SECONDS = 60
_HOPS = 200
_LONGEST_PAUSE_SECONDS = 3600
"""Between two spans of a daemon that runs, with room to spare."""


def recorded_around(db: sqlite3.Connection, at: float) -> tuple[float | None, float | None]:
    """The nearest times up to that one, and after it, at which a span begins or ends."""
    near = """
        SELECT max(until) FROM gpu_spans WHERE until <= :at UNION SELECT until FROM gpus
        UNION SELECT since FROM gpu_spans WHERE until > :at UNION SELECT min(until) FROM gpu_spans WHERE until > :at"""
    times = [time for (time,) in db.execute(near, {"at": at}) if time is not None]
    return max((t for t in times if t <= at), default=None), min((t for t in times if t > at), default=None)


def shift(db: sqlite3.Connection, moved: TimeShift) -> None:
    db.create_function("shifted", 1, lambda at: None if at is None else moved(at))
    for table, columns in _TIME_COLUMNS.items():
        latest = "ifnull(ended, 1e18)" if table == "jobs" else "until"
        changes = ", ".join(f"{column} = shifted({column})" for column in columns)
        db.execute(f"UPDATE {table} SET {changes} WHERE {latest} > ?", (moved.fixed,))
    # Downtime that was only the clock's error, as after a reboot into the future.
    db.execute(
        """UPDATE gpu_spans SET unknown = CAST((until - since) * 1e6 AS INTEGER) WHERE until > :fixed
        AND busy + idle + unmeasured + stray + free = 0 AND unknown > (until - since + :pause) * 1e6""",
        {"fixed": moved.fixed, "pause": _LEAST_FALSE_DOWNTIME_SECONDS},
    )


def start_of_last(db: sqlite3.Connection, seconds: float, now: float) -> float | None:
    """Where the newest so many seconds of history begin, or None if there are fewer.

    A long pause counts for little, since it may be a jump of the clock.
    """
    stride, at, left = seconds / _HOPS, now, seconds
    while True:
        (earlier,) = db.execute("SELECT max(until) FROM gpu_spans WHERE until <= ?", (at - stride,)).fetchone()
        if earlier is None:
            return None
        counted = at - earlier if at - earlier <= stride + _LONGEST_PAUSE_SECONDS else stride
        if counted >= left:
            return at - left
        at, left = earlier, left - counted

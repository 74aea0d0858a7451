"""A place among a ledger's spans, which the ledger can check.

A power cut or a restore can rewind a ledger, which then gives its row numbers to other spans. So a cursor names the
last span and a few ever older ones, each with a checksum. The feed goes on after the newest that is still the same.
"""

import re
import sqlite3
import zlib

_STRIDES = (1, 64, 1024, 16384)


def after(db: sqlite3.Connection, row: int) -> str:
    rows = dict.fromkeys(row if stride == 1 else (row - 1) // stride * stride for stride in _STRIDES)
    return ".".join(f"{row}-{checksum}" for row in rows if (checksum := _checksum(db, row)))


def row_of(db: sqlite3.Connection, cursor: str) -> int:
    """0, which is the beginning, for a cursor that this ledger does not know."""
    for row, checksum in re.findall(r"([0-9]{1,15})-([0-9a-f]{8})", cursor)[: len(_STRIDES)]:
        if _checksum(db, int(row)) == checksum:
            return int(row)
    return 0


def _checksum(db: sqlite3.Connection, row: int) -> str | None:
    query = "SELECT uuid, first_seen, total, s.busy, s.unknown FROM gpu_spans s JOIN gpus g ON g.id = gpu"
    found = db.execute(f"{query} WHERE s.rowid = ?", (row,)).fetchone()
    return found and f"{zlib.crc32(repr(found).encode()):08x}"

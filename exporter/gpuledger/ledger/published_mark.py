"""The time of the last published interval, kept outside ledger.db.

It is an empty file's modification time, which a full disk still accepts. At a start it shows whether the saved
counters are lower than those that Prometheus has seen.
"""

import os
from contextlib import suppress

FILE_NAME = "published"
_PRECISION_SECONDS = 0.0005


def write(state_dir: str, wall: float) -> bool:
    """Returns whether it could."""
    path = os.path.join(state_dir, FILE_NAME)
    with suppress(OSError):
        try:
            os.utime(path, (wall, wall))
        except FileNotFoundError:
            os.close(os.open(path, os.O_CREAT, 0o644))
            os.utime(path, (wall, wall))
        return True
    return False


def is_after(state_dir: str, wall: float) -> bool:
    try:
        return os.stat(os.path.join(state_dir, FILE_NAME)).st_mtime > wall + _PRECISION_SECONDS
    except FileNotFoundError:
        return False

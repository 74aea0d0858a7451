"""Notices when something other than the daemon has changed ledger.db or its log.

SQLite trusts the files that it has open, so it would go on committing into one that was emptied or deleted.
"""

import os
from typing import NamedTuple

_WAL_MAGIC = b"\x37\x7f\x06"


class _Stat(NamedTuple):
    inode: int = 0
    size: int = 0
    modified: int = 0


def _stat(path: str) -> _Stat:
    try:
        found = os.stat(path)
    except FileNotFoundError:
        return _Stat()
    return _Stat(found.st_ino, found.st_size, found.st_mtime_ns)


class FileWatch:
    """Made right after the database is opened."""

    def __init__(self, path: str) -> None:
        self._path, self._log = path, f"{path}-wal"
        self._opened = self._last = self._look()
        self._is_suspect = False

    def _look(self) -> tuple[_Stat, _Stat]:
        return _stat(self._path), _stat(self._log)

    def note_own_write(self) -> None:
        """A change during the write would pass for our own, so the two that cannot be ours are looked for."""
        before, self._last = self._last, self._look()
        self._is_suspect = self._last[0].size < before[0].size
        try:
            # SQLite locks the database and not its log, so closing this releases nothing.
            with open(self._log, "rb", buffering=0) as log:
                self._is_suspect |= log.read(3) != _WAL_MAGIC
        except FileNotFoundError:
            self._is_suspect = True

    def has_changed(self) -> bool:
        return self._is_suspect or self._look() != self._last

    def is_the_same_database(self) -> bool:
        return _stat(self._path).inode == self._opened[0].inode

    def is_the_same_log(self) -> bool:
        return _stat(self._log).inode == self._opened[1].inode

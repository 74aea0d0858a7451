"""Tells which directories and files have changed, so that they need not be read again and again."""

import os
import struct
import weakref
from contextlib import suppress
from typing import NamedTuple

from gpuledger.common import linux

_MODIFIED, _MOVED_IN, _CREATED, _DELETED, _WATCH_GONE, _IS_DIRECTORY = 0x2, 0x80, 0x100, 0x200, 0x8000, 0x40000000
_EVENT = struct.Struct("iIII")


class Change(NamedTuple):
    watched: str
    subdirectory: str = ""
    """The path of one that has come or gone."""
    is_gone: bool = False


class Inotify:
    """The kernel limits watches. A path that gets none is noticed only by the regular scans."""

    def __init__(self) -> None:
        self.descriptor: int | None = None
        with suppress(OSError):
            self.descriptor = linux.inotify_init()
            weakref.finalize(self, os.close, self.descriptor)
        self._numbers: dict[str, int] = {}
        self._paths: dict[int, str] = {}

    def watch(self, path: str, writes: bool = False) -> bool:
        """Its entries as they come and go, and with `writes` also what is written there. False if it cannot."""
        if path not in self._numbers and self.descriptor is not None:
            with suppress(OSError):
                mask = _MOVED_IN | _CREATED | _DELETED | (_MODIFIED if writes else 0)
                number = linux.inotify_add_watch(self.descriptor, path, mask)
                self._numbers[path], self._paths[number] = number, path
        return path in self._numbers

    def forget(self, top: str) -> None:
        """It and all below it. On a cgroup filesystem a watch outlives its directory."""
        for path in [path for path in self._numbers if path == top or path.startswith(f"{top}/")]:
            number = self._numbers.pop(path)
            if self._paths.pop(number, None) and self.descriptor is not None:
                linux.inotify_rm_watch(self.descriptor, number)

    def changes(self) -> list[Change]:
        """Since the last call."""
        try:
            events = os.read(self.descriptor, 1 << 16) if self.descriptor is not None else b""
        except BlockingIOError:
            return []
        found, position = [], 0
        while position < len(events):
            number, mask, _, length = _EVENT.unpack_from(events, position)
            position += _EVENT.size + length
            if path := self._paths.get(number):
                name = os.fsdecode(events[position - length : position].rstrip(b"\0"))
                change = Change(path, f"{path}/{name}" if mask & _IS_DIRECTORY else "", bool(mask & _DELETED))
                found.append(change)
                if mask & _WATCH_GONE or (change.is_gone and change.subdirectory):
                    self.forget(change.subdirectory or path)
        return found

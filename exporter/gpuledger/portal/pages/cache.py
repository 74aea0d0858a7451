"""Keeps what was slow to work out, so that many readers of one page cost little more than one."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

_Value = TypeVar("_Value")
_MOST_ENTRIES = 2000
_TIMES_ITS_COST = 200
"""A value is kept in proportion to the time that it took. So a small site sees everything at once."""


@dataclass
class _Entry:
    lock: threading.Lock = field(default_factory=threading.Lock)
    expires: float = 0.0
    value: Any = None


class Cache:
    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], _Value], longest: float) -> _Value:
        """Of those who ask at once, one works it out. It is at most `longest` seconds old."""
        with self._lock:
            entry = self._entries.setdefault(key, _Entry())
            self._entries.move_to_end(key)
            self._forget_some()
        with entry.lock:
            if (began := time.monotonic()) >= entry.expires:
                entry.value = make()
                entry.expires = began + min(longest, _TIMES_ITS_COST * (time.monotonic() - began))
            value: _Value = entry.value
        return value

    def _forget_some(self) -> None:
        """Those that were asked for longest ago, if they have expired or there are too many."""
        while len(self._entries) > 1:
            oldest = next(iter(self._entries.values()))
            if len(self._entries) <= _MOST_ENTRIES and (oldest.lock.locked() or oldest.expires > time.monotonic()):
                return
            self._entries.popitem(last=False)

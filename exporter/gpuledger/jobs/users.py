"""User names. A directory service can be slow or down, so look-ups run on threads, and a name once had is kept."""

import pwd
import time
from typing import NamedTuple

from gpuledger.common.text import identifier
from gpuledger.jobs.background import BackgroundCall

WAIT_SECONDS = 20
"""How long a job stays unbooked for its user's name. Time booked under the number would be another user's series."""
_REFRESH_SECONDS, _FIRST_RETRY_SECONDS = 600, 10
_MAX_STUCK = 8


def _look_up(uid: int) -> str | None:
    try:
        return identifier(pwd.getpwuid(uid).pw_name)
    except (KeyError, OverflowError, OSError):
        return None


class _Lookup(NamedTuple):
    call: BackgroundCall[str | None]
    began: float
    retry_after: float


class UserNames:
    def __init__(self) -> None:
        self._names: dict[int, str] = {}
        self._lookups: dict[int, _Lookup] = {}

    def name(self, uid: int) -> str:
        """The number, for a uid that has no name, or none yet. Blocks for a second at most."""
        return self._current(uid, patience=1.0)

    def named_late(self, uid: int, booked_as: str) -> str:
        """For a job that is booked already. It keeps its name, but a number gives way to one."""
        return self._current(uid, patience=0) if booked_as == str(uid) else booked_as

    def is_awaited(self, uid: int) -> bool:
        """Whether it has been given only its number so far, and its name is still worth waiting for."""
        if uid in self._names or (lookup := self._lookups.get(uid)) is None:
            return False
        if lookup.call.done:
            return lookup.call.result() is not None
        return time.monotonic() - lookup.began < WAIT_SECONDS

    def _current(self, uid: int, patience: float) -> str:
        self._note_answer(uid)
        last = self._lookups.get(uid)
        if last is None:
            self._ask(uid, patience, _FIRST_RETRY_SECONDS)
        elif last.call.done:
            good_for = _REFRESH_SECONDS if last.call.result() else last.retry_after
            if time.monotonic() - last.began > good_for:
                self._ask(uid, patience, min(_REFRESH_SECONDS, 2 * last.retry_after))
        return self._names.get(uid) or str(uid)

    def _ask(self, uid: int, patience: float, retry_after: float) -> None:
        now = time.monotonic()
        self._lookups = {
            known: lookup
            for known, lookup in self._lookups.items()
            if now - lookup.began < 2 * _REFRESH_SECONDS or not lookup.call.done
        }
        stuck = sum(not lookup.call.done for lookup in self._lookups.values())
        if stuck < _MAX_STUCK:
            call = BackgroundCall(lambda: _look_up(uid), patience / 5 if stuck else patience)
            self._lookups[uid] = _Lookup(call, now, retry_after)
            self._note_answer(uid)

    def _note_answer(self, uid: int) -> None:
        if uid in self._lookups and (name := self._lookups[uid].call.result()):
            self._names[uid] = name

"""Finds logins inside other names, as in the account `def-alice`."""

import pwd
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

from gpuledger.jobs.background import BackgroundCall
from gpuledger.jobs.procfs import FIRST_PERSONAL_UID

_MOST_WORDS = 3
"""In a login such as `jean-luc.p`."""
_PATIENCE_SECONDS = 2
_ASK_AGAIN_SECONDS = 600


@lru_cache(maxsize=4096)
def _candidates(name: str) -> frozenset[str]:
    words = list(re.finditer(r"[^\W_]+", name))
    runs = {name[first.start() : last.end()] for at, first in enumerate(words) for last in words[at : at + _MOST_WORDS]}
    return frozenset(spelling for run in (name, *runs) for spelling in (run, run.lower()) if run)


def _is_person(login: str) -> bool:
    """Not one of the system's, whose names are ordinary words such as `games` and `backup`."""
    with suppress(KeyError, OSError, ValueError):
        uid = pwd.getpwnam(login).pw_uid
        return uid == 0 or uid >= FIRST_PERSONAL_UID
    return False


class Logins:
    """The users that were seen, and those in the user database, by which all nodes agree. None is ever forgotten."""

    def __init__(self) -> None:
        self._known: set[str] = set()
        self._is_person = lru_cache(maxsize=65536)(_is_person)

    @property
    def count(self) -> int:
        return len(self._known)

    def add(self, users: Iterable[str]) -> None:
        self._known.update(user.lower() for user in users)

    def are_in(self, name: str) -> bool:
        return not self._known.isdisjoint(_candidates(name)) or self._database_has_one_in(name)

    def _database_has_one_in(self, name: str) -> bool:
        return any(map(self._is_person, _candidates(name)))


class BackgroundLogins(Logins):
    """For the daemon, which a hung directory service must not stop."""

    def __init__(self) -> None:
        super().__init__()
        self._asked: set[str] = set()
        self._ask_again_at = 0.0
        self._call: BackgroundCall[None] | None = None

    def look_up(self, names: set[str]) -> None:
        """To be called before `are_in`. A directory that is down denies everyone, so it is asked again now and then."""
        if self._call and not self._call.done:
            return
        new = wanted = names - self._asked
        if time.monotonic() >= self._ask_again_at:
            self._asked, self._ask_again_at, wanted = set(), time.monotonic() + _ASK_AGAIN_SECONDS, names
        if wanted:
            self._asked |= wanted
            self._call = BackgroundCall(lambda: self._ask(wanted), _PATIENCE_SECONDS if new else 0)
            self._call.result()

    def _ask(self, names: set[str]) -> None:
        for login in sorted({login for name in names for login in _candidates(name)} - self._known, key=len):
            if _is_person(login):
                self._known.add(login)

    def _database_has_one_in(self, name: str) -> bool:
        return False  # what `look_up` has found is known

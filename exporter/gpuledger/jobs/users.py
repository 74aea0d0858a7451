"""User names. A directory service can be slow or down, so look-ups are cached and never awaited long."""

import pwd
import time

from gpuledger.common.text import label
from gpuledger.jobs.background import BackgroundCall

_CACHE_SECONDS = 600
_MAX_STUCK = 8


def _look_up(uid: int) -> str | None:
    try:
        return label(pwd.getpwuid(uid).pw_name)
    except (KeyError, OverflowError, OSError):
        return None


class UserNames:
    def __init__(self) -> None:
        self._lookups: dict[int, tuple[float, BackgroundCall[str | None]]] = {}

    def name(self, uid: int) -> str:
        """The number, for a uid with no name or whose name does not come in time."""
        now = time.monotonic()
        self._lookups = {
            known: (asked, task)
            for known, (asked, task) in self._lookups.items()
            if now - asked < _CACHE_SECONDS or not task.done
        }
        if uid not in self._lookups:
            stuck = sum(not task.done for _, task in self._lookups.values())
            if stuck >= _MAX_STUCK:
                return str(uid)
            self._lookups[uid] = now, BackgroundCall(lambda: _look_up(uid), patience=0.2 if stuck else 1.0)
        return self._lookups[uid][1].result() or str(uid)

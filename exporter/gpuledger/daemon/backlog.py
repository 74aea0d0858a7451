"""Readings that wait to be booked.

Most of what a second costs is waking up with cold caches. So while no job or process comes or goes, a few readings
are booked and committed together, or as soon as an output asks for them.
"""

import signal
import threading
from collections.abc import Callable

from gpuledger.daemon.bookkeeper import Bookkeeper
from gpuledger.daemon.lookout import Look
from gpuledger.outputs.snapshot import Snapshot

HURRY = signal.SIGUSR1
"""Sent to the thread that made the backlog, which answers by calling `clear`."""
_MOST_LOOKS, _MOST_SECONDS = 5, 5
_PATIENCE_SECONDS = 0.25


class Backlog:
    def __init__(self, keeper: Bookkeeper, interval: float, publish: Callable[[Snapshot], None]) -> None:
        self._keeper = keeper
        self._publish = publish
        self._most = min(_MOST_LOOKS, _MOST_SECONDS // interval)
        self._looks: list[Look] = []
        self._is_clear = threading.Event()
        self._is_clear.set()
        self._thread = threading.get_ident()
        signal.pthread_sigmask(signal.SIG_BLOCK, [HURRY])

    def add(self, look: Look) -> None:
        self._looks.append(look)
        if look.is_news or len(self._looks) >= self._most:
            self.clear()
        else:
            self._is_clear.clear()

    def clear(self) -> None:
        if self._looks:
            *earlier, last = self._looks
            self._looks = []
            for look in earlier:
                self._keeper.book(look.now, look.survey, look.census)
            snapshot = self._keeper.enter(last.now, last.survey, last.census, last.collectors)
            self._publish(snapshot._replace(released=True) if last.released else snapshot)
        self._is_clear.set()

    def hurry(self) -> None:
        """For the outputs' threads. It gives up if the books are waiting for a worker or the disk."""
        if not self._is_clear.is_set():
            signal.pthread_kill(self._thread, HURRY)
            self._is_clear.wait(_PATIENCE_SECONDS)

"""Work that is done again and again on a thread of its own, since it may wait long for Slurm or the database."""

import logging
import threading
from collections.abc import Callable, Iterable

from gpuledger.common.errors import Problem

log = logging.getLogger(__name__)


class Periodic:
    def __init__(self, name: str, steps: Callable[[], Iterable[float | None]], interval: float) -> None:
        """Each of the steps may give the seconds to rest after it."""
        self.name, self._steps, self._interval, self._stop = name, steps, interval, threading.Event()
        self.error = ""

    def start(self) -> None:
        threading.Thread(target=self._run, name=self.name, daemon=True).start()

    def stop(self) -> None:
        self._stop.set()

    def _run(self) -> None:
        while not self._stop.is_set():
            try:
                for rest in self._steps():
                    if self._stop.wait(rest or 0):
                        return
                self._note(None)
            except Exception as error:  # the next round may do better
                self._note(error)
            self._stop.wait(self._interval)

    def _note(self, error: Exception | None) -> None:
        if (cause := described(error)) != self.error and not self._stop.is_set():
            log.warning(
                "%s: %s", self.name, cause or "works again", exc_info=None if isinstance(error, Problem) else error
            )
        self.error = cause


def described(error: Exception | None) -> str:
    return "" if error is None else str(error) if isinstance(error, Problem) else f"a fault in the hub: {error!r}"

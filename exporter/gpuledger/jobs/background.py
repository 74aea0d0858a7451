"""A call that may block for ever, made on a thread that the caller need not wait for."""

import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

Result = TypeVar("Result")


class BackgroundCall(Generic[Result]):
    def __init__(self, call: Callable[[], Result], patience: float) -> None:
        """The caller waits for it during its first `patience` seconds, and never after."""
        self._result: Result | None = None
        self._done = threading.Event()
        self._deadline = time.monotonic() + patience
        threading.Thread(target=self._run, args=(call,), daemon=True).start()

    def _run(self, call: Callable[[], Result]) -> None:
        try:
            self._result = call()
        finally:
            self._done.set()

    @property
    def done(self) -> bool:
        return self._done.is_set()

    @property
    def overdue(self) -> bool:
        return not self.done and time.monotonic() > self._deadline

    def result(self) -> Result | None:
        self._done.wait(max(0.0, self._deadline - time.monotonic()))
        return self._result

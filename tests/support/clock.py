"""A wall clock that a test can step for the processes it starts, and for those alone."""

import os
from pathlib import Path


class SteppedClock:
    def __init__(self, directory):
        self._file = directory / "clock"
        self._file.touch()
        self.set(0)
        self.environment = {"CLOCK_FILE": str(self._file), "PYTHONPATH": str(Path(__file__).with_name("stepped_clock"))}

    def set(self, offset):
        """In whole seconds, from a day behind."""
        os.truncate(self._file, 86400 + offset)

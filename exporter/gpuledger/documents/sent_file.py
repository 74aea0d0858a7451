"""The record of who has had which week of which source."""

import fcntl
import json
import logging
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from gpuledger.common.errors import Problem
from gpuledger.documents.digest import Message
from gpuledger.inputs.times import Period

log = logging.getLogger(__name__)


class SentLog:
    """A line for each message sent: the period, who got it, and the source. One with no source counts for all."""

    def __init__(self, file: TextIO, source: str | None = None) -> None:
        self._file, self._source = file, [] if source is None else [source]
        self._sent: dict[str, list[Period]] = defaultdict(list)
        file.seek(0)
        line = "\n"
        for number, line in enumerate(file, 1):
            match _parsed(line):
                case [int() | float() as since, int() | float() as until, str(reader), *named]:
                    if not named or source in (None, named[0]):
                        self._sent[reader].append(Period(since, until))
                case _ if line.strip():
                    log.warning("line %d of the record of sent mail is damaged, and is skipped", number)
        self._line_break = "" if line.endswith("\n") else "\n"

    def has(self, period: Period, letter: Message) -> bool:
        return any(period.share_of(*sent) > 0.5 for reader in letter.settled_by for sent in self._sent[reader])

    def add(self, period: Period, letter: Message) -> None:
        self._file.write(f"{self._line_break}{json.dumps([*period, letter.reader, *self._source])}\n")
        self._file.flush()
        self._line_break = ""
        self._sent[letter.reader].append(period)


def _parsed(line: str) -> object:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def _synced(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_DSYNC, 0o666)


@contextmanager
def sent_log(path: Path, source: str | None = None) -> Iterator[SentLog]:
    """Locked, so that two runs at once cannot both send."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(path, "a+", encoding="utf-8", errors="replace", opener=_synced) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield SentLog(file, source)
    except OSError as error:
        raise Problem(f"cannot keep the record of sent mail in {path}: {error.strerror or error}") from error

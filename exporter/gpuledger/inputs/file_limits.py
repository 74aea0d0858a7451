"""How large a file of jobs may be. One past a limit is refused before it is parsed."""

import os
import re
import zlib
from contextlib import suppress

from gpuledger.common.errors import Problem
from gpuledger.inputs.delimited import MAX_LINE_LENGTH, MAX_LINES, opener

MAX_JOBS = 1_500_000
"""docs/job-files.md says how much memory they take."""
_SHORTER = "give a shorter period, or fewer partitions"
_SACCT_HEADING = re.compile(rb"(?i)alloc[ _]?[tg]res")
_WITH_GPUS = re.compile(rb"gres/(?:gpu|shard|mps)[=:]")
_STEP = re.compile(rb"\d\.(?:batch|extern|interactive|\d+\b)")
_FILLED_LINE = re.compile(rb"\d[^\n]*")


def too_many_jobs(path: str) -> Problem:
    return Problem(f"{path} is past the limit of {MAX_JOBS:,} jobs: {_SHORTER}")


def check(path: str) -> None:
    """A pipe can be read only once, so it is refused only when the reader gets to the limit."""
    if path == "-" or not os.path.isfile(path):
        return
    lines, jobs, is_sacct = 0, 0, False
    with suppress(OSError, EOFError, zlib.error), opener(path)(path, "rb") as file:
        while block := file.read(MAX_LINE_LENGTH) + file.readline(MAX_LINE_LENGTH):
            is_sacct = is_sacct or (not lines and bool(_SACCT_HEADING.search(block)))
            lines += block.count(b"\n")
            jobs += _gpu_jobs(block) if is_sacct else len(_FILLED_LINE.findall(block))
            if lines > MAX_LINES:
                raise Problem(f"{path} is past the limit of {MAX_LINES:,} lines: use sacct -X, or {_SHORTER}")
            if jobs > MAX_JOBS:
                raise too_many_jobs(path)


def _gpu_jobs(block: bytes) -> int:
    """A line that may be a step's is not counted."""
    lines = list(filter(_WITH_GPUS.search, block.split(b"\n")))
    return len(lines) - (sum(1 for _ in filter(_STEP.search, lines)) if b"." in block else 0)

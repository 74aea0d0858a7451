"""Gets samples into Prometheus's storage, as blocks: unless it is set up for that, it takes no old sample by HTTP."""

import fcntl
import math
import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path

from gpuledger.backfill.trends import ADDED, LABEL
from gpuledger.common.errors import Problem
from gpuledger.common.promql import select
from gpuledger.history.client import Client
from gpuledger.inputs import durations

HEAD_SECONDS = 3 * 3600
"""The most that Prometheus keeps in memory, unless it is behind."""
_BLOCK_SECONDS = 2 * 3600
_PATIENCE_SECONDS = 180
"""It looks for new blocks once a minute."""
_OURS = '__name__=~"[a-z]+:gpuledger_.+"'
Lines = Iterable[tuple[int, str]]


def head_start(client: Client, now: float) -> float:
    """A block must end before this. Prometheus drops from its memory all that is older than the end of any block."""
    reply = client.get("/api/v1/status/tsdb")
    if reply.status_code >= 500:
        raise Problem(f"{client.name} does not say what it holds in memory (HTTP {reply.status_code})")
    with suppress(ValueError, LookupError, TypeError):
        return float(reply.json()["data"]["headStats"]["minTime"]) / 1000
    return now - HEAD_SECONDS  # another store with its API


def retention_start(client: Client, now: float) -> float:
    """A block from before this would be deleted as soon as it was loaded."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        limits = client.get("/api/v1/status/runtimeinfo").json()["data"]["storageRetention"]  # "1y35d or 2TiB"
        if parts := re.findall(r"\d+(?:ms|[ywdhms])", limits.partition(" or ")[0]):
            return now - sum(map(durations.seconds, parts))
    return -math.inf


def last_run(client: Client, now: float) -> int:
    runs = client.label_values(LABEL, select("", _OURS, ADDED), 1, now)
    return max((int(run) for run in runs if run.isdecimal()), default=0)


def write_text(path: Path, lines: Lines) -> None:
    try:
        with path.open("w", encoding="utf-8") as file:
            file.writelines(line for _, line in lines)
            file.write("# EOF\n")
    except OSError as error:
        raise Problem(f"cannot write {path}: {error.strerror}") from error


@contextmanager
def claimed(data: Path, promtool: str) -> Iterator[None]:
    """Checks what `add_blocks` needs, and keeps a second run out, which would find the same gaps."""
    if not shutil.which(promtool):
        raise Problem(f"cannot find {promtool}: install it, or name it with --promtool, or use --output")
    try:
        if "wal" not in os.listdir(data):
            raise Problem(f"{data} has no folder `wal`, so it is not the --storage.tsdb.path of a Prometheus")
        descriptor = os.open(data, os.O_RDONLY)
    except OSError as error:
        raise Problem(f"cannot read {data}: {error.strerror}") from error
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise Problem(f"another backfill is writing to {data}") from error
        yield
    finally:
        os.close(descriptor)


def add_blocks(data: Path, lines: Lines, promtool: str) -> None:
    """They are made aside and then moved, so that Prometheus sees none until all are whole."""
    try:
        with tempfile.TemporaryDirectory(prefix="gpuledger-backfill-", dir=data) as aside:
            text, blocks = Path(aside, "samples.txt"), Path(aside, "blocks")
            blocks.mkdir()
            # promtool reads its whole input again for each block.
            for _, own in groupby(lines, key=lambda line: line[0] // _BLOCK_SECONDS):
                write_text(text, own)
                command = [
                    promtool,
                    "tsdb",
                    "create-blocks-from",
                    "openmetrics",
                    str(text.absolute()),
                    str(blocks.absolute()),
                ]
                done = subprocess.run(command, capture_output=True, text=True, errors="replace")
                if done.returncode:
                    raise Problem(f"{promtool} failed, and nothing was added: {done.stderr.strip()[-300:]}")
            made = sorted(meta.parent for meta in blocks.glob("*/meta.json"))
            _hand_over([path for block in made for path in (block, *block.rglob("*"))], data)
            for block in made:
                block.rename(data / block.name)
    except OSError as error:
        raise Problem(f"cannot write in {data}: {error.strerror}") from error


def _hand_over(paths: list[Path], data: Path) -> None:
    """Prometheus has to be able to read and delete them."""
    owner = (data / "wal").stat()
    if owner.st_uid != os.geteuid():
        try:
            for path in paths:
                os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)
        except PermissionError as error:
            raise Problem(f"run this as root or as the owner of {data}/wal, who must own the new blocks") from error


def wait_for(client: Client, run: int, now: float) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with suppress(Problem):  # it may be restarting
            if last_run(client, now) >= run:
                return
        time.sleep(1)
    raise Problem(
        f"the blocks are written, but {client.name} does not show them: see that --into is its directory, "
        "that they are within its retention, and what its log says"
    )

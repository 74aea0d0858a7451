"""Finds the ledgers at a path."""

import os
from collections.abc import Iterator

from gpuledger.common.errors import Problem
from gpuledger.ledger.database import FILE_NAME, has_our_header

MAX_FOLDERS = 200_000


def files_at(path: str) -> list[str]:
    """A ledger, a state directory, or a folder that holds either at any depth."""
    if os.path.isfile(path):
        return [path]
    try:
        found = sorted(_below(path))
    except OSError as error:
        hint = "use sudo, --prometheus, or the drop-in readable-ledger.conf"
        hint = hint if isinstance(error, PermissionError) else "give --state-dir or --prometheus"
        raise Problem(f"cannot read {error.filename or path}: {error.strerror}; {hint}") from error
    if not found:
        raise Problem(f"there is no {FILE_NAME} in or below {path}")
    return found


def _below(top: str) -> Iterator[str]:
    """Links are followed, and each folder is entered once. One that cannot be read may hide a node, so it fails."""
    waiting, entered = [top], set[tuple[int, int]]()
    while waiting:
        status = os.stat(folder := waiting.pop())
        if (status.st_dev, status.st_ino) in entered:
            continue
        entered.add((status.st_dev, status.st_ino))
        if len(entered) > MAX_FOLDERS:
            raise Problem(f"{top} has over {MAX_FOLDERS:,} folders: give a --state-dir nearer to the ledgers")
        # A state directory's other files are copies of its ledger.
        if os.path.isfile(ledger := os.path.join(folder, FILE_NAME)):
            yield ledger
            continue
        for name in os.listdir(folder):
            if name.startswith(".") or name == "lost+found":  # such as a file server's .snapshot
                continue
            if os.path.isdir(path := os.path.join(folder, name)):
                waiting.append(path)
            elif name.endswith(".db") and os.path.isfile(path) and (folder == top or has_our_header(path)):
                yield path

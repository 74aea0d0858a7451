"""Reading files that may vanish at any moment, as those of processes and cgroups do."""

import os


def read(path: str, limit: int = 4096) -> str:
    """Up to `limit` bytes of the file, in one call. Raises OSError."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.fsdecode(os.read(descriptor, limit))
    finally:
        os.close(descriptor)


def read_or_empty(path: str, limit: int = 4096) -> str:
    try:
        return read(path, limit)
    except OSError:
        return ""


def subdirectories(path: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(path) as entries:
            return [entry for entry in entries if entry.is_dir(follow_symlinks=False)]
    except OSError:
        return []


def owner(path: str) -> int | None:
    try:
        return os.stat(path).st_uid
    except OSError:
        return None

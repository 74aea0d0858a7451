"""Disk space that is held back, so that a daemon that is stopped on a full disk can still save what it has."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

_BYTES = 4 << 20
"""Enough for the accounts that may wait in memory."""
_LEAST_FREE = 8 * _BYTES


@contextmanager
def held_back(state_dir: str) -> Iterator[None]:
    """In a file with no name, and only where there is plenty."""
    with ExitStack() as stack:
        with suppress(OSError):
            disk = os.statvfs(state_dir)
            if disk.f_bavail * disk.f_frsize >= _LEAST_FREE:
                descriptor = os.open(state_dir, os.O_TMPFILE | os.O_WRONLY, 0o600)
                stack.callback(os.close, descriptor)
                os.posix_fallocate(descriptor, 0, _BYTES)
        yield

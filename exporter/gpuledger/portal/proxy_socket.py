"""The Unix socket for a reverse proxy. Whoever can connect to it can be any user."""

import os
import socket
import stat

from gpuledger.common.errors import Problem


def listen(path: str) -> socket.socket:
    """It is open to a group only where the folder hands its own down, since the hub's group may have other users."""
    listener = socket.socket(socket.AF_UNIX)
    try:
        _remove_old(path)
        listener.bind(path)
        os.chmod(path, 0o660 if os.stat(os.path.dirname(path) or ".").st_mode & stat.S_ISGID else 0o600)
        listener.listen(1024)  # only now can anyone connect
    except OSError as error:
        raise Problem(f"cannot listen on {path}: {error.strerror or error}") from error
    return listener


def _remove_old(path: str) -> None:
    if os.path.exists(path) and stat.S_ISSOCK(os.lstat(path).st_mode):
        with socket.socket(socket.AF_UNIX) as probe:
            if not probe.connect_ex(path):
                raise Problem(f"cannot listen on {path}: another program does")
        os.unlink(path)

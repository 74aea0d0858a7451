"""The state directory: who may use it, and the switch behind `release` and `resume`."""

import fcntl
import os
import time
from contextlib import suppress

from gpuledger.common.errors import Problem

SYSTEM_DEFAULT = "/var/lib/gpuledger"
_RELEASED, _DRIVER_LOCK = "released", "driver.lock"


def default(system: str = SYSTEM_DEFAULT) -> str:
    """The service's directory, or one of the user's own where there is no service."""
    if os.geteuid() == 0 or os.path.lexists(system):
        return system
    own = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.path.join(own, os.path.basename(system))


def _lock(descriptor: int, kind: int, patience: float) -> bool:
    deadline = time.monotonic() + patience
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
            return True
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.05)


def claim(path: str) -> int:
    """Returns a descriptor that keeps other daemons out. The directory is the lock, so a full disk can be locked."""
    try:
        os.makedirs(path, mode=0o755, exist_ok=True)
        descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        cause = "it is not a directory" if isinstance(error, FileExistsError) else error.strerror
        raise Problem(f"cannot use the state directory {path}: {cause}") from error
    if not os.access(path, os.W_OK | os.X_OK):
        raise Problem(f"the state directory {path} is not writable by uid {os.geteuid()}")
    if not _lock(descriptor, fcntl.LOCK_EX, patience=1.5):  # a killed daemon's children take a moment to go
        raise Problem(f"the state directory {path} is in use by another gpuledger")
    return descriptor


def is_released(path: str) -> bool:
    return os.access(f"{path}/{_RELEASED}", os.F_OK)


def set_released(path: str, released: bool) -> None:
    try:
        # Only a daemon makes the lock, so a mistyped directory cannot pass for a released one.
        os.stat(f"{path}/{_DRIVER_LOCK}")
        if released:
            os.close(os.open(f"{path}/{_RELEASED}", os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o644))
        elif is_released(path):
            os.unlink(f"{path}/{_RELEASED}")
    except FileNotFoundError as error:
        raise Problem(f"no daemon has used {path}: give the --state-dir of `gpuledger serve`") from error
    except OSError as error:
        raise Problem(f"cannot write in {path}: {error.strerror}") from error


def take_driver(path: str) -> int | None:
    """A descriptor to keep open for as long as a process may have the driver open; None while released."""
    try:
        descriptor = os.open(f"{path}/{_DRIVER_LOCK}", os.O_CREAT, 0o600)
    except OSError:  # a full disk must not stop the metrics
        descriptor = os.open(os.devnull, os.O_RDONLY)
    if _lock(descriptor, fcntl.LOCK_SH, patience=0) and not is_released(path):
        return descriptor
    os.close(descriptor)
    return None


def driver_is_free(path: str, patience: float) -> bool:
    with open(f"{path}/{_DRIVER_LOCK}", "rb") as lock:
        return _lock(lock.fileno(), fcntl.LOCK_EX, patience)

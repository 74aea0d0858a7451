"""A brief child joins a job's cgroup and calls access(2), which never reaches the driver."""

import errno
import os
import select
import signal
import threading

from gpuledger.common import linux
from gpuledger.devices.records import DeviceKey
from gpuledger.jobs.grants.device_files import DeviceFiles, all_files, reachable

_TIMEOUT_SECONDS = 2.0
_REFUSED = b"refused"


def granted(directory: str, table: DeviceFiles) -> frozenset[DeviceKey] | None:
    """None where the cgroup gives no answer. Raises PermissionError."""
    files = all_files(table)
    # A file that is missing or closed to us already would look denied to every job.
    if not (files and linux.cgroup_version(directory) and all(os.access(f.path, os.R_OK) for f in files)):
        return None
    reading_end, writing_end = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            os.write(os.open(f"{directory}/cgroup.procs", os.O_WRONLY), b"0")
            os.write(writing_end, bytes(os.access(file.path, os.R_OK) for file in files))
        except OSError as error:
            if error.errno in (errno.EPERM, errno.EACCES, errno.EROFS):
                os.write(writing_end, _REFUSED)
        finally:
            os._exit(0)
    os.close(writing_end)
    answer = os.read(reading_end, 4096) if select.select([reading_end], [], [], _TIMEOUT_SECONDS)[0] else b""
    os.close(reading_end)
    # A probe that lingered would keep the job's cgroup alive.
    os.kill(child, signal.SIGKILL)
    threading.Thread(target=os.waitpid, args=(child, 0), daemon=True).start()
    if answer == _REFUSED:
        raise PermissionError(directory)
    if len(answer) != len(files):
        return None
    return reachable(table, {file for file, allowed in zip(files, answer, strict=True) if allowed})

"""The files that the back end reads, for a fault report. A test can write them out again as a sysfs tree."""

import re
from collections.abc import Callable
from contextlib import suppress

from gpuledger.devices.amd.backend import AmdBackend
from gpuledger.devices.amd.sysfs import PCI, Sysfs
from gpuledger.devices.backend import DeviceError
from gpuledger.devices.range_check import RangeCheck

_DECIMAL_ID = re.compile(r"^(unique_id|hive_id) ([0-9]+)$", re.M)


class _Recorder(Sysfs):
    def __init__(self, root: str) -> None:
        super().__init__(root)
        self.files: dict[str, bytes] = {}

    def read(self, path: str) -> bytes:
        self.files[path] = super().read(path)
        return self.files[path]


def record(root: str) -> dict[str, bytes]:
    """By path. Nothing is read that the daemon would not read."""
    sysfs = _Recorder(root)
    backend = AmdBackend(RangeCheck(), False, sysfs)
    with suppress(DeviceError):
        for index in range(backend.start()):
            with suppress(DeviceError):
                backend.read(index)
    # The search for cards has passed all other devices too.
    others = {
        path for path, data in sysfs.files.items() if re.fullmatch(f"{PCI}/.*/uevent", path) and b"=1002:" not in data
    }
    return {path: data for path, data in sysfs.files.items() if path not in others}


def as_text(files: dict[str, bytes], stand_in: Callable[[int], int]) -> dict[str, str]:
    """With a `stand_in` for each serial number, and the tables in hex."""

    def text(path: str, data: bytes) -> str:
        if path.endswith("/gpu_metrics"):
            return data.hex()
        plain = data.decode(errors="replace")
        if path.endswith("/unique_id"):
            return re.sub(r"[0-9a-f]+", lambda found: f"{stand_in(int(found[0], 16)):016x}", plain)
        return _DECIMAL_ID.sub(lambda found: f"{found[1]} {stand_in(int(found[2]))}", plain)

    return {path: text(path, data) for path, data in sorted(files.items())}

"""Whether a process with no privilege, as the daemon's, can use all of the driver."""

import os
import re
from collections.abc import Iterator
from glob import escape, glob

from gpuledger.devices.blind_spots import DEVICE_BLIND_SPOTS, HIDDEN_INSTANCES, HIDDEN_RENDER_NODES
from gpuledger.devices.records import DeviceSample
from gpuledger.jobs import files

_STATUS = dict.fromkeys(DEVICE_BLIND_SPOTS, "warning") | dict.fromkeys(
    (HIDDEN_INSTANCES, HIDDEN_RENDER_NODES), "problem"
)
_FIRST_WITH_UNAVAILABLE_EVENT = 565


def check(procfs: str, sample: DeviceSample) -> Iterator[tuple[str, str, str]]:
    """Each finding's status, text and fix."""
    if sample.error and (missing := _missing_device_files(procfs)):
        fix = "Run `nvidia-smi -L` as root, as the shipped unit does, and restart the service."
        yield "problem", f"the daemon cannot make the missing {', '.join(missing)}", fix
    for spot, status in _STATUS.items():
        if cards := [str(reading.card.gpu) for reading in sample.readings if spot in reading.blind_spots]:
            finding, _, fix = DEVICE_BLIND_SPOTS[spot].partition("; ")
            yield status, f"GPU {', '.join(cards)}: the daemon {finding}", f"{fix[0].upper()}{fix[1:]}."
    for driver in sorted({reading.card.driver for reading in sample.readings}):
        # NVIDIA's versions begin with three digits.
        if (major := re.match(r"([0-9]{3})\.", driver)) and int(major[1]) < _FIRST_WITH_UNAVAILABLE_EVENT:
            finding = f"driver {driver} does not announce Xid 119, nor 79 on a card that is not in use"
            yield "warning", finding, "Watch the kernel's log for them, or upgrade to driver 565 or later."


def _missing_device_files(procfs: str) -> list[str]:
    """Of the cards that the kernel module has found."""
    about = "".join(map(files.read_or_empty, sorted(glob(f"{escape(procfs)}/driver/nvidia/gpus/*/information"))))
    minors = re.findall(r"^Device Minor:\s*(\d+)", about, re.M)
    paths = [f"/dev/nvidia{name}" for name in ("ctl", *minors)] if minors else []
    return [path for path in paths if not os.path.exists(path)]

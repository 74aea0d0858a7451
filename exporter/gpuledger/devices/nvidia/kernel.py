"""What the kernel module shows under /proc and /sys. Unlike the library's view, it is current and open to all."""

import os
import re
from contextlib import suppress
from glob import escape, glob


def cards(procfs: str) -> set[str]:
    """Their PCI addresses."""
    try:
        return set(os.listdir(f"{procfs}/driver/nvidia/gpus"))
    except OSError:
        return set()


def has_accelerator(sysfs: str) -> bool:
    """Whether the bus has one of NVIDIA's data-centre GPUs that no other driver has taken."""
    for path in glob(f"{escape(sysfs)}/bus/pci/devices/*/uevent"):
        with suppress(OSError), open(path, errors="replace") as file:
            about = file.read()
            if "PCI_ID=10DE:" in about and "PCI_CLASS=302" in about and not re.search("DRIVER=(?!nvidia)", about):
                return True
    return False


def instances(procfs: str, minor: int | None) -> set[str] | None:
    """The ids of a card's MIG instances that can run a program. None where the kernel's list is hidden."""
    directory = f"{procfs}/driver/nvidia/capabilities/gpu{minor}/mig"
    if not os.path.isdir(directory):
        return None
    return {path.split("/")[-2].removeprefix("gi") for path in glob(f"{escape(directory)}/gi*/ci*")}

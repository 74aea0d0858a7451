"""What the kernel module shows under /proc. Unlike the library's view, it is current and needs no permission."""

import os
from glob import escape, glob


def cards(procfs: str) -> set[str]:
    """Their PCI addresses."""
    try:
        return set(os.listdir(f"{procfs}/driver/nvidia/gpus"))
    except OSError:
        return set()


def instances(procfs: str, minor: int | None) -> set[str] | None:
    """The ids of a card's MIG instances that can run a program. None where the kernel's list is hidden."""
    directory = f"{procfs}/driver/nvidia/capabilities/gpu{minor}/mig"
    if not os.path.isdir(directory):
        return None
    return {path.split("/")[-2].removeprefix("gi") for path in glob(f"{escape(directory)}/gi*/ci*")}

"""The GPUs and partitions that the kernel's compute driver (KFD) lists, and the cards that they belong to."""

import re
from typing import NamedTuple

from gpuledger.devices.amd.models import DISPLAY_TARGETS, INSTINCT
from gpuledger.devices.amd.sysfs import KFD, PCI, Sysfs

NODES = f"{KFD}/topology/nodes"
_PROPERTY = re.compile(r"^(\w+) ([0-9]{1,20})\n", re.M)
_LANES_PER_SIMD = 16
_RENDER_MINORS = range(128, 1 << 20)


class Node(NamedTuple):
    """A whole GPU, or one partition."""

    number: int
    gpu_id: int
    """Its name in the list of processes."""
    partition: int
    minor: int
    device_id: int
    target: int
    unique_id: int
    dies: int
    cores: int
    megahertz: int
    memory_bytes: int | None
    platform_device: str


class Topology(NamedTuple):
    cards: dict[str, tuple[Node, ...]]
    """By PCI address, in the order of the bus."""
    is_complete: bool = True
    """False if a node could not be read, as when the device cgroup denies its render node."""


def version(sysfs: Sysfs) -> object:
    """It changes when a card comes, goes or is partitioned anew."""
    return sysfs.text(f"{KFD}/topology/generation_id") or sysfs.list(NODES)


def read(sysfs: Sysfs) -> Topology:
    cards: dict[str, list[Node]] = {}
    is_complete, platform_devices = True, _platform_devices(sysfs)
    for number in sorted(int(name) for name in sysfs.list(NODES) or () if name.isdecimal()):
        try:
            if gpu_id := int(sysfs.read(f"{NODES}/{number}/gpu_id")):
                address, node = _node(sysfs, number, gpu_id, platform_devices)
                if node.target not in DISPLAY_TARGETS:
                    cards.setdefault(address, []).append(node)
        except (OSError, ValueError, KeyError):
            is_complete = False
    return Topology({address: tuple(cards[address]) for address in sorted(cards)}, is_complete)


def instinct_cards(sysfs: Sysfs) -> dict[str, int]:
    """Their device IDs by PCI address, with or without a driver. One that is left to a virtual machine is not ours."""
    found = {}
    for address in sorted(sysfs.list(PCI) or ()):
        about = sysfs.text(f"{PCI}/{address}/uevent")
        device = re.search(r"^PCI_ID=1002:([0-9A-F]{4})$", about, re.M)
        if device and int(device[1], 16) in INSTINCT and not re.search(r"^DRIVER=(?!amdgpu$)", about, re.M):
            found[address] = int(device[1], 16)
    return found


def _properties(sysfs: Sysfs, path: str) -> dict[str, int]:
    return {name: int(value) for name, value in _PROPERTY.findall(sysfs.text(f"{path}/properties") + "\n")}


def _node(sysfs: Sysfs, number: int, gpu_id: int, platform_devices: dict[str, str]) -> tuple[str, Node]:
    about = _properties(sysfs, f"{NODES}/{number}")
    location, minor = about["location_id"], about["drm_render_minor"]
    if minor not in _RENDER_MINORS or "max_engine_clk_fcompute" not in about:
        raise ValueError("its properties are cut short")
    # The lowest bits are the PCI function or, on a partitioned card, the partition.
    slot, lowest = f"{about['domain']:04x}:{location >> 8:02x}:{location >> 3 & 31:02x}", location & 7
    is_function = lowest and "DRIVER=amdgpu" in sysfs.text(f"{PCI}/{slot}.{lowest}/uevent")
    return f"{slot}.{lowest if is_function else 0}", Node(
        number,
        gpu_id,
        0 if is_function else lowest,
        minor,
        about["device_id"],
        about.get("gfx_target_version", 0),
        about.get("unique_id", 0),
        about.get("num_xcc") or 1,
        about["simd_count"] * _LANES_PER_SIMD,
        about["max_engine_clk_fcompute"],
        _properties(sysfs, f"{NODES}/{number}/mem_banks/0").get("size_in_bytes"),
        platform_devices.get(f"renderD{minor}", ""),
    )


def _platform_devices(sysfs: Sysfs) -> dict[str, str]:
    """By the name of the render node. Each partition but a card's first has one."""
    names = (name for name in sysfs.list("devices/platform") or () if name.startswith("amdgpu_xcp"))
    return {node: name for name in names for node in sysfs.list(f"devices/platform/{name}/drm") or ()}

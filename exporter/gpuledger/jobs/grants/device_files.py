"""The files under /dev that a process must be able to open to use a device."""

import re
from collections.abc import Sequence, Set
from typing import NamedTuple

from gpuledger.devices.records import NVIDIA, Card, DeviceKey
from gpuledger.devices.render_nodes import render_nodes
from gpuledger.jobs import files

NVIDIA_MAJOR, DRM_MAJOR = 195, 226


class DeviceFile(NamedTuple):
    path: str
    major: int
    minor: int


DeviceFiles = dict[DeviceKey, list[tuple[DeviceFile, ...]]]
"""For each device, the sets of files of which any one gives access."""


def device_files(cards: Sequence[Card], procfs: str) -> DeviceFiles:
    """A device whose files cannot be told is left out."""
    table = _nvidias([card for card in cards if card.vendor == NVIDIA], procfs)
    for node in render_nodes(cards):  # /dev/kfd is shared by all, and tells nothing
        table[node.device] = [(DeviceFile(f"/dev/dri/renderD{node.minor}", DRM_MAJOR, node.minor),)]
    return table


def _nvidias(cards: Sequence[Card], procfs: str) -> DeviceFiles:
    caps: dict[str, DeviceFile] = {}
    if any(card.slices for card in cards):
        major = re.search(r"^ *(\d+) nvidia-caps$", files.read_or_empty(f"{procfs}/devices"), re.M)
        try:
            with open(f"{procfs}/driver/nvidia-caps/mig-minors", encoding="ascii", errors="replace") as table:
                listed = re.findall(r"^(\S+)/access (\d+)$", table.read(), re.M) if major else []
        except OSError:
            listed = []
        for name, minor in listed:
            caps[name] = DeviceFile(f"/dev/nvidia-caps/nvidia-cap{minor}", int(major[1] if major else 0), int(minor))

    result: DeviceFiles = {}
    for card in cards:
        if card.minor is None:
            continue
        parent = DeviceFile(f"/dev/nvidia{card.minor}", NVIDIA_MAJOR, card.minor)
        if not card.slices:
            result[card.uuid, ""] = [(parent,)]
        for instance in card.instances:
            name = f"gpu{card.minor}/gi{instance.id}"
            names = [f"{name}/ci{compute_id}" for compute_id in instance.compute_ids]
            if ways := [(parent, caps[name], caps[own]) for own in names if name in caps and own in caps]:
                result[card.uuid, instance.id] = [*ways]
    return result


def all_files(table: DeviceFiles) -> list[DeviceFile]:
    return sorted({file for ways in table.values() for way in ways for file in way})


def by_driver(table: DeviceFiles) -> dict[int, frozenset[DeviceKey]]:
    """The devices, by the major number of their cards' files."""
    majors = {device: ways[0][0].major for device, ways in table.items()}
    return {major: frozenset(d for d in table if majors[d] == major) for major in set(majors.values())}


def without_drivers(devices: frozenset[DeviceKey], table: DeviceFiles, majors: Set[int]) -> frozenset[DeviceKey] | None:
    """A driver whose files are all open grants no card. That leaves the job's GPUs unknown, unless it has another's."""
    rest = devices.difference(*(by_driver(table)[major] for major in majors))
    return rest if rest or not majors else None


def reachable(table: DeviceFiles, allowed: set[DeviceFile]) -> frozenset[DeviceKey]:
    return frozenset(device for device, ways in table.items() if any(allowed.issuperset(way) for way in ways))

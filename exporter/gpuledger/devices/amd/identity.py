"""What a card is, and how it is partitioned."""

import os
import re

from gpuledger.common.text import label
from gpuledger.devices.amd.models import INSTINCT, Model
from gpuledger.devices.amd.sysfs import PCI, Sysfs
from gpuledger.devices.amd.topology import Node
from gpuledger.devices.backend import DeviceError
from gpuledger.devices.range_check import MAX_BYTES, RangeCheck
from gpuledger.devices.records import AMD, Card, Instance
from gpuledger.devices.wording import partition_id

_PARTITIONS = {"SPX": 1, "DPX": 2, "TPX": 3, "QPX": 4}
"""CPX has one for each compute die."""


def model_of(node: Node) -> Model:
    return INSTINCT.get(node.device_id, Model(""))


def describe(sysfs: Sysfs, index: int, address: str, nodes: tuple[Node, ...], check: RangeCheck) -> Card:
    """None of these files wakes a card."""
    device, first = f"{PCI}/{address}", nodes[0]
    name = f"Instinct {model}" if (model := model_of(first).name) else f"GPU {first.device_id:#06x}"
    card = Card(
        _uuid(sysfs, address),
        index,
        next((node.minor for node in nodes if node.partition == 0), None),
        f"AMD {name}",
        label(sysfs.text("module/amdgpu/version") or os.uname().release),
        address,
        check.within("memory", sysfs.number(f"{device}/mem_info_vram_total") or None, MAX_BYTES),
        vendor=AMD,
    )
    mode = sysfs.text(f"{device}/current_compute_partition")
    if (count := _partitions(mode, nodes)) == 1:
        memory = card.memory_bytes or check.within("memory", first.memory_bytes, MAX_BYTES)
        return card._replace(memory_bytes=memory, kfd_node=first.number)
    profile = "_".join(filter(str.isalnum, (mode, sysfs.text(f"{device}/current_memory_partition")))).lower()
    has_own_ids = len({node.unique_id for node in nodes} - {0}) == len(nodes)
    instances = tuple(
        Instance(
            partition_id(node.partition),
            1,
            label(profile),
            check.within("memory", node.memory_bytes, MAX_BYTES),
            (f"GPU-{node.unique_id:016x}" if has_own_ids else f"{card.uuid}-{partition_id(node.partition)}",),
            minor=node.minor,
            kfd_node=node.number,
            platform_device=node.platform_device,
        )
        for node in nodes
    )
    return card._replace(slices=count, instances=instances)


def _partitions(mode: str, nodes: tuple[Node, ...]) -> int:
    """How many the card has, which can be more than are listed."""
    listed = max(node.partition for node in nodes) + 1
    if mode == "CPX" or (mode not in _PARTITIONS and listed > 1):
        count = model_of(nodes[0]).dies // nodes[0].dies
    else:
        count = _PARTITIONS.get(mode, 1)
    if listed > count or len({node.partition for node in nodes}) < len(nodes):
        raise DeviceError(f"the amdgpu driver lists partitions that do not fit the mode {label(mode)}")
    return count


def _uuid(sysfs: Sysfs, address: str) -> str:
    """As ROCR_VISIBLE_DEVICES spells it. A card with no ID is known by its node and slot."""
    try:
        unique_id = sysfs.read(f"{PCI}/{address}/unique_id").decode(errors="replace").strip()
    except FileNotFoundError:
        unique_id = ""
    except OSError as error:  # as during a reset. Another name would open another account
        raise DeviceError(f"the amdgpu driver refuses its unique_id: {error.strerror}") from error
    if not unique_id.strip("0"):
        return label(re.sub(r"\W", "-", f"GPU-{address}-{os.uname().nodename}"))
    if not re.fullmatch(r"[0-9a-f]{16}", unique_id):
        raise DeviceError("the amdgpu driver gives a garbled unique_id")
    return f"GPU-{unique_id}"

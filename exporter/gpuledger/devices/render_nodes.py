"""AMD's GPUs and partitions. Each has a file /dev/dri/renderD*, and whoever may open that holds it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from gpuledger.devices.records import AMD, Card, DeviceKey

ROCR_VARIABLE = "ROCR_VISIBLE_DEVICES"
HIP_VARIABLES = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
"""The first that is set picks from what ROCR_VISIBLE_DEVICES has left."""


class RenderNode(NamedTuple):
    device: DeviceKey
    minor: int
    kfd_node: int
    uuid: str
    bus_names: tuple[str, ...]
    """What Kubernetes may call it."""


def render_nodes(cards: Iterable[Card]) -> list[RenderNode]:
    """In the order of the PCI bus."""
    found = []
    for card in sorted((card for card in cards if card.vendor == AMD), key=lambda card: card.bus_id):
        if not card.slices and card.minor is not None:
            found.append(RenderNode((card.uuid, ""), card.minor, card.kfd_node or 0, card.uuid, (card.bus_id,)))
        for part in card.instances:
            # The device plugin has spelt amdgpu_xcp_3 with a dot too.
            spellings = (part.platform_device.replace(".", "_"), part.platform_device.replace("xcp_", "xcp."))
            names = (card.bus_id,) if part.minor == card.minor else tuple(filter(None, spellings))
            found.append(RenderNode((card.uuid, part.id), part.minor or 0, part.kfd_node or 0, part.uuids[0], names))
    return found


def in_runtime_order(nodes: Iterable[RenderNode]) -> list[RenderNode]:
    """As ROCm's runtime numbers them, which is not as the bus does."""
    return sorted(nodes, key=lambda node: node.kfd_node)


def visible(found: Iterable[RenderNode], environment: Mapping[str, str]) -> list[RenderNode]:
    """What that environment leaves to a program."""
    nodes = in_runtime_order(found)
    of_hip = next((environment[name] for name in HIP_VARIABLES if name in environment), None)
    # Slurm can give both the same list, and does not mean it to be applied twice.
    for listed in dict.fromkeys((environment.get(ROCR_VARIABLE), of_hip)):
        nodes = nodes if listed is None else _picked(nodes, listed.split(","))
    return nodes


def _picked(nodes: Sequence[RenderNode], names: Sequence[str]) -> list[RenderNode]:
    """The runtime stops at the first name that it cannot place."""
    picked: list[RenderNode] = []
    for name in map(str.strip, names):
        by_uuid = name.startswith("GPU-")
        found = [n for at, n in enumerate(nodes) if name == str(at) or (by_uuid and n.uuid.startswith(name))]
        if len(found) != 1 or found[0] in picked:
            break
        picked += found
    return picked

"""From the names that schedulers give GPUs to the devices."""

import re
from collections.abc import Iterable, Sequence

from gpuledger.devices.records import AMD, Card, DeviceKey
from gpuledger.devices.render_nodes import in_runtime_order, render_nodes

RUNTIME_NUMBER = "rocr:"
"""It marks a number from ROCR_VISIBLE_DEVICES, which counts in an order of its own."""

Numbering = dict[int, DeviceKey]
Readings = list[frozenset[DeviceKey]]
"""What a list of names may mean, the likeliest first."""


def _in_order(cards: Iterable[Card], numbers: Iterable[int | None]) -> Numbering:
    """A card keeps its number even if one before it is missing; MIG instances push later ones up."""
    numbering: Numbering = {}
    shift = 0
    for number, card in sorted((n, card) for n, card in zip(numbers, cards, strict=True) if n is not None):
        devices = [(card.uuid, i.id) for i in card.instances for _ in i.uuids] if card.slices else card.devices()
        numbering |= dict(enumerate(devices, number + shift))
        shift += len(devices) - 1
    return numbering


def by_index(cards: Sequence[Card]) -> Numbering:
    return _in_order(cards, [card.gpu for card in cards])


def by_minor(cards: Sequence[Card]) -> Numbering:
    """Render nodes begin at 128, so they are counted, and come after the other cards."""
    numbering = _in_order(cards, [None if card.vendor == AMD else card.minor for card in cards])
    nodes = sorted(render_nodes(cards), key=lambda node: node.minor)
    return numbering | dict(enumerate((node.device for node in nodes), max(numbering, default=-1) + 1))


def by_bus(cards: Sequence[Card]) -> Numbering:
    """AMD's alone, as its library counts them."""
    return dict(enumerate(node.device for node in render_nodes(cards)))


def among(numbering: Numbering, devices: frozenset[DeviceKey]) -> Numbering:
    """As they are counted by a scheduler that has only these."""
    return dict(enumerate(device for device in numbering.values() if device in devices))


def by_uuid(name: str, cards: Sequence[Card]) -> DeviceKey | None:
    """CUDA accepts any unique beginning of a UUID."""
    uuids = {card.uuid: (card.uuid, "") for card in cards if not card.slices}
    uuids |= {uuid: (card.uuid, i.id) for card in cards for i in card.instances for uuid in i.uuids}
    matches = [device for uuid, device in uuids.items() if uuid.startswith(name)] if len(name) > 4 else []
    return uuids.get(name) or (matches[0] if len(matches) == 1 else None)


def by_device_file(name: str, cards: Sequence[Card]) -> DeviceKey | None:
    """GKE calls a card `nvidia1`, a share of it `nvidia1/vgpu0`, and an instance `nvidia1/gi3`."""
    match = re.fullmatch(r"nvidia([0-9]{1,3})(?:/gi([0-9]+))?(?:/vgpu[0-9]+)?", name)
    return next(
        ((card.uuid, match[2] or "") for card in cards if match and card.vendor != AMD and card.minor == int(match[1])),
        None,
    )


def _render_node_names(cards: Sequence[Card]) -> dict[str, DeviceKey]:
    """Slurm 20.11 gives the minor itself."""
    names = {}
    for number, node in enumerate(in_runtime_order(render_nodes(cards))):
        names[f"{RUNTIME_NUMBER}{number}"] = node.device
        names |= dict.fromkeys((str(node.minor), f"/dev/dri/renderD{node.minor}", *node.bus_names), node.device)
    return names


def readings(names: Iterable[str], numberings: Sequence[Numbering], cards: Sequence[Card]) -> Readings:
    numbers = [int(name) for name in names if name.isdecimal() and len(name) < 5]
    amds = _render_node_names(cards)
    found = (amds.get(name) or by_uuid(name, cards) or by_device_file(name, cards) for name in names)
    named = set(filter(None, found))
    return list(dict.fromkeys(frozenset(named | {n[i] for i in numbers if i in n}) for n in numberings))

"""What is wrong with the node as a whole, in sentences. Commands stand in backticks."""

import time
from collections.abc import Iterator

from gpuledger.devices.records import Card
from gpuledger.jobs.records import BLIND_SPOTS
from gpuledger.outputs.snapshot import Snapshot


def notices(snapshot: Snapshot) -> Iterator[str]:
    if snapshot.simulated:
        yield "Simulated data: these GPUs, jobs and users do not exist."
    if snapshot.is_stale:
        yield f"The daemon has stalled. Nothing has been read since {timestamp(snapshot.wall)}."
        return
    failing: dict[str, list[str]] = {}
    for name, collector in snapshot.collectors.items():
        if collector.error:
            failing.setdefault(collector.error, []).append(name)
    for error, names in failing.items():
        yield _sentence(f"{' and '.join(names)}: {error}")
    for gpu in snapshot.missing():
        yield missing_card(gpu.card)
    for spot in snapshot.blind_spots:
        yield _sentence(BLIND_SPOTS[spot])


def missing_card(card: Card) -> str:
    identity = ", ".join(filter(None, (card.model, card.bus_id, card.uuid)))
    return (
        f"The card that was GPU {card.gpu} is missing ({identity}). "
        f"If it is gone for good, run `sudo gpuledger retire {card.uuid}`."
    )


def timestamp(wall: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(wall))


def _sentence(clause: str) -> str:
    return f"{clause[0].upper()}{clause[1:].rstrip('.')}."

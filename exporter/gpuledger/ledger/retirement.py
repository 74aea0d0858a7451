"""How `gpuledger retire` asks the daemon: by an empty file for each card, in the state directory."""

import os
from collections.abc import Iterable
from contextlib import suppress

from gpuledger.common.errors import Problem
from gpuledger.devices.records import Card
from gpuledger.ledger.accounts import SavedState

_PREFIX = "retire-"


def request(state_dir: str, uuid: str) -> None:
    try:
        os.close(os.open(f"{state_dir}/{_PREFIX}{uuid}", os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK, 0o644))
    except OSError as error:
        raise Problem(f"cannot write in {state_dir}: {error.strerror}") from error


def requested(state_dir: str) -> set[str]:
    with suppress(OSError):
        return {name.removeprefix(_PREFIX) for name in os.listdir(state_dir) if name.startswith(_PREFIX)}
    return set()


def acknowledge(state_dir: str, uuids: Iterable[str]) -> None:
    for uuid in uuids:
        with suppress(OSError):
            os.unlink(f"{state_dir}/{_PREFIX}{uuid}")


def card_named(typed: str, saved: SavedState) -> Card:
    name = typed.strip().lower()
    gpus = list(saved.accounts.gpus.values())
    found = [gpu for gpu in gpus if name in _names(gpu.card)]
    # After a reboot without it, a card shares its index with the one that moved up.
    missing = [gpu for gpu in found if saved.moment and gpu.boot != saved.moment.boot]
    if len(missing or found) != 1:
        known = "; ".join(describe(gpu.card) for gpu in found or gpus) or "none"
        raise Problem(f"{typed!r:.80} names {len(found) or 'none'} of this node's GPUs: {known}")
    return (missing or found)[0].card


def _names(card: Card) -> set[str]:
    """lspci leaves out a bus ID's domain, and the kernel writes it with four digits."""
    bus_id = card.bus_id.lower()
    return {str(card.gpu), card.uuid.lower(), bus_id, bus_id[-12:], bus_id[-7:]} - {""}


def describe(card: Card) -> str:
    return f"GPU {card.gpu} ({', '.join(filter(None, (card.bus_id, card.uuid)))})"

"""`gpuledger retire`."""

import argparse
import logging
import os
import time

from gpuledger.cli import arguments
from gpuledger.common.errors import Problem
from gpuledger.devices.records import Card
from gpuledger.history.ledger_file import LedgerFile
from gpuledger.ledger import database, retirement

_PATIENCE_SECONDS = 20

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("gpu", metavar="GPU", help="its UUID, bus ID or index, as on the status page")
    arguments.add_state_dir(parser)


def run(options: argparse.Namespace) -> None:
    ledger = LedgerFile(os.path.join(options.state_dir, database.FILE_NAME))
    card = _named(options.gpu, ledger)
    retirement.request(options.state_dir, card.uuid)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while card.uuid in retirement.requested(options.state_dir):
        if time.monotonic() > deadline:
            log.info("the daemon has not answered yet; it will retire %s at its next reading", _describe(card))
            return
        time.sleep(0.1)
    if card.uuid in ledger.opening().accounts.gpus:
        raise Problem(f"{_describe(card)} is still in the books: it can be read, or the ledger cannot be saved")
    log.info("%s is retired; its history is kept", _describe(card))


def _named(typed: str, ledger: LedgerFile) -> Card:
    saved, name = ledger.opening(), typed.strip().lower()
    gpus = list(saved.accounts.gpus.values())
    found = [gpu for gpu in gpus if name in _names(gpu.card)]
    # After a reboot without it, a card shares its index with the one that moved up.
    missing = [gpu for gpu in found if saved.moment and gpu.boot != saved.moment.boot]
    if len(missing or found) != 1:
        known = "; ".join(_describe(gpu.card) for gpu in found or gpus) or "none"
        raise Problem(f"{typed!r:.80} names {len(found) or 'none'} of this node's GPUs: {known}")
    return (missing or found)[0].card


def _names(card: Card) -> set[str]:
    """lspci leaves out a bus ID's domain, and the kernel writes it with four digits."""
    bus_id = card.bus_id.lower()
    return {str(card.gpu), card.uuid.lower(), bus_id, bus_id[-12:], bus_id[-7:]} - {""}


def _describe(card: Card) -> str:
    return f"GPU {card.gpu} ({', '.join(filter(None, (card.bus_id, card.uuid)))})"

"""`gpuledger retire`."""

import argparse
import logging
import os
import time

from gpuledger.cli import arguments
from gpuledger.common.errors import Problem
from gpuledger.history.ledger_file import LedgerFile
from gpuledger.ledger import database, retirement

_PATIENCE_SECONDS = 20

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("gpu", metavar="GPU", help="its UUID, bus ID or index, as on the status page")
    arguments.add_state_dir(parser)


def run(options: argparse.Namespace) -> None:
    ledger = LedgerFile(os.path.join(options.state_dir, database.FILE_NAME))
    card = retirement.card_named(options.gpu, ledger.opening())
    retirement.request(options.state_dir, card.uuid)
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while card.uuid in retirement.requested(options.state_dir):
        if time.monotonic() > deadline:
            log.info(
                "the daemon has not answered yet; it will retire %s at its next reading", retirement.describe(card)
            )
            return
        time.sleep(0.1)
    if card.uuid in ledger.opening().accounts.gpus:
        causes = "it can be read, the whole driver cannot, or the ledger cannot be saved"
        raise Problem(f"{retirement.describe(card)} is still in the books: {causes}")
    log.info("%s is retired; its history is kept", retirement.describe(card))

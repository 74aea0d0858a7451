"""`gpuledger resume`."""

import argparse

from gpuledger.cli import arguments
from gpuledger.ledger import state_dir


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_state_dir(parser)


def run(options: argparse.Namespace) -> None:
    state_dir.set_released(options.state_dir, False)

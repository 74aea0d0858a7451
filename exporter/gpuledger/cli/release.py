"""`gpuledger release`."""

import argparse
import logging

from gpuledger.cli import arguments
from gpuledger.common.errors import Problem
from gpuledger.ledger import state_dir

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_state_dir(parser)
    parser.add_argument("--wait", action="store_true", help="return once no process of ours has the driver open")
    parser.add_argument(
        "--timeout",
        type=arguments.duration_between(0, 86400),
        default=30,
        metavar="SECONDS",
        help="for --wait (default: 30)",
    )


def run(options: argparse.Namespace) -> None:
    state_dir.set_released(options.state_dir, True)
    if options.wait and not state_dir.driver_is_free(options.state_dir, options.timeout):
        raise Problem(
            f"the driver is still open after {options.timeout:g} s: a gpul-devices process is stuck in it, "
            "or the daemon is. The release stays in force."
        )
    log.info("%s until `gpuledger resume`", "the driver is released" if options.wait else "releasing the driver")

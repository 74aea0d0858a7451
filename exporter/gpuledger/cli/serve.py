"""`gpuledger serve`."""

import argparse

from gpuledger.cli import arguments
from gpuledger.daemon import state_dir
from gpuledger.daemon.supervisor import Supervisor
from gpuledger.outputs import web


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_listen_address(parser)
    arguments.add_node(parser)
    parser.add_argument(
        "--interval",
        type=arguments.number_between(0.01, 300),
        default=1.0,
        metavar="SECONDS",
        help="time between readings (default: 1; the driver keeps only about 10 s of samples)",
    )


def run(options: argparse.Namespace) -> int:
    settings = arguments.node_settings(options)._replace(interval=options.interval)
    lock = state_dir.claim(settings.state_dir)
    return Supervisor(settings, web.listen(*options.listen_address), lock).run()

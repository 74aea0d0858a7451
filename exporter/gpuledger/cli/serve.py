"""`gpuledger serve`."""

import argparse
import os

from gpuledger import config
from gpuledger.cli import arguments
from gpuledger.daemon import state_dir
from gpuledger.daemon.settings import Settings
from gpuledger.daemon.supervisor import Supervisor
from gpuledger.errors import Problem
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
    for name in ("procfs", "cgroupfs"):
        if not os.path.isdir(getattr(options, name)):
            raise Problem(f"--path.{name}: {getattr(options, name)} is not a directory")
    settings = Settings(
        os.path.abspath(options.state_dir),
        options.interval,
        os.path.realpath(options.procfs),
        os.path.realpath(options.cgroupfs),
        config.load(options.config),
    )
    lock = state_dir.claim(settings.state_dir)
    return Supervisor(settings, web.listen(*options.listen_address), lock).run()

"""`gpuledger demo`."""

import argparse

from gpuledger.cli import arguments
from gpuledger.common.errors import UsageError
from gpuledger.outputs import web
from gpuledger.settings.tokens import read_token
from gpuledger.simulate import server


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_listen_address(parser)
    parser.add_argument(
        "--days", type=arguments.number_between(0.1, 400), default=1, help="of simulated past (default: 1)"
    )
    parser.add_argument("--state-dir", metavar="DIR", help="keep each node's ledger below it, to try the commands on")
    parser.add_argument(
        "--openmetrics",
        type=argparse.FileType("w"),
        metavar="FILE",
        help="write the past there, for promtool to import",
    )
    parser.add_argument(
        "--openmetrics-days",
        type=arguments.number_between(0.1, 400),
        metavar="DAYS",
        help="only its last (default: all)",
    )
    parser.add_argument("--hub-token-file", metavar="FILE", help="with --state-dir: serve each node's feed to a hub")


def run(options: argparse.Namespace) -> None:
    if options.hub_token_file and not options.state_dir:
        raise UsageError("--hub-token-file needs --state-dir, since the feed is read from the ledgers")
    token = read_token(options.hub_token_file) if options.hub_token_file else ""
    listener = web.listen(*options.listen_address)
    server.serve(listener, options.days, options.state_dir, options.openmetrics, token, options.openmetrics_days)

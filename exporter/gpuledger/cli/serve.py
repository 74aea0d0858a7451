"""`gpuledger serve`."""

import argparse
from typing import Any

from gpuledger.cli import arguments
from gpuledger.daemon.settings import Settings
from gpuledger.daemon.supervisor import Supervisor
from gpuledger.ledger import state_dir
from gpuledger.outputs import compat, web
from gpuledger.settings.tokens import read_token


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_listen_address(parser)
    arguments.add_node(parser)
    parser.add_argument(
        "--interval",
        type=arguments.duration_between(0.01, 300),
        default=1.0,
        metavar="SECONDS",
        help="time between readings (default: 1; the driver keeps only about 10 s of samples)",
    )
    parser.add_argument("--web.config.file", dest="web_config", metavar="FILE", help="TLS and passwords")
    repeatable: dict[str, Any] = {"action": "append", "default": []}
    parser.add_argument(
        "--ganglia", type=_receiver, metavar="HOST:PORT", help="send to a gmond too (repeatable)", **repeatable
    )
    parser.add_argument("--ganglia.config", dest="gmond_conf", metavar="FILE", help="send where this gmond.conf does")
    parser.add_argument(
        "--compat", choices=compat.NAMES, type=str.lower, help="add that exporter's names (repeatable)", **repeatable
    )


def _receiver(text: str) -> tuple[str, int]:
    host, port = arguments.address(text)
    if not (host and port):
        raise argparse.ArgumentTypeError(f"expected HOST:PORT, such as localhost:8649, not {text!r}")
    return host, port


def _with_outputs(settings: Settings, options: argparse.Namespace) -> Settings:
    """Each is imported only if it is on, and its files are read while root-only ones still can be."""
    if options.web_config:
        from gpuledger.outputs.web_auth import WebAuth

        settings = settings._replace(guard=WebAuth(options.web_config))
    if options.ganglia or options.gmond_conf:
        from gpuledger.outputs.ganglia.channels import SendChannel, from_gmond_conf

        listed = from_gmond_conf(options.gmond_conf) if options.gmond_conf else []
        settings = settings._replace(ganglia=(*(SendChannel(*receiver) for receiver in options.ganglia), *listed))
    if key_file := settings.config.pseudonym_key_file:
        from gpuledger.outputs.masking import SnapshotMask
        from gpuledger.settings.pseudonyms import Pseudonyms

        settings = settings._replace(mask=SnapshotMask(Pseudonyms(key_file, settings.config.mask_accounts_and_pods)))
    if token_file := settings.config.hub_token_file:
        settings = settings._replace(hub_token=read_token(token_file))
    return settings._replace(compat=tuple(options.compat))


def run(options: argparse.Namespace) -> int:
    settings = _with_outputs(arguments.node_settings(options)._replace(interval=options.interval), options)
    lock = state_dir.claim(settings.state_dir)
    return Supervisor(settings, web.listen(*options.listen_address), lock).run()

"""The flags of the commands that read history."""

import argparse
import sys
from collections.abc import Callable, Iterable, Sequence

from gpuledger import api
from gpuledger.cli import arguments
from gpuledger.common.errors import UsageError
from gpuledger.inputs.times import Period
from gpuledger.settings.site import SiteSettings

_CREDENTIALS = ("ca_file", "cert_file", "key_file", "user", "password_file", "token_file")


def add_source(parser: argparse.ArgumentParser, beside_prometheus: bool = False) -> None:
    """With `beside_prometheus`, the command takes a Prometheus and another source at once."""
    default = "and prometheus_url" if beside_prometheus else "or prometheus_url, or this node's ledger"
    group = parser.add_argument_group(f"source (default: site.yml's hub_url {default})")
    either = group.add_mutually_exclusive_group()
    either.add_argument("--hub", metavar="URL", help="the site's hub")
    about_prometheus = group if beside_prometheus else either
    about_prometheus.add_argument("--prometheus", metavar="URL", help="Prometheus, or anything with its API")
    either.add_argument(
        "--state-dir",
        action="append",
        metavar="DIR",
        help="a node's state directory, a ledger.db, or a folder of them (repeatable)",
    )
    group.add_argument("--cluster", metavar="NAME", help="of those that the hub or Prometheus has")
    add_hub_files(group)
    for name in _CREDENTIALS:
        flag = f"--prometheus.{name.replace('_', '-')}"
        group.add_argument(flag, dest=f"prometheus_{name}", metavar=name.rpartition("_")[2].upper())
    group.add_argument("--pseudonyms", metavar="KEYFILE", help="replace a ledger's user names, as the daemon can")
    group.add_argument(
        "--mask-accounts-and-pods",
        action="store_true",
        default=None,
        help="with --pseudonyms: replace every account and pod name too (recommended)",
    )
    arguments.add_site(parser)


def add_hub(parser: argparse.ArgumentParser, with_cluster: bool = True) -> None:
    """For a command that only a hub can answer."""
    parser.add_argument("--hub", metavar="URL", help="the site's hub (default: site.yml's hub_url)")
    if with_cluster:
        parser.add_argument("--cluster", metavar="NAME", help="of those that the hub has")
    parser.set_defaults(cluster=None, prometheus=None, state_dir=None, pseudonyms=None)
    add_hub_files(parser)
    arguments.add_site(parser)


def connect_to_hub(options: argparse.Namespace) -> api.Connection:
    books = connect(options)
    if not (options.hub or books.site.hub_url):
        raise UsageError("give --hub, or set hub_url in site.yml")
    return books


def add_hub_files(flags: argparse._ActionsContainer) -> None:
    flags.add_argument(
        "--hub.token-file", dest="hub_token_file", metavar="FILE", help="where MUNGE does not tell who asks"
    )
    for name in ("ca", "cert", "key"):
        flags.add_argument(f"--hub.{name}-file", dest=f"hub_{name}_file", metavar="FILE")


def add_period(parser: argparse.ArgumentParser, since: str) -> None:
    parser.add_argument("--since", metavar="TIME", help=f"7d, 2026-03 or '2026-03-01 14:00' (default: {since})")
    parser.add_argument("--until", default="now", metavar="TIME", help="a day or month means its start (default: now)")
    parser.add_argument(
        "--timezone", metavar="ZONE", help="such as Europe/Oslo (default: site.yml's, or this machine's)"
    )
    parser.set_defaults(default_span=since)


def is_given(options: argparse.Namespace) -> bool:
    return bool(options.hub or options.prometheus or options.state_dir)


def connect(options: argparse.Namespace) -> api.Connection:
    overrides = {name: getattr(options, name, None) for name in SiteSettings._fields}
    return api.connect(
        hub=options.hub,
        prometheus=options.prometheus,
        state_dir=options.state_dir or (),
        cluster=options.cluster,
        pseudonyms=options.pseudonyms,
        site=options.site,
        progress=progress(),
        **{name: value for name, value in overrides.items() if value is not None},
    )


def progress() -> Callable[[Sequence[Period]], Iterable[Period]]:
    from rich.console import Console
    from rich.progress import track

    def shown(pieces: Sequence[Period]) -> Iterable[Period]:
        if len(pieces) < 2 or not sys.stderr.isatty():
            return pieces
        return track(pieces, "Fetching", console=Console(stderr=True), transient=True)

    return shown

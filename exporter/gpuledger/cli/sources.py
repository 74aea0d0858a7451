"""The flags of the commands that read history."""

import argparse
import sys
import time
from collections.abc import Callable, Iterable, Sequence

from dateutil import tz

from gpuledger import site_settings, times
from gpuledger.cli import arguments
from gpuledger.daemon import state_dir
from gpuledger.history.ledgers import Ledgers
from gpuledger.history.masking import Masked
from gpuledger.history.records import History
from gpuledger.pseudonyms import Pseudonyms
from gpuledger.site_settings import SiteSettings
from gpuledger.times import Clock, Period

LONGEST_YEARS = 60
_CREDENTIALS = ("ca_file", "cert_file", "key_file", "user", "password_file", "token_file")


def add_source(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("source (default: prometheus_url in site.yml, or else this node's ledger)")
    either = group.add_mutually_exclusive_group()
    either.add_argument("--prometheus", metavar="URL", help="Prometheus, or anything with its API")
    either.add_argument(
        "--state-dir",
        action="append",
        metavar="DIR",
        help="a node's state directory, a ledger.db, or a folder of them (repeatable)",
    )
    group.add_argument("--cluster", metavar="NAME", help="of those that Prometheus scrapes")
    for name in _CREDENTIALS:
        flag = f"--prometheus.{name.replace('_', '-')}"
        group.add_argument(flag, dest=f"prometheus_{name}", metavar=name.rpartition("_")[2].upper())
    group.add_argument("--pseudonyms", metavar="KEYFILE", help="replace a ledger's user names, as the daemon can")
    arguments.add_site(parser)


def add_period(parser: argparse.ArgumentParser, since: str) -> None:
    parser.add_argument("--since", metavar="TIME", help=f"7d, 2026-03 or '2026-03-01 14:00' (default: {since})")
    parser.add_argument("--until", default="now", metavar="TIME", help="a day or month means its start (default: now)")
    parser.add_argument("--timezone", metavar="ZONE", help="such as Europe/Oslo (default: this machine's)")
    parser.set_defaults(default_span=since)


def duration(text: str) -> float:
    try:
        return times.span(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def clock(options: argparse.Namespace) -> Clock:
    zone = tz.gettz(options.timezone)
    if zone is None and options.timezone:
        options.parser.error(f"unknown time zone {options.timezone!r}")
    return Clock(zone or tz.tzlocal(), time.time())


def moment(options: argparse.Namespace, clock: Clock, name: str) -> float:
    try:
        at = clock.read(getattr(options, name))
    except (ValueError, OverflowError) as error:
        options.parser.error(f"--{name}: {error}")
    if abs(at - clock.now) > LONGEST_YEARS * 366 * times.DAY:
        options.parser.error(f"--{name} lies more than {LONGEST_YEARS} years away")
    return at


def period(options: argparse.Namespace, clock: Clock) -> Period:
    until = min(clock.now, moment(options, clock, "until"))
    since = moment(options, clock, "since") if options.since else until - times.span(options.default_span)
    if since >= until:
        options.parser.error(
            f"the period from {clock.describe(Period(since, until))} is empty: --since must come first"
        )
    return Period(since, until)


def site(options: argparse.Namespace) -> SiteSettings:
    """With what the flags override. The site's credentials go to the site's server alone."""
    settings = site_settings.load(options.site)
    if options.prometheus and settings.prometheus_url.rstrip("/") not in ("", options.prometheus.rstrip("/")):
        settings = settings._replace(prometheus_password_file="", prometheus_token_file="")
    given = {name: getattr(options, name, None) for name in SiteSettings._fields}
    return settings._replace(**{name: value for name, value in given.items() if value is not None})


def is_given(options: argparse.Namespace) -> bool:
    return bool(options.prometheus or options.state_dir)


def history(options: argparse.Namespace, site: SiteSettings) -> History:
    found: History
    if url := options.prometheus or (not options.state_dir and site.prometheus_url):
        from gpuledger.history.client import Client
        from gpuledger.history.prometheus import Prometheus

        found = Prometheus(Client(url, site), options.cluster, _progress())
    elif options.cluster is not None:
        options.parser.error("--cluster needs --prometheus")
    else:
        found = Ledgers(options.state_dir or [state_dir.default()])
    return Masked(found, Pseudonyms(options.pseudonyms)) if options.pseudonyms else found


def _progress() -> Callable[[Sequence[Period]], Iterable[Period]]:
    from rich.console import Console
    from rich.progress import track

    def shown(pieces: Sequence[Period]) -> Iterable[Period]:
        if len(pieces) < 2 or not sys.stderr.isatty():
            return pieces
        return track(pieces, "Fetching", console=Console(stderr=True), transient=True)

    return shown

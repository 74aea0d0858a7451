"""In 0.1, times and sources were read straight from a command's parsed flags."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager

from gpuledger.cli import sources
from gpuledger.common.errors import UsageError
from gpuledger.history.base import History
from gpuledger.history.sources import open_history
from gpuledger.inputs import durations
from gpuledger.inputs.times import Clock, Period
from gpuledger.settings.site import SiteSettings


@contextmanager
def _as_wrong_use(options: argparse.Namespace) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        options.parser.error(str(error))


def clock(options: argparse.Namespace) -> Clock:
    with _as_wrong_use(options):
        return Clock.in_zone(options.timezone)


def moment(options: argparse.Namespace, clock: Clock, name: str) -> float:
    with _as_wrong_use(options):
        return clock.moment(getattr(options, name), name)


def period(options: argparse.Namespace, clock: Clock) -> Period:
    with _as_wrong_use(options):
        return clock.period(options.since, options.until, options.default_span)


def site(options: argparse.Namespace) -> SiteSettings:
    unused = dict.fromkeys(("state_dir", "cluster", "pseudonyms"))
    return sources.connect(argparse.Namespace(**vars(options) | unused)).site


def history(options: argparse.Namespace, site: SiteSettings) -> History:
    with _as_wrong_use(options):
        return open_history(
            site, options.prometheus, options.state_dir or (), options.cluster, options.pseudonyms, iter
        )


def span(text: str) -> float:
    if not durations.has_units(text):
        raise ValueError(f"{text.strip().lower()!r:.80} is no length of time such as 90m, 12h or 7d")
    return durations.seconds(text.lower())

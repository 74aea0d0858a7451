"""One run of `backfill`: finds what the trends lack, takes it from the books, and writes it."""

import math
import os
import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

from gpuledger.backfill import card_count, needs, pseudonyms, steps, storage, summary
from gpuledger.backfill.additions import Additions
from gpuledger.backfill.losses import MARGIN_SECONDS, Losses
from gpuledger.backfill.nodes import Node, Nodes
from gpuledger.backfill.returns import Returns
from gpuledger.backfill.rollups import Rollups
from gpuledger.backfill.stretches import length, split, widened, within, without
from gpuledger.backfill.trends import BUCKET_SECONDS
from gpuledger.common.errors import Problem, UsageError
from gpuledger.common.promql import quoted, select
from gpuledger.history.base import History, Progress
from gpuledger.history.client import Client, pick
from gpuledger.history.periods import overlap
from gpuledger.inputs.durations import DAY
from gpuledger.inputs.times import Clock, Period
from gpuledger.settings.site import SiteSettings

USUAL_PERIOD = "7d"
_KNOWN_SECONDS = 7 * DAY
"""A node that was scraped this long before the period is expected in it."""


class Request(NamedTuple):
    period: Period
    cluster: str | None
    into: str | os.PathLike[str] | None
    output: str | os.PathLike[str] | None
    promtool: str


def run(
    books: History, client: Client, request: Request, site: SiteSettings, clock: Clock, progress: Progress
) -> dict[str, Any]:
    if books.name == client.name:
        raise UsageError(f"{client.name} cannot be repaired from itself: give --hub or --state-dir too")
    if request.into and request.output:
        raise UsageError("give --into or --output, but not both")
    with ExitStack() as stack:
        if request.into:
            stack.enter_context(storage.claimed(Path(request.into), request.promtool))
        try:
            additions = stack.enter_context(closing(Additions(storage.last_run(client, clock.now) + 1)))
            findings = _Search(books, client, request, additions, clock.now).findings(site.rule_shards, progress)
            document = summary.document(findings, additions, site, clock)
            if request.output:
                storage.write_text(Path(request.output), additions.lines())
            elif request.into and len(additions):
                storage.add_blocks(Path(request.into), additions.lines(), request.promtool)
                storage.wait_for(client, additions.run, clock.now)
        except sqlite3.OperationalError as error:
            raise Problem(f"cannot write a temporary file: {error}; set TMPDIR to a folder with room") from error
    written = request.output or (document["samples"] and request.into)
    return document | {"written_to": os.fspath(written) if written else None}


class _Search:
    def __init__(self, books: History, client: Client, request: Request, additions: Additions, now: float) -> None:
        self._books, self._client, self._additions, self._now = books, client, additions, now
        self._matchers = "" if request.cluster is None else f"cluster={quoted(request.cluster)}"
        (self._asked,) = widened([request.period], BUCKET_SECONDS)
        latest = min(storage.head_start(client, now), now - MARGIN_SECONDS)
        self._horizon = latest // BUCKET_SECONDS * BUCKET_SECONDS
        since = max(self._asked.since, storage.retention_start(client, now))
        since = min(self._asked.until, math.ceil(since / BUCKET_SECONDS) * BUCKET_SECONDS)
        self._period = overlap(Period(since, self._asked.until), Period(since, self._horizon))

    def findings(self, shards: int, progress: Progress) -> summary.Findings:
        period, client, matchers = self._period, self._client, self._matchers
        cards = client.series(
            select("gpuledger_gpu_first_seen_timestamp_seconds", matchers), period.since - _KNOWN_SECONDS, self._now
        )
        if not cards:
            raise Problem(f"{client.name} has scraped no GPU {matchers and f'with {matchers} '}in or near the period")
        if not period.seconds:
            return summary.Findings(self._asked, period)
        pseudonyms.check(self._books, client, matchers, period)
        nodes = Nodes(self._books.devices(period), cards)
        added = steps.Steps(self._books, nodes, self._additions)
        rollups = Rollups(client, matchers, self._additions, self._horizon, self._now)
        lacking = self._add_steps(nodes, added, shards, progress)
        card_count.add(client, self._additions, added.cards, period)
        return summary.Findings(
            self._asked,
            period,
            added.filled,
            lacking,
            nodes.never_scraped,
            {"1m": rollups.regroup(period), "1h": rollups.roll_up("1h", period), "1d": rollups.roll_up("1d", period)},
            added.lacks_card_energy,
        )

    def _add_steps(self, nodes: Nodes, added: steps.Steps, shards: int, progress: Progress) -> dict[Node, summary.Lack]:
        """Returns what the books lack too, of the time since Prometheus has known each node."""
        client, matchers, start = self._client, self._matchers, self._period.since
        earlier = client.series(select("gpuledger_build_info", matchers), start - _KNOWN_SECONDS, start)
        known_since = dict.fromkeys(map(pick, earlier), start)
        returns = Returns(client, matchers, self._now)
        lacking: dict[Node, summary.Lack] = {}
        for day in progress(list(split(self._period, DAY))):
            losses, done = Losses(client, matchers, day, shards, returns), needs.repaired(client, matchers, day)
            found = [needs.of(node, losses, done, day) for node in nodes]
            for reading, own in steps.readings([need for need in found if need.node.is_in_books]).items():
                added.add(reading, own, losses.shards)
            for need in found:
                for target in need.node.targets:
                    if span := losses.scrapes.span(target):
                        known_since.setdefault(target, span.since)
                since = min(known_since.get(target, math.inf) for target in need.node.targets)
                if left := without(within(need.stretches, Period(since, math.inf)), added.booked.get(need.node, ())):
                    first, _, seconds = lacking.get(need.node, (left[0].since, 0, 0))
                    lacking[need.node] = summary.Lack(first, left[-1].until, seconds + length(left))
        return lacking

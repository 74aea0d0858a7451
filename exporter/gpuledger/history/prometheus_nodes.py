"""When Prometheus scraped each node, and which nodes it no longer hears from."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import pairwise

from gpuledger.common.promql import literal, quoted, select
from gpuledger.history import series
from gpuledger.history.client import Client, Labels, pick
from gpuledger.history.periods import LEAST_GAP_SECONDS, REACH_SECONDS, REMEMBERED_SECONDS, united
from gpuledger.history.records import KnownCard, NodeCapacity
from gpuledger.history.window import Target
from gpuledger.inputs.durations import DAY
from gpuledger.inputs.times import Period

_STEP_SECONDS = 300
_LONGEST_MATCHER = 3000
"""Characters. A proxy may refuse a longer URL, so the records are then filtered after they are fetched."""


def one_of(label: str, values: Iterable[str] | None) -> str:
    names = quoted("|".join(literal(value) for value in sorted(values or ()) if value.isprintable()))
    return "" if values is None or len(names) > _LONGEST_MATCHER else f"{label}=~{names}"


def selector(metric: str, *matchers: str) -> str:
    return select(f"gpuledger_{metric}", *matchers)


def node_name(target: Target) -> str:
    return series.node_of({"instance": target[1]})


def card_of(labels: Labels, since: float) -> KnownCard:
    return KnownCard(labels.get("uuid", ""), labels.get("gpu", ""), labels.get("model", ""), since)


def scraped(client: Client, matchers: str, period: Period) -> dict[Target, list[Period]]:
    """Each target's stretches with no long pause. They are right to five minutes."""
    build = selector("build_info", matchers)
    # A failed scrape hides the one before it from `timestamp`. The step's own time then stands in.
    query = f"max by (cluster, instance) (timestamp({build}) or 0 * count_over_time({build}[{_STEP_SECONDS}s]))"
    found: dict[Target, list[Period]] = defaultdict(list)
    for piece in period.pieces(7 * DAY):
        end = piece.until + _STEP_SECONDS
        for labels, samples in client.samples(query, start=piece.since, end=end, step=_STEP_SECONDS).items():
            runs = found[pick(dict(labels))]
            for at, last_scrape in samples:
                if runs and at - _STEP_SECONDS - runs[-1].until < LEAST_GAP_SECONDS:
                    runs[-1] = Period(runs[-1].since, max(runs[-1].until, last_scrape or at))
                else:
                    runs.append(Period(at - _STEP_SECONDS, last_scrape or at))
    return {target: united(runs) for target, runs in found.items()}


def pauses(runs: list[Period]) -> list[Period]:
    return [Period(before.until, after.since) for before, after in pairwise(runs)]


def silent(
    client: Client, matchers: str, at: float, heard: Collection[Target], uuids: set[str]
) -> Iterator[NodeCapacity]:
    """The nodes that were scraped in the months before `at` and are not among those `heard`, which have `uuids`.

    A card that has turned up under another name is not missing, so a renamed node is left out.
    """
    known = client.series(selector("build_info", matchers), at - REMEMBERED_SECONDS, at)
    last_scrapes = _last_scrapes(client, matchers, at, set(map(pick, known)).difference(heard))
    for target, last in sorted(last_scrapes.items(), key=lambda entry: entry[1], reverse=True):
        own = _cards(client, last, f"cluster={quoted(target[0])}", f"instance={quoted(target[1])}")
        if elsewhere := uuids & {labels["uuid"] for labels in own}:
            # Two nodes that had one UUID at the same time, as virtual machines can, have two cards.
            then = _cards(client, last - REACH_SECONDS, matchers, one_of("uuid", elsewhere))
            elsewhere -= {labels["uuid"] for labels in then if pick(labels) != target}
        if cards := [card_of(labels, -math.inf) for labels in own if labels["uuid"] not in elsewhere]:
            uuids = uuids | {card.uuid for card in cards}
            yield NodeCapacity(target[0], node_name(target), cards, {}, Period(-math.inf, last), is_scraped=True)


def _cards(client: Client, at: float, *matchers: str) -> list[Labels]:
    query = f"last_over_time({selector('gpu_info', *matchers)}[{LEAST_GAP_SECONDS}s])"
    return [labels for labels, _ in client.instant(query, at + 1) if "uuid" in labels]


def _last_scrapes(client: Client, matchers: str, at: float, targets: set[Target]) -> dict[Target, float]:
    """First the day is found, and then the time in it."""
    if not targets:
        return {}
    own = ", ".join(filter(None, (matchers, one_of("instance", {instance for _, instance in targets}))))
    query = f"count by (cluster, instance) (count_over_time({selector('build_info', own)}[1d]))"
    by_day = client.samples(query, start=at - REMEMBERED_SECONDS + DAY, end=at + 1, step=DAY)
    days = {target: samples[-1][0] for labels, samples in by_day.items() if (target := pick(dict(labels))) in targets}
    return {
        target: min(day, max(run.until for run in runs if run.since <= day))
        for day in set(days.values())
        for target, runs in scraped(client, own, Period(day - DAY, day)).items()
        if days.get(target) == day
    }

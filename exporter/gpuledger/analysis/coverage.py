"""Which GPUs a report is about, and for how much of its period they were observed."""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from gpuledger.history.base import Filters
from gpuledger.history.periods import LEAST_GAP_SECONDS, REACH_SECONDS, overlap
from gpuledger.history.records import Capacity, KnownCard, NodeCapacity, NodeName, Steps, added
from gpuledger.inputs.durations import DAY
from gpuledger.inputs.times import Period
from gpuledger.ledger.accounts import HELD_STATES, States
from gpuledger.settings.site import pattern

WELL_OBSERVED = 0.95
"""Below this share of the GPUs' time, a figure needs a word on what was not observed."""
GPU_FILTERS = ("node", "model", "partition")
"""These choose GPUs as well as jobs."""
_OBSERVED_STATES = tuple(state for state in States._fields if state != "unknown")


class Gap(NamedTuple):
    kind: str
    """`scrape` in Prometheus. In a ledger: `start`, `end` or `hole` for no record, and `outage` for `unknown`.

    In a hub also `behind`, for what a node has yet to deliver.
    """
    period: Period
    node: str


class NodeCoverage(NamedTuple):
    record: NodeCapacity
    gpus: int
    """Without those that have moved on to another record."""
    unrecorded: float
    gaps: list[Gap]

    @property
    def name(self) -> str:
        return self.record.node

    @property
    def observed(self) -> float:
        return self.record.seconds(*_OBSERVED_STATES)

    @property
    def unobserved(self) -> float:
        return self.record.seconds("unknown") + self.unrecorded

    @property
    def is_silent(self) -> bool:
        return bool(self.gpus) and self.observed < min(1, self.unobserved)


class Coverage:
    def __init__(self, nodes: Sequence[NodeCoverage], period: Period, steps: int) -> None:
        self.nodes, self.period, self._steps = nodes, period, steps
        self.gpus = sum(node.gpus for node in nodes)
        self.silent = [node for node in nodes if node.is_silent]

    @cached_property
    def observed_share(self) -> float:
        return _observed_share(self.nodes)

    @cached_property
    def observed_days(self) -> float:
        """Of the nodes that were heard at all, since a silent node's jobs are in no figure."""
        return _observed_share([node for node in self.nodes if not node.is_silent]) * self.period.seconds / DAY

    def gaps(self) -> list[Gap]:
        return sorted(gap for node in self.nodes if not node.is_silent for gap in node.gaps)

    def steps(self) -> Steps:
        return added((_levelled(node, self.period) for node in self.nodes), self._steps, States._fields)

    def figures(self) -> dict[str, Any]:
        hours = {state: sum(node.record.seconds(state) for node in self.nodes) / 3600 for state in States._fields}
        return {
            "gpus": self.gpus,
            "installed_hours": sum(hours.values()),
            "allocated_hours": sum(hours[state] for state in HELD_STATES),
            **{f"{state}_hours": amount for state, amount in hours.items()},
            "observed_share": self.observed_share,
            "unrecorded_hours": sum(node.unrecorded for node in self.nodes) / 3600,
            "silent_gpus": sum(node.gpus for node in self.silent),
        }


def of(
    capacity: Capacity,
    period: Period,
    retired: tuple[str, ...],
    filters: Filters | None = None,
    among: Collection[NodeName] | None = None,
) -> Coverage:
    """Of the GPUs that pass the filters on node and model, and are `among` those nodes if any are given."""
    if not capacity.nodes:
        return _without_nodes(capacity, period)
    chosen = list(_chosen(capacity.nodes, filters or {}, among))
    successors = _Successors(chosen)
    nodes = [_node(record, period, successors, retired) for record in chosen]
    return Coverage([node for node in nodes if node.gpus or node.observed], period, len(capacity.steps))


def is_retired(node: str, retired: tuple[str, ...]) -> bool:
    return bool(retired) and any(re.fullmatch(pattern(retired), name) for name in (node, node.partition(".")[0]))


def _without_nodes(capacity: Capacity, period: Period) -> Coverage:
    """A program's own History may give the sums alone."""
    whole, gpus = NodeCapacity("", "", [], {"": capacity.steps}, period), len(capacity.cards)
    unrecorded = max(0.0, gpus * period.seconds - whole.seconds(*States._fields))
    gaps = [Gap("scrape", overlap(gap, period), node) for node, gap in capacity.gaps]
    return Coverage([NodeCoverage(whole, gpus, unrecorded, gaps)], period, len(capacity.steps))


def _chosen(
    records: Sequence[NodeCapacity], filters: Filters, among: Collection[NodeName] | None
) -> Iterator[NodeCapacity]:
    for record in records:
        if record.node in filters.get("node", [record.node]) and (among is None or record[:2] in among):
            models = filters.get("model", [card.model for card in record.cards])
            if cards := [card for card in record.cards if card.model in models]:
                yield record._replace(cards=cards, steps={m: s for m, s in record.steps.items() if m in models})


class _Successors:
    """A node's records go on elsewhere once it is renamed or its ledger is wiped, and a card's once it is moved."""

    def __init__(self, records: Sequence[NodeCapacity]) -> None:
        self._latest: dict[object, tuple[float, NodeCapacity]] = {}
        """By a node's name or a card's UUID: the record of it that began last, and when."""
        for record in records:
            starts = [(record[:2], record.recorded.since), *((card.uuid, card.since) for card in record.cards)]
            for key, since in starts:
                if key not in self._latest or since > self._latest[key][0]:
                    self._latest[key] = since, record
        self._handed_over: dict[int, float] = {}
        for record in records:
            for later in filter(None, (self.of(record, card) for card in record.cards)):
                self._handed_over[id(later)] = max(record.recorded.until, self.takes_over_at(later))

    def of(self, record: NodeCapacity, card: KnownCard) -> NodeCapacity | None:
        """Two records that have one name or UUID at the same time are of different cards."""
        for since, later in (self._latest[record[:2]], self._latest[card.uuid]):
            end = record.recorded.until
            if since > max(card.since, end - LEAST_GAP_SECONDS) and later.recorded.until > end:
                return later
        return None

    def takes_over_at(self, record: NodeCapacity) -> float:
        return self._handed_over.get(id(record), -math.inf)


def _node(record: NodeCapacity, period: Period, successors: _Successors, retired: tuple[str, ...]) -> NodeCoverage:
    has_left = record.is_retired or is_retired(record.node, retired)
    kept = [card for card in record.cards if not successors.of(record, card)]
    since = min(successors.takes_over_at(record), record.recorded.since)
    expected = overlap(period, Period(since, record.recorded.until if has_left or not kept else math.inf))
    booked = record.seconds(*States._fields)
    # A replacement has its forerunner's index. So has the card that moves up when another is lost.
    at_once = math.ceil(booked / period.seconds - 0.01) if len(kept) == len(record.cards) else 0
    gpus = min(len({card.uuid for card in kept}), max(len({card.gpu for card in kept}), at_once))
    edges = Period(-math.inf, record.recorded.since), Period(record.recorded.until, math.inf)
    missing = [overlap(gap, expected).seconds for gap in (*edges, *record.gaps)]
    # While a node is recorded, all of its cards are. What then lacks is a card that was added or retired.
    least = min(LEAST_GAP_SECONDS, period.seconds / 100)
    at_most = gpus * sum(seconds + LEAST_GAP_SECONDS for seconds in missing if seconds >= least)
    unrecorded = max(0.0, min(at_most, gpus * expected.seconds - booked))
    return NodeCoverage(record, gpus if expected.seconds else 0, unrecorded, list(_gaps(record, edges, expected)))


def _gaps(record: NodeCapacity, edges: tuple[Period, Period], expected: Period) -> Iterator[Gap]:
    """Counters carry their growth over a short pause in scraping, unless the period begins or ends in it."""
    end = "behind" if record.is_awaited else "end"
    kinds = {"start": edges[:1], end: edges[1:], "hole": record.gaps, "outage": record.outages}
    for kind, gaps in kinds.items():
        for gap in gaps:
            within = overlap(gap, expected)
            is_bridged = record.is_scraped and within == gap and gap.seconds <= REACH_SECONDS
            if within.seconds >= LEAST_GAP_SECONDS and not is_bridged:
                yield Gap("scrape" if record.is_scraped else kind, within, record.node)


def _observed_share(nodes: Sequence[NodeCoverage]) -> float:
    observed = sum(node.observed for node in nodes)
    return observed / (observed + sum(node.unobserved for node in nodes)) if observed else 0.0


def _levelled(node: NodeCoverage, period: Period) -> Steps:
    """What a counter gained between two scrapes is put in the later one's step. Any excess belongs before that."""
    count = max(map(len, node.record.steps.values()), default=0)
    steps = added(node.record.steps.values(), count, States._fields)
    room = max(node.gpus, len(node.record.cards)) * period.seconds / (count or 1)
    for number in range(count - 1, 0, -1) if node.record.is_scraped else ():
        if (booked := sum(steps[number].values())) > room:
            for state, seconds in steps[number].items():
                steps[number][state] = seconds * room / booked
                steps[number - 1][state] += seconds - steps[number][state]
    return steps

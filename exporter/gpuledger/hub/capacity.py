"""What the cards did, held or not. Whole days and hours come from the sums, and only the edges from the spans."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

from sqlalchemy import ColumnElement, Connection, Double, and_, cast, func, or_, select

from gpuledger.history.periods import LEAST_GAP_SECONDS, REMEMBERED_SECONDS
from gpuledger.history.records import Capacity, KnownCard, NodeCapacity, Steps, added
from gpuledger.hub import usage
from gpuledger.hub.freshness import BEHIND, RETIRED, NodeState
from gpuledger.hub.ingest import ranges
from gpuledger.hub.ingest.ranges import UNKNOWN, Range
from gpuledger.hub.schema import CARD_COLUMNS, DAY, HOUR, cards, gpu_spans, long_gpu_spans, node_totals
from gpuledger.hub.stretches import Window, united, without
from gpuledger.inputs.times import Period
from gpuledger.ledger.accounts import SECOND
from gpuledger.ledger.live_record import STATE_COLUMNS

Sums = Iterable[Sequence[Any]]
"""Each a node, a model, and the amounts of CARD_COLUMNS."""
_OF_A_CARD = ("id", "node", "uuid", "model", "card", "first_seen", "ranges", "is_metered")


def of(db: Connection, nodes: list[NodeState], window: Window, count: int) -> Capacity:
    since, until = window
    edges = [since + (until - since) * number // count for number in range(count + 1)]
    joules: dict[tuple[int, str], float] = defaultdict(float)
    steps: dict[int, dict[str, Steps]] = defaultdict(
        lambda: defaultdict(lambda: [dict.fromkeys(STATE_COLUMNS, 0.0) for _ in range(count)])
    )
    for number, sign, sums in _sums(db, edges):
        for node, model, *amounts, millijoules in sums:
            joules[node, model] += sign * millijoules / 1000
            step = steps[node][model][number]
            for state, amount in zip(STATE_COLUMNS, amounts, strict=True):
                step[state] += sign * amount / SECOND
    timelines = _Timelines(db)
    found, simulated = [], False
    for node in nodes:
        if record := _node(node, timelines, steps[node.id], edges):
            simulated |= node.simulated
            metered = {card.model for card in timelines.of_node[node.id] if card.is_metered} & record.steps.keys()
            found.append(record._replace(joules={model: round(joules[node.id, model], 3) for model in metered}))
    heard = (record for record in found if record.is_awaited or record.recorded.until * SECOND > since)
    return Capacity(
        steps=added((own for record in found for own in record.steps.values()), count, STATE_COLUMNS),
        cards={(record.cluster, record.node, card.uuid) for record in heard for card in record.cards},
        simulated=simulated,
        gaps=[],
        nodes=found,
    )


def _sums(db: Connection, edges: list[int]) -> Iterator[tuple[int, int, Sums]]:
    """Each with the step that it goes to, and its sign."""
    for number, edge in enumerate(edges):
        if edge % HOUR:
            before = _of_spans(db, gpu_spans, (edge // HOUR * HOUR, edge))
            yield from (
                (step, sign, before) for step, sign in ((number - 1, 1), (number, -1)) if 0 <= step < len(edges) - 1
            )
    for number, (since, until) in enumerate(pairwise(edges)):
        yield number, 1, _of_hours(db, since // HOUR * HOUR, until // HOUR * HOUR)
        yield number, 1, _of_spans(db, long_gpu_spans, (since, until))


def _of_hours(db: Connection, since: int, until: int) -> Sums:
    first_day = min(-(-since // DAY) * DAY, until)
    last_day, totals = max(until // DAY * DAY, first_day), node_totals.c
    parts = (HOUR, since, first_day), (DAY, first_day, last_day), (HOUR, last_day, until)
    chosen = or_(*(and_(totals.length == length, totals.since >= a, totals.since < b) for length, a, b in parts))
    sums = (cast(func.sum(totals[state]), Double) for state in CARD_COLUMNS)
    return db.execute(select(totals.node, totals.model, *sums).where(chosen).group_by(totals.node, totals.model)).all()


def _of_spans(db: Connection, table: Any, window: Window) -> Sums:
    chosen: list[ColumnElement[bool]] = [usage.meets(table, window)]
    if table is gpu_spans:  # said so that each card's few rows are looked up, and the table is not read through
        chosen += table.c.since >= window[0], table.c.card.in_(select(cards.c.id).where(cards.c.until > window[0]))
    share = usage.share_in(table, window)
    by_card = select(table.c.card, *(func.sum(share * table.c[state]).label(state) for state in CARD_COLUMNS))
    found = by_card.where(*chosen).group_by(table.c.card).subquery()
    query = select(cards.c.node, cards.c.model, *(func.sum(found.c[state]) for state in CARD_COLUMNS))
    return db.execute(query.join(found, found.c.card == cards.c.id).group_by(cards.c.node, cards.c.model)).all()


class _Timelines:
    """When each card was on record, by its ranges."""

    def __init__(self, db: Connection) -> None:
        self.of_node: dict[int, list[Any]] = defaultdict(list)
        self._ranges: dict[int, list[Range]] = {}
        self._known: dict[str, list[Window]] = defaultdict(list)
        for card in db.execute(select(*(cards.c[name] for name in _OF_A_CARD)).order_by(cards.c.id)):
            self.of_node[card.node].append(card)
            own = self._ranges[card.id] = ranges.decoded(card.ranges)
            self._known[card.uuid] += (each[3:] for each in own if each.rank > UNKNOWN)

    def booked(self, card: Any) -> list[Window]:
        return [each[3:] for each in self._ranges[card.id]]

    def unknown(self, card: Any) -> list[Window]:
        own = [each[3:] for each in self._ranges[card.id] if each.rank == UNKNOWN]
        return without(own, united(self._known[card.uuid])) if own else []

    def counted(self, card: Any) -> list[Window]:
        """Without the `unknown` time that another record has beaten, as when the card has moved."""
        return [each[3:] for each in self._ranges[card.id] if each.rank > UNKNOWN] + self.unknown(card)


def _node(node: NodeState, timelines: _Timelines, steps: dict[str, Steps], edges: list[int]) -> NodeCapacity | None:
    since, until, own = edges[0], edges[-1], timelines.of_node[node.id]
    if not (booked := united(window for card in own for window in timelines.booked(card))):
        return None
    first, last = booked[0][0], booked[-1][1]
    awaited = node.cards if node.state == BEHIND and last < until else set()
    known = [c for c in own if c.id in awaited or any(a < until and b > since for a, b in timelines.counted(c))]
    if not known and first < until and (last > since - REMEMBERED_SECONDS * SECOND):
        known = [card for card in own if card.id in node.cards]
    if not known:
        return None
    for card in (card for card in own if card.id in awaited):
        for step, (start, end) in zip(steps[card.model], pairwise(edges), strict=True):
            step["unknown"] += max(0, end - max(start, last)) / SECOND
    holes = ((end, start) for (_, end), (start, _) in pairwise(booked) if start - end >= LEAST_GAP_SECONDS * SECOND)
    return NodeCapacity(
        cluster=node.cluster,
        node=node.name,
        cards=[KnownCard(c.uuid, json.loads(c.card)["gpu"], c.model, c.first_seen / SECOND) for c in known],
        steps={card.model: [_rounded(step) for step in steps[card.model]] for card in known},
        recorded=Period(first / SECOND, last / SECOND),
        gaps=_periods(holes, since, until),
        outages=_periods(united(window for card in known for window in timelines.unknown(card)), since, until),
        is_awaited=bool(awaited),
        is_retired=node.state == RETIRED,
    )


def _rounded(step: dict[str, float]) -> dict[str, float]:
    """An edge is found by a subtraction, which must not leave a trace of a state that was not there."""
    return {state: round(seconds, 6) + 0.0 for state, seconds in step.items()}


def _periods(windows: Iterable[Window], since: int, until: int) -> list[Period]:
    return [Period(start / SECOND, end / SECOND) for start, end in windows if start < until and end > since]

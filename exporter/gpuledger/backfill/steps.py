"""Takes from the books the steps that the rules did not record."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise

from gpuledger.assets.recording import GROUPINGS, SUM_OFFSETS, shard_of
from gpuledger.backfill.additions import Additions, labelled
from gpuledger.backfill.needs import HOUR, Need
from gpuledger.backfill.nodes import Node, Nodes
from gpuledger.backfill.stretches import Stretches, common, length, split, widened, within, without
from gpuledger.backfill.trends import (
    BUCKET_SECONDS,
    CARD_ENERGY,
    CARD_TIME,
    DONE,
    DORMANT,
    STUCK,
    USER_ENERGY,
    USER_TIME,
    StepRule,
)
from gpuledger.history.base import History
from gpuledger.history.client import Series
from gpuledger.history.periods import united
from gpuledger.history.records import KnownCard, NodeCapacity, UsageRecord
from gpuledger.inputs.durations import seconds
from gpuledger.inputs.times import Period
from gpuledger.ledger.accounts import HELD_STATES

_MOST_NAMED = 100
"""For more nodes, all are read: a filter may have to fit in a URL."""
_REGROUPED_AFTER = int(seconds(SUM_OFFSETS["1m"]))
_Amounts = dict[tuple[StepRule, tuple[str, ...], str, int], float]
"""By rule, the values of its labels, the state, and the time."""
_LABELS = {"user": ("cluster", "user", *GROUPINGS), "cluster": ("cluster", "model")}


def readings(needs: Sequence[Need]) -> dict[Period, list[Need]]:
    """The stretches for which the books are read, each with its nodes.

    They are whole hours inside a gap and five minutes at its edges, the same for every node that shares the gap.
    """
    found = defaultdict(list)
    for need in needs:
        losses = need.losses.values()
        parts = (part for loss in losses for own in (loss.stretches, *loss.counted.values()) for part in own)
        edges = {edge / BUCKET_SECONDS for part in parts for edge in part}
        cuts = sorted({BUCKET_SECONDS * rounded(edge) for edge in edges for rounded in (math.floor, math.ceil)})
        for between in common(widened(need.stretches, BUCKET_SECONDS), [Period(*pair) for pair in pairwise(cuts)]):
            for reading in split(between, HOUR):
                found[reading].append(need)
    return dict(sorted(found.items()))


class Steps:
    def __init__(self, books: History, nodes: Nodes, additions: Additions) -> None:
        self._books, self._nodes, self._additions = books, nodes, additions
        self.filled: dict[Node, list[Period]] = defaultdict(list)
        self.cards: dict[tuple[str, int], int] = defaultdict(int)
        """By cluster and time, how many the books had."""
        self.lacks_card_energy = False

    def add(self, reading: Period, needs: Sequence[Need], shards: int) -> None:
        by_node, names = {need.node: need for need in needs}, {need.node.name for need in needs}
        amounts: _Amounts = defaultdict(float)
        booked: dict[Node, list[Period]] = defaultdict(list)
        for totals in self._books.node_totals(reading, names):
            if (node := self._nodes.find(totals.node, [card.uuid for card in totals.cards])) and node in by_node:
                own = without(within([totals.recorded], reading), totals.gaps)
                booked[node] += own
                self._add_cards(amounts, by_node[node], totals, own, shards)
        if not any(booked.values()):
            return
        for use in self._books.uses(reading, {"node": sorted(names)} if len(names) <= _MOST_NAMED else {}):
            if (node := self._nodes.find(use.node, [use.uuid])) and booked.get(node):
                _add_use(amounts, by_node[node], use, reading, shards)
        self._additions.add(_samples(amounts))
        for node, own in booked.items():
            self._mark(by_node[node], united(own))

    def _add_cards(self, amounts: _Amounts, need: Need, totals: NodeCapacity, booked: Stretches, shards: int) -> None:
        cluster = need.target[0]
        self.lacks_card_energy |= totals.joules is None
        for model, (states,) in totals.steps.items():
            # A card whose counters began again is listed twice.
            listed = sorted((card for card in totals.cards if card.model == model), key=lambda card: -card.since)
            lives = {c: within(booked, Period(c.since, math.inf)) for c in {c.uuid: c for c in listed}.values()}
            joules = {"": totals.joules[model]} if totals.joules and model in totals.joules else {}
            for rule, values in ((CARD_TIME, states), (CARD_ENERGY, joules)):
                for at, share in _shares_of_cards(need, rule, lives, shards):
                    for state, value in values.items():
                        amounts[rule, (cluster, model), state, at] += share * value
            for life in lives.values():
                for at in {at for at, _ in _buckets(tuple(life))}:
                    self.cards[cluster, at] += 1

    def _mark(self, need: Need, booked: Stretches) -> None:
        """A mark lies in the same block as its steps, so Prometheus has both or neither."""
        labels = labelled(cluster=need.target[0], instance=need.target[1])
        if filled := common(need.stretches, booked):
            self.filled[need.node] += filled
            self._additions.add({(DONE, labels, int(part.since)): part.seconds for part in widened(filled, 1)})


def _buckets(stretches: tuple[Period, ...]) -> list[tuple[int, Period]]:
    """Their parts, each with the time of the step that it goes to."""
    return [
        (int(part.since // BUCKET_SECONDS * BUCKET_SECONDS + BUCKET_SECONDS // 2), part)
        for stretch in stretches
        for part in split(stretch, BUCKET_SECONDS)
    ]


def _shares_of_cards(
    need: Need, rule: StepRule, lives: dict[KnownCard, list[Period]], shards: int
) -> Iterator[tuple[int, float]]:
    """The books have one total for these cards. Each step gets the share of their time that it stands for."""
    whole, lost = sum(map(length, lives.values())), defaultdict[tuple[Period, ...], int](int)
    for card, life in lives.items():
        group = rule, shard_of(str(card.gpu), shards)
        lost[tuple(part for stretch in life for part in need.lost(group, (card.uuid,), stretch))] += 1
    for stretches, count in lost.items():
        yield from ((at, count * part.seconds / whole) for at, part in _buckets(stretches))


def _add_use(amounts: _Amounts, need: Need, use: UsageRecord, reading: Period, shards: int) -> None:
    counter, shard = (use.user, use.account, use.partition, use.model), shard_of(use.user, shards)
    labels = need.target[0], *counter
    values = {
        USER_TIME: {state: getattr(use, state) for state in HELD_STATES},
        DORMANT: {"": use.dormant},
        USER_ENERGY: {} if use.joules is None else {"": use.joules},
        STUCK: {"": use.stuck} if use.stuck else {},
    }
    for rule, by_state in values.items():
        for at, part in _buckets(tuple(need.lost((rule, shard), counter, reading))) if by_state else ():
            if share := part.share_of(use.since, use.until):
                for state, value in by_state.items():
                    amounts[rule, labels, state, at] += share * value


def _samples(amounts: _Amounts) -> dict[tuple[str, Series, int], float]:
    """The users' steps are also summed by account, partition and model, as late as the rules would do that."""

    @cache
    def series(rule: StepRule, values: tuple[str, ...], state: str) -> list[tuple[str, Series, int]]:
        labels = dict(zip(_LABELS[rule.level], values, strict=True), state=state)
        found = [(rule.record, labelled(**labels), 0)]
        for level in GROUPINGS if rule.level == "user" else ():
            kept = labelled(**{name: labels[name] for name in ("cluster", level, "state")})
            found.append((StepRule(level, rule.name).record, kept, _REGROUPED_AFTER))
        return found

    samples = defaultdict[tuple[str, Series, int], float](float)
    for (rule, values, state, at), amount in amounts.items():
        for name, labels, delay in series(rule, values, state):
            samples[name, labels, at + delay] += amount
    return samples

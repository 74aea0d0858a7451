"""Takes from the books the steps that the rules did not record."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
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
_ROUNDING_SECONDS = 0.002
"""Prometheus keeps its times in milliseconds."""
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
        self.booked: dict[Node, list[Period]] = {}
        """What the books had of the stretches that were read."""
        self.filled: dict[Node, list[Period]] = {}
        """Those of them that gave a step."""
        self.cards = Counter[tuple[str, int]]()
        """By cluster and time, how many the books had."""
        self.lacks_card_energy = False

    def add(self, reading: Period, needs: Sequence[Need], shards: int) -> None:
        amounts: _Amounts = defaultdict(float)
        shares = {need.node: _Shares(amounts, need, reading, shards) for need in needs}
        names = {node.name for node in shares}
        for totals in self._books.node_totals(reading, names):
            if (node := self._nodes.find(totals.node, [card.uuid for card in totals.cards])) and node in shares:
                shares[node].note_cards(totals)
                self.lacks_card_energy |= totals.joules is None
        shares = {node: own for node, own in shares.items() if own.booked}
        filters = {"node": sorted(names)} if len(names) <= _MOST_NAMED else {}
        for use in self._books.uses(reading, filters) if shares else ():
            if (node := self._nodes.find(use.node, [use.uuid])) and node in shares:
                shares[node].add_use(use)
        for own in shares.values():
            own.add_cards()
        self._additions.add(_samples(amounts))
        for node, own in shares.items():
            booked = widened(own.booked, 1)
            self.booked[node] = united([*self.booked.get(node, ()), *booked])
            if own.has_steps:
                self.filled[node] = united([*self.filled.get(node, ()), *booked])
                self.cards.update({(own.target[0], at): count for at, count in own.cards.items()})
                # A mark lies in the same block as its steps, so Prometheus has both or neither.
                labels = labelled(cluster=own.target[0], instance=own.target[1])
                self._additions.add({(DONE, labels, int(part.since)): part.seconds for part in booked})


class _Shares:
    """Takes the lost part of one node's records in one reading, and shares it out among the steps."""

    def __init__(self, amounts: _Amounts, need: Need, reading: Period, shards: int) -> None:
        self._amounts, self._need, self._reading, self._shards = amounts, need, reading, shards
        self._young = {counter for loss in need.losses.values() for counter in loss.counted}
        self._lost = cache(lambda group, counter: _buckets(need.lost(group, counter, reading)))
        self.target, self.has_steps = need.target, False
        self._noted: list[tuple[NodeCapacity, list[Period]]] = []
        self._held = defaultdict[str, float](float)
        """By UUID."""
        self.booked: list[Period] = []
        self.cards = Counter[int]()

    def _add(self, rule: StepRule, labels: tuple[str, ...], at: int, share: float, values: Mapping[str, float]) -> None:
        for state, value in values.items():
            self._amounts[rule, labels, state, at] += share * value
            self.has_steps = True

    def note_cards(self, totals: NodeCapacity) -> None:
        booked = without(within([totals.recorded], self._reading), totals.gaps)
        self._noted.append((totals, booked))
        self.booked += booked

    def add_cards(self) -> None:
        """After the uses, which tell how long each card was held."""
        for totals, booked in self._noted:
            for model, (states,) in totals.steps.items():
                # A card whose counters began again is listed twice.
                listed = sorted((card for card in totals.cards if card.model == model), key=lambda card: -card.since)
                lives = {c: within(booked, Period(c.since, math.inf)) for c in {c.uuid: c for c in listed}.values()}
                parts = [(part, {state: states[state] for state in part.states}) for part in CARD_TIME.parts()]
                joules = {"": totals.joules[model]} if totals.joules and model in totals.joules else {}
                for rule, values in (*parts, (CARD_ENERGY, joules)):
                    for at, share in self._shares_of_cards(rule, lives):
                        self._add(rule, (self.target[0], model), at, share, values)
                for life in lives.values():
                    self.cards.update({at for at, _ in _buckets(life)})

    def _shares_of_cards(self, rule: StepRule, lives: dict[KnownCard, list[Period]]) -> Iterator[tuple[int, float]]:
        """The books have one total for these cards. Each has a part in it by its time in the rule's states."""
        times = {card: length(life) for card, life in lives.items() if length(life)}
        held = {card: min(time, self._held[card.uuid]) for card, time in times.items()}
        unheld = {card: time - held[card] for card, time in times.items()}
        weights = held if rule.states == HELD_STATES else unheld if rule.states else times
        weights = weights if any(weights.values()) else times
        whole, lost = sum(weights.values()), defaultdict[tuple[Period, ...], float](float)
        for card, weight in weights.items():
            group = rule, shard_of(str(card.gpu), self._shards)
            stretches = (part for stretch in lives[card] for part in self._need.lost(group, (card.uuid,), stretch))
            lost[tuple(stretches)] += weight / whole / times[card]
        for parts, per_second in lost.items():
            yield from ((at, per_second * part.seconds) for at, part in _buckets(parts))

    def add_use(self, use: UsageRecord) -> None:
        counter = use.user, use.account, use.partition, use.model
        self._held[use.uuid] += use.held
        labels, since, until = (self.target[0], *counter), use.since, use.until
        values = [(USER_TIME, {state: getattr(use, state) for state in HELD_STATES}), (DORMANT, {"": use.dormant})]
        if use.joules is not None:
            values.append((USER_ENERGY, {"": use.joules}))
        if use.stuck:
            values.append((STUCK, {"": use.stuck}))
        for rule, by_state in values:
            group = rule, shard_of(use.user, rule.shards(self._shards))
            for at, part in self._lost(group, counter if counter in self._young else ()):
                if part.since < until and since <= part.until and (share := part.share_of(since, until)):
                    self._add(rule, labels, at, share, by_state)


def _buckets(stretches: Stretches) -> list[tuple[int, Period]]:
    """Their parts, each with the time of the step that it goes to."""
    return [
        (int(part.since // BUCKET_SECONDS * BUCKET_SECONDS + BUCKET_SECONDS // 2), part)
        for stretch in stretches
        for part in split(stretch, BUCKET_SECONDS)
        if part.seconds > _ROUNDING_SECONDS
    ]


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

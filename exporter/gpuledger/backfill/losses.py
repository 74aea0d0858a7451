"""Which seconds of a node no step has counted. That follows from when it was scraped and when the rules ran.

The totals are not compared with the books: a missing ledger would then hide another node's loss, and every
difference in timing would look like one.
"""

import math
from bisect import bisect_left
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from gpuledger.assets.recording import NEW_OFFSET, OLD_OFFSET, REACH, shard_matcher
from gpuledger.backfill.returns import Leap, Returns
from gpuledger.backfill.scrapes import Scrapes
from gpuledger.backfill.stretches import within, without
from gpuledger.backfill.trends import CARD_TIME, LIVE, STEP_RULES, StepRule, moments
from gpuledger.common.promql import select
from gpuledger.history.client import Client, pick
from gpuledger.history.periods import united
from gpuledger.history.window import Target
from gpuledger.inputs.times import Period

MARGIN_SECONDS = REACH + 600
"""This long after a moment, no step can count it any more."""
_MISSED_SECONDS = 110
"""Evaluations this far apart have missed one between them."""
_LONG_SECONDS = 600
_BIRTHS = {
    "user": ("gpuledger_user_first_seen_timestamp_seconds", ("user", "account", "partition", "model"), 300),
    "cluster": ("gpuledger_gpu_first_seen_timestamp_seconds", ("uuid",), 0),
}
"""With how much earlier a counter may begin: a user is first seen at the end of an interval, of up to 300 s."""

Group = tuple[StepRule, int]
"""A rule, and one of its shards. Each is evaluated at times of its own."""
Counter = tuple[str, ...]
"""A user, account, partition and model; or a card's UUID."""


class Loss(NamedTuple):
    stretches: list[Period]
    counted: dict[Counter, list[Period]]
    """What of them was counted after all, since a counter began late in them."""


class _Pause(NamedTuple):
    """From one evaluation to the next that recorded something."""

    period: Period
    published: dict[Target, list[Period]] | None
    """When in it each node had anything to record. That is not asked for a short one."""


class Losses:
    def __init__(self, client: Client, matchers: str, period: Period, shards: int, returns: Returns) -> None:
        self._client, self._matchers, self._returns = client, matchers, returns
        self._around = Period(period.since - MARGIN_SECONDS, period.until + MARGIN_SECONDS)
        self.scrapes = Scrapes(client, matchers, self._around)
        seen = client.label_values("shard", select(CARD_TIME.record, LIVE, matchers), *self._around)
        self.shards = max([shards, *(int(label) + 1 for label in seen if label in set("1234567"))])
        self._births = cache(self._young_counters)
        self._later = cache(lambda hour: Losses(client, matchers, Period(hour, hour + REACH), self.shards, returns))
        groups = [(part, n) for rule in STEP_RULES for part in rule.parts() for n in range(rule.shards(self.shards))]
        self._evaluations = {group: self._moments(*group) for group in groups}
        self._pauses = {group: self._find_pauses(*group) for group in self._evaluations}

    def _shard(self, rule: StepRule, shard: int) -> str:
        return shard_matcher("user" if rule.level == "user" else "gpu", shard, rule.shards(self.shards))

    def _moments(self, rule: StepRule, shard: int) -> list[float]:
        own = self._shard(rule, shard) if rule.level == "user" else f'shard="{shard or ""}"'
        found = moments(self._client, select(rule.record, LIVE, self._matchers, rule.one_state, own), self._around)
        if rule.level == "user" or not shard:
            return found
        # Before rule_shards was raised and after it was lowered, the first shard had this one's cards.
        outside = (at for at in self._moments(rule, 0) if not (found and found[0] <= at <= found[-1]))
        return sorted([*found, *outside])

    def _find_pauses(self, rule: StepRule, shard: int) -> list[_Pause]:
        counter = select(rule.counter, self._matchers, rule.one_state, self._shard(rule, shard))
        times = pairwise([self._around.since, *self._evaluations[rule, shard], self._around.until])
        return [
            _Pause(pause, self._published(counter, pause) if pause.seconds >= _LONG_SECONDS else None)
            for pause in (Period(*pair) for pair in times)
            if pause.seconds >= _MISSED_SECONDS
        ]

    def _published(self, counter: str, pause: Period) -> dict[Target, list[Period]]:
        """A rule also records nothing while no node has its counter, as is usual for stuck time."""
        steps = int(pause.seconds // _LONG_SECONDS)
        step, end = math.ceil(pause.seconds / steps), round(pause.until - OLD_OFFSET, 3)
        query = f"count by (cluster, instance) (last_over_time({counter}[{step}s]))"
        rows = self._client.samples(query, start=round(end - (steps - 1) * step, 3), end=end, step=step)
        return {pick(dict(labels)): united((at - step - 1, at) for at, _ in own) for labels, own in rows.items()}

    def _young_counters(self, level: str, at: float) -> dict[Target, dict[Counter, float]]:
        """Those that a step at this time counts whole if it finds no earlier scrape, and when each began."""
        name, own, lead = _BIRTHS[level]
        query = f"last_over_time({select(name, self._matchers)}[2m] offset {NEW_OFFSET}s) > {at - REACH:.3f}"
        found: dict[Target, dict[Counter, float]] = {}
        for labels, born in self._client.instant(query, at):
            found.setdefault(pick(labels), {})[tuple(labels.get(label, "") for label in own)] = born - lead
        return found

    def of(self, target: Target) -> dict[Group, Loss]:
        silences = list(self.scrapes.pauses(target, REACH - 60))
        leaps = [leap for _, end in silences if end != self._around.until and (leap := self._returns.leap(target, end))]
        losses = {group: self._loss(target, group, silences, leaps) for group in self._evaluations}
        if silences and silences[-1].until == self._around.until:
            for group, counted in self._counted_later(target).items():
                if loss := losses.get(group):
                    losses[group] = loss._replace(stretches=without(loss.stretches, counted))
        return losses

    def _counted_later(self, target: Target) -> dict[Group, list[Period]]:
        """For a node that is still silent at the end: what the rules took from a leap when it came back."""
        first = self._returns.first_scrape(target, self._around.until)
        if not (first and (leap := self._returns.leap(target, first))):
            return {}
        moment, then = Period(first - 1, first), self._later(first // REACH * REACH)
        losses = {group: then._loss(target, group, [Period(-math.inf, first)], [leap]) for group in then._evaluations}
        whole = [Period(leap.booked_until, first)]
        return {group: whole for group, loss in losses.items() if not within(loss.stretches, moment)}

    def _loss(self, target: Target, group: Group, silences: list[Period], leaps: list[Leap]) -> Loss:
        def reached(at: float) -> float:
            """How far the counters had come in the last scrape by then."""
            last = self.scrapes.last(target, at)
            return next((until for scrapes, until in leaps if scrapes.since <= last < scrapes.until), last)

        lost = [
            Period(reached(max(since, pause.since - NEW_OFFSET)), reached(min(until, pause.until - OLD_OFFSET)))
            for pause, published in self._pauses[group]
            for since, until in ([(-math.inf, math.inf)] if published is None else published.get(target, ()))
        ]
        evaluations = self._evaluations[group]
        counted: dict[Counter, list[Period]] = {}
        for since, until in silences:
            following = bisect_left(evaluations, until + NEW_OFFSET)
            at = evaluations[following] if following < len(evaluations) else None
            if at is None or at >= until + OLD_OFFSET:  # no step had this scrape as its newer one
                lost.append(Period(since, until if until == self._around.until else reached(until)))
            elif since <= at - OLD_OFFSET - REACH:
                lost.append(Period(since, end := reached(at - NEW_OFFSET)))
                for counter, born in self._births(group[0].level, at).get(target, {}).items():
                    counted.setdefault(counter, []).append(Period(min(born, end), end))
        return Loss(united(stretch for stretch in lost if stretch.seconds > 0), counted)

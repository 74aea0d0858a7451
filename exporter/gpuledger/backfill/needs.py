"""What one node needs: what the rules lost of it, less what an earlier run has put back."""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from gpuledger.backfill.losses import Counter, Group, Loss, Losses
from gpuledger.backfill.nodes import Node
from gpuledger.backfill.stretches import common, within, without
from gpuledger.backfill.trends import DONE
from gpuledger.common.promql import select
from gpuledger.history.client import Client, pick
from gpuledger.history.periods import united
from gpuledger.history.window import Target
from gpuledger.inputs.times import Period

HOUR = 3600
"""The books are read for at most this long at a time, so no mark of an earlier run is longer."""


class Need(NamedTuple):
    node: Node
    target: Target
    """The one whose labels it gets."""
    losses: dict[Group, Loss]
    stretches: list[Period]
    """Those that any rule lost."""

    def lost(self, group: Group, counter: Counter, period: Period) -> list[Period]:
        loss = self.losses[group]
        return without(within(loss.stretches, period), loss.counted.get(counter, ()))


def repaired(client: Client, matchers: str, period: Period) -> dict[Target, list[Period]]:
    found: dict[Target, list[Period]] = defaultdict(list)
    marks = f"{select(DONE, matchers)}[{period.seconds + HOUR:.0f}s]"
    for labels, samples in client.samples(marks, time=period.until).items():
        found[pick(dict(labels))].extend(Period(at, at + seconds) for at, seconds in samples)
    return found


def of(node: Node, losses: Losses, done: dict[Target, list[Period]], period: Period) -> Need:
    by_target = [losses.of(target) for target in node.targets]
    earlier = united(stretch for target in node.targets for stretch in done.get(target, ()))
    left = {group: _joined([own[group] for own in by_target], earlier, period) for group in by_target[0]}
    latest = max(node.targets, key=lambda target: (losses.scrapes.span(target) or Period(0, 0)).until)
    return Need(node, latest, left, united(stretch for loss in left.values() for stretch in loss.stretches))


def _joined(losses: Sequence[Loss], earlier: list[Period], period: Period) -> Loss:
    """A second is lost only if it was counted under none of the node's targets."""
    lost = reduce(common, (loss.stretches for loss in losses), [period])
    counted: dict[Counter, list[Period]] = defaultdict(list)
    for loss in losses:
        for counter, stretches in loss.counted.items():
            counted[counter] += stretches
    return Loss(without(lost, earlier), {counter: united(own) for counter, own in counted.items()})

"""Groups a job's GPUs by their activity over time, and names those that lag."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from gpuledger.history.records import UsageRecord
from gpuledger.inputs.times import Period

STEPS = 48
_LAGGING = 0.8
"""A straggler is busy for less than this share of the busiest GPU's time."""
_ALIKE_WITHIN = 0.1


class Balance(NamedTuple):
    activity: dict[str, list[float | None]]
    busy_share: dict[str, float]
    groups: list[list[str]]
    stragglers: list[str]
    imbalance: float
    """1 - mean / highest: the share of the GPUs' time that even work would have saved."""


def activity(uses: Sequence[UsageRecord], life: Period, steps: int) -> list[float | None]:
    """The busy share of each equal part of the job's life; None where nothing was measured."""
    length = max(life.seconds, 1e-3) / steps
    busy, measured = [0.0] * steps, [0.0] * steps
    for use in uses:
        first, last = (min(steps - 1, int((at - life.since) / length)) for at in (use.since, use.until))
        for step in range(first, last + 1):
            start = life.since + step * length
            share = Period(start, start + length).share_of(use.since, use.until)
            busy[step] += share * use.busy
            measured[step] += share * (use.busy + use.idle)
    return [part / whole if whole > 1e-6 else None for part, whole in zip(busy, measured, strict=True)]


def likeness(one: Sequence[float | None], other: Sequence[float | None]) -> float:
    """1 less the mean difference, over the times at which both were measured."""
    differences = [abs(a - b) for a, b in zip(one, other, strict=True) if a is not None and b is not None]
    return 1 - fmean(differences) if differences else 0.0


def find(gpus: Mapping[str, Sequence[UsageRecord]], life: Period) -> Balance | None:
    """None unless two GPUs were measured."""
    curves = {name: activity(uses, life, STEPS) for name, uses in gpus.items()}
    shares = {name: fmean(known) for name, curve in curves.items() if (known := [v for v in curve if v is not None])}
    if len(shares) < 2:
        return None
    groups: list[list[str]] = []
    for name in sorted(shares, key=lambda name: -shares[name]):
        alike = (group for group in groups if likeness(curves[group[0]], curves[name]) >= 1 - _ALIKE_WITHIN)
        if group := next(alike, None):
            group.append(name)
        else:
            groups.append([name])
    highest = max(shares.values())
    lagging = [name for name, share in shares.items() if share < _LAGGING * highest]
    return Balance(curves, shares, groups, lagging, 1 - fmean(shares.values()) / highest if highest else 0.0)

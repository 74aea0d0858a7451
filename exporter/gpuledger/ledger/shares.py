"""The arithmetic: one device's interval, split between the states and between its holders."""

from collections.abc import Sequence
from typing import NamedTuple

from gpuledger.devices.records import Activity
from gpuledger.ledger.accounts import States


class Holder(NamedTuple):
    granted: bool
    """The scheduler gave it the device."""
    working: bool
    """It has a compute process on the device."""
    use: float = 0.0
    """Its processes' measured use; 0 where the driver has no figure."""
    present: bool = True
    """False for a job whose last process left during the interval."""
    lacks_figure: bool = False
    """It has a process of any kind whose use was not measured."""


class Share(NamedTuple):
    busy: int = 0
    idle: int = 0
    unmeasured: int = 0


def apportion(total: int, weights: Sequence[float]) -> list[int]:
    """Split a whole number in proportion, with nothing lost to rounding."""
    if len(weights) == 1:
        return [total]
    whole = sum(weights)
    parts, running, given = [], 0.0, 0
    for weight in weights:
        running += weight
        due = total if running >= whole else min(total, round(total * (running / whole)))
        parts.append(due - given)
        given = due
    return parts


def work_share(activity: Activity) -> float | None:
    """The share of the time in which the device worked. Engines overlap in unknown ways, so the busiest counts."""
    return None if activity.busy is None else min(1.0, max(activity.busy, activity.engine_busy or 0.0))


def split(span: int, activity: Activity | None, holders: Sequence[Holder]) -> tuple[States, list[Share]]:
    """Book `span` microseconds of a device. `activity` is None where it could not be read."""
    ratio = work_share(activity) if activity else None
    if activity and ratio is None and activity.processes == ():
        ratio = 0.0  # no process, so no kernel
    if ratio is not None and len(holders) == 1 and holders[0].granted:  # nearly every interval, so it is kept short
        busy = round(span * ratio)
        return States(busy, span - busy), [Share(busy, span - busy)]
    owners = [h.granted for h in holders]
    if not any(owners):
        owners = [h.present and h.working for h in holders]

    if ratio is None:
        if not any(owners):
            return States(unknown=span), [Share()] * len(holders)
        return States(unmeasured=span), [Share(unmeasured=part) for part in apportion(span, owners)]

    busy = round(span * ratio)
    if not holders:
        return States(stray=busy, free=span - busy), []
    busy_parts = apportion(busy, _workers(holders, ratio))
    if not any(owners):
        return States(busy=busy, free=span - busy), [Share(part) for part in busy_parts]
    idle_parts = apportion(span - busy, owners)
    return States(busy, span - busy), list(map(Share, busy_parts, idle_parts))


def _workers(holders: Sequence[Holder], ratio: float) -> Sequence[float]:
    """The weights for busy time, from the best evidence there is."""
    unexplained = max(0.0, ratio - sum(h.use for h in holders)) / (sum(h.lacks_figure for h in holders) or 1)
    for weights in (
        [h.use + unexplained * h.lacks_figure for h in holders],
        [float(h.working and h.present) for h in holders],
        [float(h.working) for h in holders],
    ):
        if any(weights):
            return weights
    return [1.0] * len(holders)

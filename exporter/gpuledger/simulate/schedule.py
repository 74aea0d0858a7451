"""Which simulated job runs in a slot at a given time, and for how long."""

import random
from functools import lru_cache
from typing import NamedTuple

from gpuledger.simulate.cluster import MIG_INSTANCES, MIG_SLICES, PARTITIONS, GpuModel, JobSlot, JobTemplate

SHARES = {"": 1.0} | {instance.id: instance.slices / MIG_SLICES for instance in MIG_INSTANCES}
SHARES |= {partition.id: 1 / len(PARTITIONS) for partition in PARTITIONS}
"""Of the card, by its part."""


class Run(NamedTuple):
    id: int
    template: JobTemplate
    start: float
    length: float


def run_at(slot: JobSlot, model: GpuModel, at: float) -> Run | None:
    run = run_of(slot, model, round(at / slot.period))
    return run if run and 0 <= at - run.start < run.length else None


@lru_cache(maxsize=64)
def run_of(slot: JobSlot, model: GpuModel, period: int) -> Run | None:
    if not (template := slot.habits[-period % len(slot.habits)]) or any(p.period == period for p in slot.pauses):
        return None
    chance = random.Random(f"{slot.number}/{period}")
    start = (period - 0.5 + chance.uniform(0, 0.1)) * slot.period
    length = chance.uniform(0.75, 0.9) * slot.period
    if template.gpu_hours:
        pace = 1 - template.gpu_bound + template.gpu_bound / (model.speed * SHARES[slot.mig])
        length = min(0.9 * slot.period, chance.uniform(0.96, 1.04) * 3600 * template.gpu_hours / len(slot.gpus) * pace)
    block, digit = divmod(slot.number, 10)
    return Run(500_000 + 200_000 * block + 10 * period + digit, template, start, length)

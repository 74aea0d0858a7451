"""Which of a run's GPUs wait, and for which.

A GPU that waits on the host is idle. One that waits in a collective call, as under NCCL, spins in a kernel and is busy.
So the straggler can be the busiest GPU or the least busy, and only the work that each got done tells which.
"""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import NamedTuple

from gpuledger.analysis.diagnosis.run import Gpu

_BEHIND = 0.8
"""Of the highest."""


class Balance(NamedTuple):
    stragglers: list[Gpu]
    waiting: list[Gpu]
    sign: str
    """`busier` or `fuller` if the stragglers have more to do, and `late` if they start late while the others spin."""


def mean_share(gpus: Sequence[Gpu], name: str) -> float:
    """Of their measured time."""
    return fmean(gpu.total(name) / (gpu.total("busy") + gpu.total("idle")) for gpu in gpus)


def find(gpus: Sequence[Gpu]) -> Balance | None:
    working = [
        gpu for gpu in gpus if gpu.total("busy") and gpu.total("busy") + gpu.total("idle") > gpu.total("unmeasured")
    ]
    if len(working) < 2:
        return None
    high, low = _split(working, lambda gpu: mean_share([gpu], "busy"))
    if low:
        return Balance(low, high, "late") if _spin(high, low) else Balance(high, low, "busier")
    if all(gpu.total("sm_active") for gpu in working):
        high, low = _split(working, lambda gpu: mean_share([gpu], "sm_active"))
        if 0 < len(high) <= len(low):
            return Balance(high, low, "fuller")
    return None


def _split(gpus: Sequence[Gpu], measure: Callable[[Gpu], float]) -> tuple[list[Gpu], list[Gpu]]:
    values = [measure(gpu) for gpu in gpus]
    bar = _BEHIND * max(values)
    pairs = list(zip(gpus, values, strict=True))
    return [gpu for gpu, value in pairs if value >= bar], [gpu for gpu, value in pairs if value < bar]


def _spin(busier: Sequence[Gpu], others: Sequence[Gpu]) -> bool:
    """Whether the busier got only as much done as the others. Failing that, the fewer are the stragglers."""
    if all(gpu.total("overheated") + gpu.total("braked") > gpu.total("busy") / 2 for gpu in busier):
        return False
    for work in ("sm_active", "memory_active"):
        if (theirs := mean_share(others, work)) and (own := mean_share(busier, work)):
            return _BEHIND < own / theirs < (1 + mean_share(busier, "busy") / mean_share(others, "busy")) / 2
    return len(others) < len(busier)

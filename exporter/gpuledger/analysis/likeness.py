"""Whether runs did the same work. A script's name is no proof, since `train.py` can train anything."""

import re
from collections.abc import Sequence
from statistics import fmean, median
from typing import NamedTuple

from gpuledger.analysis.ratio_model import Estimate
from gpuledger.analysis.runs import Kind, Run

_MEMORY_WITHIN, _CONTEXT_BYTES = 1.1, 1 << 29
"""The driver's own share of a process's memory differs from one model to the next."""
_HOST_MEMORY_WITHIN, _LENGTH_WITHIN, _ACTIVITY_WITHIN = 1.5, 1.3, 0.25
_POWER_WITHIN = 0.25
_MOST = 0.75
_FILLS_THE_CARD = 0.9
"""Some frameworks take all memory, whatever the work."""
_NOISE = 1.1
_GENERATIONS = ("k80", "p100", "v100", "a100", "h100", "h200", "b200")
"""Each has more arithmetic or more memory bandwidth than the one before, and less of neither."""
_MOST_BY_GENERATION, _MOST_BY_SCALING = 6.0, 1.5
"""Speed-ups: from one generation to the next, and on one model beyond its share of the GPUs."""


class Request(NamedTuple):
    kind: Kind
    gpus: int
    share: float


class Work(NamedTuple):
    """What is typical of some runs of one application on one request."""

    request: Request
    runs: Sequence[Run]
    seconds: float
    peak: float
    """On the fullest GPU; 0 if it was not measured."""
    activity: float | None
    host_peak: float | None
    fills_the_card: bool

    @classmethod
    def of(cls, runs: Sequence[Run]) -> "Work":
        activities = [run.features["activity"] for run in runs if "activity" in run.features]
        host_peaks = [run.host.memory_peak_bytes * run.nodes for run in runs if run.host.memory_peak_bytes]
        return cls(
            Request(runs[0].kind, runs[0].gpus_at_work, runs[0].share),
            runs,
            median(run.seconds for run in runs),
            median(map(peak_of, runs)),
            fmean(activities) if activities else None,
            median(host_peaks) if host_peaks else None,
            median(run.features.get("memory", 0) for run in runs) >= _FILLS_THE_CARD,
        )

    @property
    def is_steady(self) -> bool:
        """Most of its runs took about the same time."""
        usual = sum(_is_within(run.seconds, self.seconds, _LENGTH_WITHIN) for run in self.runs)
        return usual >= _MOST * len(self.runs)


def peak_of(run: Run) -> float:
    return max(run.peaks or [0])


def _is_within(one: float, other: float, factor: float) -> bool:
    return max(one, other) <= factor * min(one, other)


def has_same_peak(one: float, other: float) -> bool:
    return _is_within(one, other, _MEMORY_WITHIN) or abs(one - other) <= _CONTEXT_BYTES


def has_same_activity(one: float | None, other: float | None) -> bool:
    """What was not measured does not speak against it."""
    return one is None or other is None or abs(one - other) <= _ACTIVITY_WITHIN


def has_same_power(one: float | None, other: float | None) -> bool:
    """As shares of one model's limit."""
    return one is None or other is None or abs(one - other) <= _POWER_WITHIN


def lengths(runs: Sequence[Run]) -> list[float]:
    """Without the few that ended far sooner than the rest, as after a crash."""
    every = [run.seconds for run in runs]
    shortest = median(every) / _LENGTH_WITHIN
    usual = [seconds for seconds in every if seconds >= shortest]
    return usual if len(usual) >= _MOST * len(every) else every


def by_peak(runs: Sequence[Run]) -> list[Work]:
    """Runs on one request, in groups that took the same GPU memory. The largest comes first."""
    groups: list[list[Run]] = []
    for run in sorted(runs, key=peak_of):
        if groups and has_same_peak(peak_of(groups[-1][0]), peak_of(run)):
            groups[-1].append(run)
        else:
            groups.append([run])
    return [Work.of(group) for group in sorted(groups, key=len, reverse=True)]


def are_one_work(runs: Sequence[Run]) -> bool:
    typical = median(map(peak_of, runs))
    return sum(has_same_peak(peak_of(run), typical) for run in runs) >= _MOST * len(runs)


def takes_same_memory(here: Work, there: Work) -> bool:
    """On another number of GPUs, a program keeps either a copy on each or a part."""
    scaled = there.peak * there.request.gpus / here.request.gpus
    return has_same_peak(here.peak, there.peak) or has_same_peak(here.peak, scaled)


def difference(here: Work, there: Work) -> str | None:
    """Why the runs there cannot be taken for the same work; None if all the evidence says that they can."""
    return difference_in_use(here, there) or implausible(here.request, there.request, there.seconds / here.seconds)


def difference_in_use(here: Work, there: Work) -> str | None:
    """The same, without regard to which was the faster."""
    if not (here.peak and there.peak):
        return "their GPU memory was not measured"
    if not takes_same_memory(here, there):
        return "they took another amount of GPU memory"
    if here.host_peak and there.host_peak:
        scaled = there.host_peak * here.request.gpus / there.request.gpus
        if not any(_is_within(here.host_peak, peak, _HOST_MEMORY_WITHIN) for peak in (there.host_peak, scaled)):
            return "they took another amount of host memory"
    elif here.fills_the_card or there.fills_the_card:
        return "they fill the card's memory, as any work may"
    if not has_same_activity(here.activity, there.activity):
        return "they kept the GPU busy for another share of the time"
    if not (here.is_steady and there.is_steady):
        return "the lengths of its runs vary too much"
    return None


def implausible(here: Request, there: Request, ratio: float) -> str | None:
    """Why the same work cannot take that many times as long there."""
    if not _is_within(ratio, _in_order(here, there, ratio), _NOISE):
        return "the runs on the weaker hardware ended sooner"
    return None if _is_within_reach(here, there, ratio) else "the lengths differ by more than the hardware does"


def credible(here: Request, there: Request, estimate: Estimate) -> Estimate | None:
    """None if the hardware cannot explain it. Noise is not allowed to make the weaker hardware the faster."""
    if implausible(here, there, estimate.ratio):
        return None
    ratio = _in_order(here, there, estimate.ratio)
    return Estimate(ratio, min(ratio, estimate.low), max(ratio, estimate.high))


def _is_within_reach(here: Request, there: Request, ratio: float) -> bool:
    """Whether the two differ enough to explain that ratio. Models that are not known may differ by any."""
    one, other = _generation(here.kind.model), _generation(there.kind.model)
    if here.kind.model == there.kind.model:
        by_model = _MOST_BY_SCALING
    elif one is None or other is None:
        return True
    else:
        by_model = _MOST_BY_GENERATION ** max(1, abs(one - other))
    less, more = sorted((here.gpus * here.share, there.gpus * there.share))
    return not less or _is_within(ratio, 1, by_model * more / less)


def _in_order(here: Request, there: Request, ratio: float) -> float:
    """The nearest ratio of run times by which the weaker hardware is not the faster."""
    if _is_no_stronger(there, here):
        return max(ratio, 1)
    return min(ratio, 1) if _is_no_stronger(here, there) else ratio


def _is_no_stronger(one: Request, other: Request) -> bool:
    if one.gpus * one.share > other.gpus * other.share:
        return False
    older, newer = _generation(one.kind.model), _generation(other.kind.model)
    return one.kind.model == other.kind.model or (older is not None and newer is not None and older < newer)


def _generation(model: str) -> int | None:
    words = re.findall(r"[a-z]\d+", model.lower())
    return next((number for number, name in enumerate(_GENERATIONS) if name in words), None)

"""How many samples count as one.

A process that waits for a core or a disk is sampled many times in one place. Its samples then vary more than
independent ones would, and this shows in how much even the most alike processes differ.
"""

from collections.abc import Iterable, Sequence
from itertools import combinations
from statistics import median_high, median_low

from gpuledger.inputs.stacks import Recording

_MOST_COMPARED = 32
_MARGIN = 4
"""Pearson's statistic understates runs of uneven length, and the nearest process is a lucky one."""
_LONGEST_RUN, _FEWEST_RUNS = 20, 10
"""Past these, processes that are all unlike are taken to differ."""
_TRUE_DIFFERENCES = 2
"""With only two processes, the bins that differ most are left out."""


def run_length(recording: Recording) -> float:
    profiles = list(recording.processes.values())
    bins = [each.bins for each in profiles[:_MOST_COMPARED]]
    if len(bins) < 2:
        return 1.0
    nearest = [float("inf")] * len(bins)
    for p, q in combinations(range(len(bins)), 2):
        ratio = _dispersion(zip(bins[p], bins[q], strict=True), _TRUE_DIFFERENCES if len(bins) == 2 else 0)
        nearest[p], nearest[q] = min(nearest[p], ratio), min(nearest[q], ratio)
    excess = median_high(nearest) / recording.sample_weight - 1
    samples = median_low(each.total for each in profiles) / recording.sample_weight
    return max(1.0, min(1 + _MARGIN * excess, _LONGEST_RUN, samples / _FEWEST_RUNS))


def _dispersion(bins: Iterable[tuple[float, float]], left_out: int) -> float:
    """Pearson's chi-squared over its degrees of freedom, which is about 1 for independent samples of one program."""
    used = [pair for pair in bins if any(pair)]
    kept = [pair for _, pair in sorted(zip(_terms(used), used, strict=True))][: max(0, len(used) - left_out)]
    return sum(_terms(kept)) / max(1, len(kept) - 1)


def _terms(bins: Sequence[tuple[float, float]]) -> list[float]:
    first, second = sum(a for a, _ in bins), sum(b for _, b in bins)
    return [(a * second - b * first) ** 2 / (first * second * (a + b)) if first and second else 0 for a, b in bins]

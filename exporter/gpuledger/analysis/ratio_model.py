"""Predicts a ratio of run times from other applications' ratios: by regression if that beats their median."""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations
from statistics import fmean, median
from typing import NamedTuple

RANGE_SHARE = 0.9
MIN_FAMILIES = 3
_FAMILIES_FOR_TERMS = (5, 7)
"""For a first and a second term. With fewer, choosing one did worse than the median."""
_WORTH_A_TERM = 0.9
"""A term stays only if it cuts the error on families left out to this share."""
_RIDGE = 1e-3

Features = Mapping[str, float]


class Observation(NamedTuple):
    family: str
    features: Features
    ratio: float


class Estimate(NamedTuple):
    ratio: float
    low: float
    high: float


class RatioModel(NamedTuple):
    """Of the ratio's logarithm."""

    intercept: float
    slopes: Features
    spread: float = 0.0
    bounds: tuple[float, float] = (-math.inf, math.inf)
    """What was seen in fitting. It never extrapolates past them."""

    def logarithm(self, features: Features) -> float:
        value = self.intercept + sum(slope * features[name] for name, slope in self.slopes.items())
        return min(max(value, self.bounds[0]), self.bounds[1])

    def estimate(self, features: Features) -> Estimate:
        return Estimate(*(math.exp(self.logarithm(features) + shift) for shift in (0, -self.spread, self.spread)))


def fit(samples: Sequence[Observation]) -> RatioModel | None:
    """None on thin evidence. The range covers RANGE_SHARE of the errors on families left out."""
    families = len({sample.family for sample in samples})
    if families < MIN_FAMILIES:
        return None
    names = sorted(set.intersection(*(set(sample.features) for sample in samples)))
    most = min(len(names), sum(families >= needed for needed in _FAMILIES_FOR_TERMS))
    errors = {terms: _errors(samples, terms) for size in range(most + 1) for terms in combinations(names, size)}
    best = min(errors, key=lambda terms: fmean(errors[terms]) / _WORTH_A_TERM ** len(terms))
    rank = min(len(samples), math.ceil(RANGE_SHARE * (len(samples) + 1)))
    return _regress(samples, best)._replace(spread=sorted(errors[best])[rank - 1])


def _errors(samples: Sequence[Observation], terms: Sequence[str]) -> list[float]:
    families = {sample.family for sample in samples}
    models = {family: _regress([s for s in samples if s.family != family], terms) for family in families}
    return [abs(models[s.family].logarithm(s.features) - math.log(s.ratio)) for s in samples]


def _regress(samples: Sequence[Observation], terms: Sequence[str]) -> RatioModel:
    """Least squares by Gauss-Jordan elimination; with no terms, the median."""
    logarithms = [math.log(sample.ratio) for sample in samples]
    if not terms:
        return RatioModel(median(logarithms), {})
    rows = [[1.0, *(s.features[term] for term in terms), y] for s, y in zip(samples, logarithms, strict=True)]
    size = len(terms) + 1
    system = [[sum(r[i] * r[j] for r in rows) + _RIDGE * (i == j) for j in range(size + 1)] for i in range(size)]
    for i in range(size):
        pivot = [value / system[i][i] for value in system[i]]
        system = [[a - row[i] * b for a, b in zip(row, pivot, strict=True)] for row in system]
        system[i] = pivot
    intercept, *slopes = (row[-1] for row in system)
    return RatioModel(intercept, dict(zip(terms, slopes, strict=True)), 0.0, (min(logarithms), max(logarithms)))

"""Which processes spend their samples differently, by more than chance explains.

Two sets of processes differ in a call if its share of their samples differs by a least amount, and Fisher's exact
test finds that significant. The level is divided among all the calls, and all the ways to cut the processes in two,
since the cut is chosen after looking.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from statistics import NormalDist, median
from typing import NamedTuple

from gpuledger.analysis import dispersion
from gpuledger.analysis.structure import MAX_GROUPS
from gpuledger.common.errors import Problem
from gpuledger.inputs.stacks import SELF, Call, Profile, Recording

FALSE_ALARM_RATE, MIN_DIFFERENCE = 0.01, 0.1
_OWN_CALL_FACTOR = 0.2
"""A call that the others never make counts from this part of the least difference."""
_FEWEST_HITS = 8
"""A call with fewer in all could hardly be significant, and testing it would only weaken the other tests."""
_DETECTION_RATE = 0.9
_SHARE_STEPS = 200
"""Processes whose shares round to the same step are not cut apart, which bounds the cuts to try."""
_MOST_SAMPLES = 1e9
"""More add no certainty, and would cost the test its precision."""
_NEARLY_AS_LARGE, _NEARLY_AS_SURE, _ROUNDING = 0.8, 0.95, 1e-9
_THREAD_START = re.compile(r"(Thread\.)?_bootstrap \((.*/)?threading\.py\)")


class Sample(NamedTuple):
    """Of one process, or of several together, counted in independent samples."""

    members: list[str]
    hits: dict[Call, float]
    total: float


class Difference(NamedTuple):
    call: Call
    share: float
    other_share: float
    evidence: float
    """The log of how far the p-value lies below its level. Above 0 it is significant."""


def _log_choose(n: float, k: float) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(max(0, n - k) + 1)


def log_p_value(hits: float, total: float, other_hits: float, other_total: float) -> float:
    """Fisher's one-sided test that the first share is higher. A geometric series bounds the tail from above."""
    first = _log_choose(total, hits) + _log_choose(other_total, other_hits)
    first -= _log_choose(total + other_total, hits + other_hits)
    ratio = (total - hits) * other_hits / ((hits + 1) * (max(0, other_total - other_hits) + 1))
    return min(0.0, first - math.log1p(-ratio)) if ratio < 1 else 0.0


def _pooled(samples: Sequence[Sample]) -> Sample:
    hits: dict[Call, float] = defaultdict(float)
    for sample in samples:
        for call, count in sample.hits.items():
            hits[call] += count
    return Sample([name for each in samples for name in each.members], dict(hits), sum(s.total for s in samples))


def _main_thread_share(profiles: Collection[Profile]) -> float:
    """py-spy samples every thread at each tick, so threads that only wait would dilute any difference."""
    starts = {call for call in {call for each in profiles for call in each.calls} if _THREAD_START.match(call[1])}
    share = median(1 - sum(each.calls[call] for call in each.calls.keys() & starts) / each.total for each in profiles)
    return share if share > 0.01 else 1.0


def _distinct_tests(processes: Sequence[Sample]) -> int:
    """The calls of a chain have the same counts in every process, and so make one test."""
    digests: dict[Call, int] = {}
    for number, process in enumerate(processes):
        for call, hits in process.hits.items():
            digests[call] = hash((digests.get(call, 0), number, hits))
    return len(set(digests.values()))


class Comparison:
    def __init__(self, recording: Recording, min_difference: float, min_share: float = 0) -> None:
        profiles = recording.processes.values()
        self.run_length = dispersion.run_length(recording)
        unit = recording.sample_weight * self.run_length
        self._main_share = _main_thread_share(profiles)
        self._least = min_difference * self._main_share
        holders = Counter(call for each in profiles for call in each.calls)
        tested = self._worth_testing(profiles, holders, min_share, unit)
        self.overlap = median(
            sum(weight for call, weight in each.calls.items() if call[1] == SELF and holders[call] > 1) / each.total
            for each in profiles
        )
        """The share of a typical process's samples that end in a function in which another's end too."""
        self.processes = []
        for name, each in recording.processes.items():
            scale = max(unit, each.total / _MOST_SAMPLES)
            hits = {call: weight / scale for call, weight in each.calls.items() if call in tested}
            self.processes.append(Sample([name], hits, each.total / scale))
        self._tests = max(1, _distinct_tests(self.processes))

    def _worth_testing(
        self, profiles: Collection[Profile], holders: Counter[Call], min_share: float, unit: float
    ) -> set[Call]:
        highest, weights = dict[Call, float](), defaultdict[Call, float](float)
        for each in profiles:
            for call, weight in each.calls.items():
                if (share := weight / each.total) >= max(_OWN_CALL_FACTOR * self._least, min_share) - _ROUNDING:
                    highest[call] = max(share, highest.get(call, 0))
                    weights[call] += weight
        return {
            call
            for call, share in highest.items()
            if share >= self._least - _ROUNDING
            or (holders[call] < len(profiles) and weights[call] >= _FEWEST_HITS * unit)
        }

    def _log_level(self, some: int, others: int) -> float:
        count = some + others
        return math.log(FALSE_ALARM_RATE / self._tests / (count - 1)) - _log_choose(count, some)

    def resolution(self, samples: float, others: float) -> float:
        """The difference in the main thread's time that would most likely show, in a process of so many samples."""
        normal = NormalDist()
        error = math.sqrt((1 / samples + 1 / others) / 4 / self._main_share)  # it is largest at a share of a half
        critical = -normal.inv_cdf(math.exp(self._log_level(1, len(self.processes) - 1)))
        shown = max(self._least / self._main_share, critical * error)
        return min(1.0, shown + normal.inv_cdf(_DETECTION_RATE) * error)

    def groups(self) -> list[Sample]:
        """The largest first. The processes are cut apart while they differ, and parts that do not are joined again."""
        parts, pending = [], [self.processes]
        while pending:
            pieces = self._split(pending.pop())
            if len(pieces) == 1:
                parts.append(_pooled(pieces[0]))
            else:
                pending += pieces
            if len(parts) + len(pending) > MAX_GROUPS:
                raise Problem(f"there are more than {MAX_GROUPS} groups: raise --min-difference, or give fewer ranks")
        groups: list[list[Sample]] = []
        for part in sorted(parts, key=lambda part: -len(part.members)):
            if alike := next((group for group in groups if not any(self._differences(part, group[0]))), None):
                alike.append(part)
            else:
                groups.append([part])
        position = {process.members[0]: number for number, process in enumerate(self.processes)}
        joined = [
            each._replace(members=sorted(each.members, key=position.__getitem__)) for each in map(_pooled, groups)
        ]
        return sorted(joined, key=lambda group: (-len(group.members), position[group.members[0]]))

    def _split(self, processes: list[Sample]) -> list[list[Sample]]:
        """By the surest cut, and at once by each other that takes off different processes."""
        if len(processes) == 1:
            return [processes]
        having: dict[Call, list[int]] = defaultdict(list)
        for number, process in enumerate(processes):
            for call in process.hits:
                having[call].append(number)
        total = sum(process.total for process in processes)
        cuts = [(*self._best_cut(processes, call, numbers, total), call) for call, numbers in having.items()]
        pieces, left = [], set(range(len(processes)))
        for _, step, call in sorted((cut for cut in cuts if cut[0] > 0), reverse=True):
            high = {number for number in having[call] if _step(processes[number], call) >= step}
            fewer = high if 2 * len(high) <= len(processes) else set(range(len(processes))) - high
            if fewer <= left:
                pieces.append(fewer)
                left -= fewer
        return [[processes[number] for number in sorted(piece)] for piece in (*pieces, left) if piece]

    def _best_cut(self, processes: list[Sample], call: Call, having: list[int], total: float) -> tuple[float, int]:
        """Its evidence, and the lowest step of the processes above it."""
        by_step = defaultdict(list)
        for number in having:
            by_step[_step(processes[number], call)].append(processes[number])
        all_hits = sum(processes[number].hits[call] for number in having)
        best, count, hits, samples = (0.0, 0), 0, 0.0, 0.0
        for step in sorted(by_step, reverse=True):
            count += len(by_step[step])
            hits += sum(process.hits[call] for process in by_step[step])
            samples += sum(process.total for process in by_step[step])
            rest = max(0.0, all_hits - hits), total - samples
            if count < len(processes) and rest[1] > 0 and self._is_large(hits / samples, rest[0] / rest[1]):
                evidence = self._log_level(count, len(processes) - count) - log_p_value(hits, samples, *rest)
                best = max(best, (evidence, step))
        return best

    def _is_large(self, share: float, lower_share: float) -> bool:
        return share - lower_share >= self._least * (_OWN_CALL_FACTOR if lower_share < _ROUNDING else 1) - _ROUNDING

    def _differences(self, one: Sample, other: Sample) -> Iterator[Difference]:
        level = self._log_level(len(one.members), len(other.members))
        for more, less in ((one, other), (other, one)):
            for call, hits in more.hits.items():
                fewer = less.hits.get(call, 0)
                if self._is_large(hits / more.total, fewer / less.total):
                    evidence = level - log_p_value(hits, more.total, fewer, less.total)
                    if evidence > 0:
                        share, other_share = (each.hits.get(call, 0) / each.total for each in (one, other))
                        yield Difference(call, share, other_share, evidence)

    def main_differences(self, one: Sample, other: Sample) -> list[Difference]:
        """The calls that best tell where `one` spends more of its time than `other`, and then where less."""
        found = list(self._differences(one, other))
        sides = ([d for d in found if d.share > d.other_share], [d for d in found if d.share < d.other_share])
        return [difference for side in sides if side for difference in _most_telling(side)]


def _step(process: Sample, call: Call) -> int:
    return round(process.hits[call] / process.total * _SHARE_STEPS)


def _most_telling(differences: list[Difference]) -> list[Difference]:
    """Of the largest the surest, and the outermost if that is another."""
    gaps = [abs(each.share - each.other_share) for each in differences]
    least = _NEARLY_AS_LARGE * max(gaps)
    large = [each for each, gap in zip(differences, gaps, strict=True) if gap >= least]
    surest = max(each.evidence for each in large)
    tied = [each for each in large if each.evidence >= _NEARLY_AS_SURE * surest]
    return list(dict.fromkeys(map(_outermost, (tied, large))))


def _outermost(differences: list[Difference]) -> Difference:
    callees = {each.call[1] for each in differences}
    return min(differences, key=lambda each: (each.call[0] in callees, -each.evidence, each.call))

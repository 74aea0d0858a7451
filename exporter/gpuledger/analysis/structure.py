"""Groups processes by their caller-callee pairs, after Weber et al., "Structural Clustering" (IPDPS 2016)."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpuledger.common.errors import Problem
from gpuledger.inputs.stacks import Pairs

MAX_GROUPS, MAX_CONCEPTS = 256, 256


class Group(NamedTuple):
    members: list[str]
    pairs: Pairs
    """That any member has."""


class Concept(NamedTuple):
    groups: list[int]
    pairs: Pairs
    """That all of those groups have."""
    parents: list[int]
    """The concepts just above: more groups, fewer pairs."""


def similarity(one: Pairs, other: Pairs) -> float:
    shared = len(one & other)
    return shared / (len(one) + len(other) - shared) if one or other else 1.0


def group(processes: Mapping[str, Pairs], threshold: float) -> list[Group]:
    """The largest first. A set joins the group whose first set is most like it, so near-equals cannot form a chain."""
    equal: dict[Pairs, list[str]] = defaultdict(list)
    for name, pairs in processes.items():
        equal[pairs].append(name)
    merged: dict[Pairs, list[Pairs]] = {}
    for pairs in sorted(equal, key=lambda pairs: (-len(equal[pairs]), -len(pairs), min(equal[pairs]))):
        scores = {leader: similarity(leader, pairs) for leader in merged}
        leader = max(scores, key=scores.__getitem__, default=pairs)
        merged.setdefault(leader if scores.get(leader, 1) >= threshold else pairs, []).append(pairs)
        if len(merged) > MAX_GROUPS:
            raise Problem(f"there are more than {MAX_GROUPS} groups: lower --threshold, or raise --min-share")
    groups = [
        Group([name for pairs in sets for name in equal[pairs]], frozenset().union(*sets)) for sets in merged.values()
    ]
    return sorted(groups, key=lambda group: (-len(group.members), group.members[0]))


def _closure(pairs: Pairs, bits: dict[str, int]) -> dict[str, int]:
    """For each caller, a bit for everything that it calls, directly or not."""
    callers, reach = defaultdict(list), defaultdict[str, int](int)
    for caller, callee in pairs:
        callers[callee].append(caller)
        reach[caller] |= bits.setdefault(callee, 1 << len(bits))
    changed = dict.fromkeys(reach)
    while changed:
        callee, _ = changed.popitem()
        for caller in callers[callee]:
            if reach[callee] & ~reach[caller]:
                reach[caller] |= reach[callee]
                changed[caller] = None
    return reach


def subsumption(groups: Sequence[Group]) -> list[list[float]]:
    """Row P, column Q: the share of Q's transitive closure that lies in P's."""
    bits: dict[str, int] = {}
    closures = [_closure(group.pairs, bits) for group in groups]
    sizes = [sum(reach.bit_count() for reach in closure.values()) for closure in closures]
    return [
        [
            sum((reach & p.get(caller, 0)).bit_count() for caller, reach in q.items()) / size if size else 1.0
            for q, size in zip(closures, sizes, strict=True)
        ]
        for p in closures
    ]


def distinctions(groups: Sequence[Group]) -> list[tuple[Pairs, Pairs]]:
    """For each group, the pairs that it alone has, and those that it alone lacks."""
    counts = Counter(pair for group in groups for pair in group.pairs)
    lone = frozenset(pair for pair, count in counts.items() if count == 1 < len(groups))
    nearly_all = frozenset(pair for pair, count in counts.items() if count == len(groups) - 1)
    return [(lone & group.pairs, nearly_all - group.pairs) for group in groups]


def lattice(groups: Sequence[Group]) -> list[Concept] | None:
    """From the top down; None past MAX_CONCEPTS."""
    intents = {frozenset().union(*(group.pairs for group in groups))}
    for group in groups:
        intents |= {intent & group.pairs for intent in intents}
        if len(intents) > MAX_CONCEPTS:
            return None
    extents = {intent: frozenset(i for i, group in enumerate(groups) if intent <= group.pairs) for intent in intents}
    order = sorted(intents, key=lambda intent: (-len(extents[intent]), sorted(extents[intent])))
    above = [{i for i, other in enumerate(order) if extents[other] > extents[intent]} for intent in order]
    return [
        Concept(sorted(extents[intent]), intent, sorted(higher.difference(*(above[i] for i in higher))))
        for intent, higher in zip(order, above, strict=True)
    ]

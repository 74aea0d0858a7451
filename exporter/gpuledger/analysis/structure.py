"""Groups processes by their caller-callee pairs, after Weber et al., "Structural Clustering" (IPDPS 2016)."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import NamedTuple

from gpuledger.common.errors import Problem
from gpuledger.inputs.stacks import Call, Pairs

MAX_GROUPS, MAX_CONCEPTS = 256, 256
_MOST_CLOSURE_BITS, _MOST_CLOSURE_COMPARISONS = 1 << 30, 10_000_000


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


def similarities(groups: Sequence[Group]) -> list[list[float]]:
    """`similarity` of every two groups, from a bit for each pair that several have."""
    counts = Counter(pair for group in groups for pair in group.pairs)
    shared = {pair: bit for bit, pair in enumerate(pair for pair, count in counts.items() if count > 1)}
    masks = []
    for group in groups:
        mask = bytearray(len(shared) // 8 + 1)
        for bit in (shared[pair] for pair in group.pairs if pair in shared):
            mask[bit // 8] |= 1 << bit % 8
        masks.append(int.from_bytes(mask, "little"))
    matrix = [[1.0] * len(groups) for _ in groups]
    for p, q in combinations(range(len(groups)), 2):
        both = (masks[p] & masks[q]).bit_count()
        if either := len(groups[p].pairs) + len(groups[q].pairs) - both:
            matrix[p][q] = matrix[q][p] = both / either
    return matrix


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


def _depth_first(edges: Mapping[str, list[str]], start: str, seen: set[str]) -> Iterator[str]:
    """What is reached from `start` and was not `seen`, each after all that it leads to."""
    path = [] if start in seen else [(start, iter(edges.get(start, ())))]
    seen.add(start)
    while path:
        node, onward = path[-1]
        if (following := next((each for each in onward if each not in seen), None)) is None:
            path.pop()
            yield node
        else:
            seen.add(following)
            path.append((following, iter(edges.get(following, ()))))


def _closure(pairs: Pairs, bits: dict[str, int]) -> dict[str, int]:
    """For each caller, a bit for everything that it calls, directly or not."""
    callers, callees = defaultdict(list), defaultdict(list)
    for caller, callee in pairs:
        callers[callee].append(caller)
        callees[caller].append(callee)
    # Kosaraju's algorithm gives the functions that call each other together, and after all that they call.
    seen: set[str] = set()
    order = [function for start in callers for function in _depth_first(callers, start, seen)]
    reach: dict[str, int] = {}
    seen.clear()
    for start in reversed(order):
        component, reached = list(_depth_first(callees, start, seen)), 0
        for callee in (callee for caller in component for callee in callees.get(caller, ())):
            reached |= reach.get(callee, 0) | 1 << bits.setdefault(callee, len(bits))
        if reached:
            reach.update(dict.fromkeys(component, reached))
    return reach


def is_subsumption_affordable(groups: Sequence[Group]) -> bool:
    """A transitive closure grows with the square of the functions."""
    callers = sum(len({caller for caller, _ in group.pairs}) for group in groups)
    callees = len({callee for group in groups for _, callee in group.pairs})
    return callers * callees <= _MOST_CLOSURE_BITS and callers * len(groups) <= _MOST_CLOSURE_COMPARISONS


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
    holders: dict[Call, int] = defaultdict(int)
    for number, group in enumerate(groups):
        for pair in group.pairs:
            holders[pair] |= 1 << number
    by_holders = defaultdict(list)
    for pair, mask in holders.items():
        by_holders[mask].append(pair)
    masks = {(1 << len(groups)) - 1}
    for mask in by_holders:
        masks |= {mask & other for other in masks}
        if len(masks) > MAX_CONCEPTS:
            return None
    extents = {mask: [number for number in range(len(groups)) if mask >> number & 1] for mask in masks}
    order = sorted(masks, key=lambda mask: (-mask.bit_count(), extents[mask]))
    above = [{i for i, other in enumerate(order) if other & mask == mask != other} for mask in order]
    return [
        Concept(
            extents[mask],
            frozenset(pair for having, pairs in by_holders.items() if having & mask == mask for pair in pairs),
            sorted(higher.difference(*(above[i] for i in higher))),
        )
        for mask, higher in zip(order, above, strict=True)
    ]

"""What `ranks` found, in a sentence."""

from collections.abc import Sequence
from statistics import fmean, median_low
from typing import NamedTuple

from gpuledger.analysis.differences import Comparison, Difference, Sample
from gpuledger.analysis.stragglers import Balance
from gpuledger.common.text import counted, listed
from gpuledger.common.units import duration, percent
from gpuledger.inputs.stacks import ROOT, SELF

_MOST_GROUPS_NAMED = 3
_LEAST_OVERLAP = 0.5
_SHORTEST_JOB_SECONDS = 60


class Verdict(NamedTuple):
    outcome: str
    """`differ`, `alike`, `too_few` or `single`."""
    sentence: str
    notes: Sequence[str] = ()


def of_groups(groups: Sequence[Sample], differences: Sequence[Sequence[Difference]]) -> Verdict:
    """Each group's `differences` are from the first."""
    usual = groups[0].members
    odd = [(group.members, found) for group, found in zip(groups[1:], differences[1:], strict=True)]
    if len(odd) == 1:
        members, found = odd[0]
        verb, subject = ("differs", "it") if len(members) == 1 else ("differ", "they")
        others = f"the other {len(usual):,} ranks" if len(usual) > len(members) else listed(usual)
        return Verdict("differ", f"{listed(members)} {verb} from {others}: {subject} {_clause(members, found)}.")
    named = odd[:_MOST_GROUPS_NAMED]
    clauses = [f"{listed(members)} {_clause(members, found)}" for members, found in named]
    more = f"; and {len(odd) - len(named)} more" if len(odd) > len(named) else ""
    count = sum(len(members) for members, _ in odd)
    others = f"the other {len(usual):,}" if len(usual) > 1 else usual[0]
    return Verdict("differ", f"{count:,} ranks differ from {others}, in {len(odd)} ways: {'; '.join(clauses)}{more}.")


def _clause(members: Sequence[str], differences: Sequence[Difference]) -> str:
    spends, its = ("spends", "its") if len(members) == 1 else ("spend", "their")
    (caller, callee), share, other_share, _ = differences[0]
    place = f"{caller} itself" if callee == SELF else callee if caller == ROOT else f"{callee}, called from {caller}"
    return f"{spends} {percent(share)} of {its} samples in {place}, against {percent(other_share)}"


def of_one_group(comparison: Comparison, min_difference: float) -> Verdict:
    totals = [process.total for process in comparison.processes]
    if len(totals) == 1:
        return Verdict("single", "There is only one process, and so nothing to compare: give a file for each rank.")
    typical, others = median_low(totals), len(totals) - 1
    samples = round(typical * comparison.run_length)
    each = f"{'' if min(totals) == max(totals) else 'about '}{counted(samples, 'sample')} each"
    hidden = comparison.resolution(typical, typical * others)
    if hidden <= _good_enough(min_difference):
        if comparison.overlap < _LEAST_OVERLAP:
            return Verdict(
                "too_few",
                f"The samples are too few to say whether the {len(totals):,} ranks differ: no one call stands out, "
                "but most samples end in a function that was seen in only one rank.",
                ["If the frames are bare addresses, record again with symbols."],
            )
        return Verdict(
            "alike",
            f"The {len(totals):,} ranks behave alike: with {each}, "
            f"a difference of {percent(hidden)} of the time in any call would most likely have shown.",
        )
    needed = next(
        n
        for n in (digit * 10**power for power in range(1, 12) for digit in (1, 2, 5))
        if comparison.resolution(runs := n / comparison.run_length, runs * others) <= _good_enough(min_difference)
    )
    missed = "any difference" if hidden == 1 else f"a difference of up to {percent(hidden)} of the time in one call"
    return Verdict(
        "too_few",
        f"The samples are too few to say whether the {len(totals):,} ranks differ: none stands out, "
        f"but {each} could hide {missed}.",
        [f"Record about {needed:,} samples of each rank."],
    )


def _good_enough(min_difference: float) -> float:
    """The resolution from which seeing no difference means that there is none to speak of."""
    return min(2 * min_difference, (1 + min_difference) / 2)


def thinly_sampled(comparison: Comparison, usual: Sample, min_difference: float) -> list[str]:
    """The members of the usual group that have far fewer samples than the rest, and too few to judge."""
    members = set(usual.members)
    typical = median_low(process.total for process in comparison.processes)
    return [
        name
        for (name,), _, total in comparison.processes
        if name in members
        and total < typical / 2
        and comparison.resolution(total, usual.total) > _good_enough(min_difference)
    ]


def of_gpus(balance: Balance, seconds: float) -> Verdict:
    shares, lagging = balance.busy_share, balance.stragglers
    busiest = max(shares, key=shares.__getitem__)
    if seconds < _SHORTEST_JOB_SECONDS:
        return Verdict(
            "too_few", f"The readings are too few to say whether its GPUs differ: they cover {duration(seconds)}."
        )
    if lagging:
        low, high = (percent(edge(shares[name] for name in lagging)) for edge in (min, max))
        verb, busy = "lags" if len(lagging) == 1 else "lag", low if low == high else f"{low} to {high}"
        against = f"against {percent(shares[busiest])} for {busiest}"
        return Verdict("differ", f"{listed(lagging)} {verb}: busy {busy} of the time, {against}.")
    if len(balance.groups) > 1:
        odd = [name for group in sorted(balance.groups, key=len, reverse=True)[1:] for name in group]
        return Verdict("differ", f"No GPU lags far behind, but the activity of {listed(odd)} differs from the rest.")
    if not shares[busiest]:
        return Verdict("alike", f"None of the {len(shares):,} GPUs did any work.")
    mean = percent(fmean(shares.values()))
    return Verdict("alike", f"The {len(shares):,} GPUs behave alike, and are busy {mean} of the time.")

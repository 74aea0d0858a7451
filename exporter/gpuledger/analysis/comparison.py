"""Whether two periods can be compared."""

from collections import Counter
from statistics import median

from gpuledger.analysis.coverage import Coverage
from gpuledger.common.text import listed
from gpuledger.common.units import share_at_least
from gpuledger.history.records import NodeName
from gpuledger.history.totals import Totals

_LEAST_OBSERVED = 0.2
_MOST_MOVED = 0.05
"""The share of the observed GPU time that may lie on other nodes than in the other period."""


def obstacle(now: Coverage, before: Coverage, held_now: Totals, held_before: Totals) -> str | None:
    """Why they cannot be, as a clause."""
    for name, coverage, held in (("the period before", before, held_before), ("this period", now, held_now)):
        if coverage.observed_share < _LEAST_OBSERVED:
            return f"{_only(coverage.observed_share)} of {name} was observed"
        if not held.held:
            return f"no such job held a GPU in {name}"
        if (measured := 1 - held.unmeasured / held.held) < _LEAST_OBSERVED:
            return f"{_only(measured)} of the allocated time in {name} was measured"
    return _other_nodes(now, before)


def _only(share: float) -> str:
    return "none" if share < 1e-9 else "next to none" if share < 0.001 else f"only {share_at_least(share)}"


def _other_nodes(now: Coverage, before: Coverage) -> str | None:
    shares = _shares(now, now), _shares(before, now)
    if (shares[0] - shares[1]).total() <= _MOST_MOVED:
        return None
    # Every node's share grows when another's shrinks, so the cause is in those that differ from the usual growth.
    usual = median([shares[0][node] / shares[1][node] for node in shares[0] & shares[1]] or [1])
    changes = {node: abs(shares[0][node] - usual * shares[1][node]) for node in shares[0] | shares[1]}
    largest = max(changes.values())
    names = sorted(node[1] for node, change in changes.items() if change >= largest / 4)
    counts = [each.gpus - sum(node.gpus for node in each.silent) for each in (before, now)]
    if counts[0] != counts[1]:
        return (
            f"{counts[1]:,} GPUs were observed in this period and {counts[0]:,} before it, because of {listed(names)}"
        )
    return f"{listed(names)} {'was' if len(names) == 1 else 'were'} not observed alike in the two periods"


def _shares(coverage: Coverage, now: Coverage) -> Counter[NodeName]:
    seconds = _seconds(coverage, now)
    whole = seconds.total()
    return Counter({node: own / whole for node, own in seconds.items()})


def _seconds(coverage: Coverage, now: Coverage) -> Counter[NodeName]:
    """Those observed, by the name that each node has now."""
    present = {node.record[:2]: node.record for node in now.nodes if node.gpus}
    homes = {card.uuid: name for name, record in present.items() for card in record.cards}
    seconds: Counter[NodeName] = Counter()
    for node in coverage.nodes:
        name = node.record[:2]
        if name not in present:
            name = next((homes[card.uuid] for card in node.record.cards if card.uuid in homes), name)
        seconds.update({name: node.observed})
    return seconds

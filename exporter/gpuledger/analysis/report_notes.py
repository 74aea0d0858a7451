"""What a report does not know, in sentences."""

import math
from collections.abc import Iterator

from gpuledger.analysis.coverage import Coverage, Gap
from gpuledger.common import units
from gpuledger.common.text import counted, listed
from gpuledger.history.grouping import GroupedTotals
from gpuledger.history.periods import LEAST_GAP_SECONDS
from gpuledger.inputs.times import Clock

SIMULATED = "Simulated data: these GPUs, jobs and users do not exist."
_GAPS_TOLD = 3
_WORTH_TELLING = 0.01
_GAP_SENTENCES = {
    "scrape": "Prometheus has a gap of about {length} for {nodes}, from {since}. Hours in it may be missing here; "
    "a node's ledger.db has them if its daemon ran.",
    "start": "The records of {nodes} begin at {until}. The gap of {length} before that is not counted.",
    "end": "The records of {nodes} end at {since}. The gap of {length} after that is not counted.",
    "behind": "The hub has nothing from {nodes} after {since}. The {length} since then count as unknown.",
    "hole": "The records of {nodes} have a gap of about {length}, from {since}, which is not counted.",
    "outage": "There was an outage of about {length} on {nodes}, from {since}: the daemon was down, or a GPU could "
    "not be read. Jobs that came and went in it are missing.",
}


def on_coverage(coverage: Coverage, clock: Clock) -> Iterator[str]:
    yield from _on_silent_nodes(coverage, clock)
    yield from on_gaps(coverage, clock)


def on_gaps(coverage: Coverage, clock: Clock) -> Iterator[str]:
    shared = sorted(_shared(coverage.gaps()), key=lambda gaps: -sum(gap.period.seconds for gap in gaps))
    for gaps in shared[:_GAPS_TOLD]:
        kind, period, _ = gaps[0]
        times = {"since": clock.show(period.since), "until": clock.show(period.until)}
        nodes = listed(sorted({gap.node for gap in gaps}))
        yield _GAP_SENTENCES[kind].format(length=units.duration(round(period.seconds)), nodes=nodes, **times)
    if rest := [gap for gaps in shared[_GAPS_TOLD:] for gap in gaps]:
        nodes = listed(sorted({gap.node for gap in rest}))
        yield f"The report's JSON lists {counted(len(rest), 'more gap')}, on {nodes}."
    unread = {
        node.name: node.unobserved
        for node in coverage.nodes
        if node.name and not (node.gaps or node.is_silent) and node.unobserved >= LEAST_GAP_SECONDS * (node.gpus or 1)
    }
    if unread:
        yield f"{units.amount(sum(unread.values()) / 3600)} GPU-hours were not observed on {listed(sorted(unread))}."


def _on_silent_nodes(coverage: Coverage, clock: Clock) -> Iterator[str]:
    if not (silent := [node for node in coverage.silent if node.name]):
        return
    names, gpus = listed(sorted({node.name for node in silent})), counted(sum(node.gpus for node in silent), "GPU")
    last = max(node.record.recorded.until for node in silent)
    sentence = f"Nothing was observed on {names} ({gpus}) in this period, so any jobs there are missing."
    if -math.inf < last <= coverage.period.since:
        sentence += f" The last record is from {clock.show(last)}."
        sentence += " A node that is gone for good " + (
            "can be retired with `gpuledger hub retire`."
            if any(node.record.is_awaited for node in silent)
            else "belongs under retired_nodes in site.yml."
        )
    yield sentence


def _shared(gaps: list[Gap]) -> list[list[Gap]]:
    """Nodes that share a gap, as when Prometheus itself was down, get one sentence."""
    groups: list[list[Gap]] = []
    for gap in gaps:
        first = groups[-1][0] if groups else None
        if first and first.kind == gap.kind and math.dist(first.period, gap.period) < LEAST_GAP_SECONDS:
            groups[-1].append(gap)
        else:
            groups.append([gap])
    return groups


def on_stuck(hours: float) -> str:
    return (
        f"{units.amount(hours)} of the busy GPU-hours were probably stuck: a kernel ran for long "
        "with little power and no memory traffic. They count as waste, and not towards efficiency."
    )


def on_jobs(grouped: GroupedTotals) -> Iterator[str]:
    total = grouped.total()
    if grouped.unseen_seconds > 0.001 * total.held:
        yield f"{grouped.unseen_seconds / 3600:.2f} GPU-hours are of jobs that came and went between scrapes."
    if total.unmeasured >= _WORTH_TELLING * total.held:
        yield (
            f"{units.amount(total.unmeasured / 3600)} of the allocated GPU-hours are unmeasured: nothing tells whether "
            "the GPU worked. Efficiency and dormant hours are of the measured time alone."
        )
    if total.stuck >= _WORTH_TELLING * total.held:
        yield on_stuck(total.stuck / 3600)
    if total.metered and total.unmetered >= _WORTH_TELLING * total.held:
        yield f"Energy leaves out {units.amount(total.unmetered / 3600)} GPU-hours on cards that do not report it."

"""A requeued job's runs, which follow one another on the same node or on others."""

from gpuledger.history.records import UsageRecord


def runs_of(parts: list[UsageRecord]) -> list[list[UsageRecord]]:
    """One job's uses by run, the earliest first. What several nodes booked at the same time is one run."""
    on_nodes: dict[tuple[str, float], list[UsageRecord]] = {}
    for use in parts:
        on_nodes.setdefault((use.node, use.run_started), []).append(use)
    if len(on_nodes) == 1:
        return [parts]
    runs: list[list[UsageRecord]] = []
    ends: dict[str, float] = {}
    for uses in sorted(on_nodes.values(), key=lambda uses: min(use.since for use in uses)):
        if runs and _continues(runs[-1], ends, uses):
            runs[-1] += uses
        else:
            runs.append(uses)
            ends = {}
        ends[uses[0].node] = max(use.until for use in uses)
    return runs


def _continues(run: list[UsageRecord], ends: dict[str, float], uses: list[UsageRecord]) -> bool:
    """`ends` has, for each of the run's nodes, when it was last there."""
    first, since = uses[0], min(use.since for use in uses)
    if first.node not in ends:
        # With no grant, a job is seen on a node only while it works there.
        return since < max(ends.values()) or all(use.source == "process" for use in uses)
    # Accounts that were opened anew, as after a full disk, go on where the old ones stop.
    before = [use for use in run if use.node == first.node]
    return since <= ends[first.node] and any(_place_and_payer(use) == _place_and_payer(first) for use in before)


def _place_and_payer(use: UsageRecord) -> tuple[str, ...]:
    return use.uuid, use.mig, use.account, use.partition

"""One run of a job, with each stretch of each GPU beside what its node's host and other GPUs did meanwhile."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gpuledger.analysis.diagnosis.hosts import HostLoad, NodeHost
from gpuledger.analysis.diagnosis.rates import Rate
from gpuledger.history.records import HostRecord, UsageRecord
from gpuledger.inputs.times import Period


class Gpu(NamedTuple):
    name: str
    uses: Sequence[UsageRecord]
    """In order."""
    power_limit_watts: float | None = None
    stuck_since: float | None = None
    """By its stretches, for books that have no stuck time."""
    xids: Sequence[int] = ()
    """The hardware's faults."""

    def total(self, name: str) -> float:
        return float(sum(getattr(use, name) for use in self.uses))


class NodeLoad(NamedTuple):
    host: HostLoad
    gpus: int
    busy_gpus: float
    """How many were in a kernel, on average. CUDA may have spun as many cores just to wait for them."""


class Stretch(NamedTuple):
    gpu: Gpu
    use: UsageRecord
    node: NodeLoad

    @property
    def measured(self) -> float:
        return self.use.busy + self.use.idle

    @property
    def busy_share(self) -> float:
        return self.use.busy / self.measured

    @property
    def power_share(self) -> float | None:
        use, limit = self.use, self.gpu.power_limit_watts
        return use.joules / use.held / limit if use.joules and limit and not use.mig else None


def busy_share(gpu: Gpu) -> Rate:
    measured = (use for use in gpu.uses if use.busy + use.idle)
    return Rate((u.since, u.until, (u.until - u.since) * u.busy / (u.busy + u.idle)) for u in measured)


def life_of(gpus: Sequence[Gpu]) -> Period:
    return Period(min(gpu.uses[0].since for gpu in gpus), max(gpu.uses[-1].until for gpu in gpus))


class Run:
    def __init__(self, gpus: Sequence[Gpu], hosts: Sequence[HostRecord]) -> None:
        self.gpus, self.life = gpus, life_of(gpus)
        self._on_nodes: dict[str, list[Gpu]] = defaultdict(list)
        for gpu in gpus:
            self._on_nodes[gpu.uses[0].node].append(gpu)
        records: dict[str, list[HostRecord]] = defaultdict(list)
        for record in hosts:
            records[record.node].append(record)
        self.hosts = [NodeHost(node, records[node], life_of(own)) for node, own in self._on_nodes.items()]

    def stretches(self) -> Iterator[Stretch]:
        """Those that were measured. One whose only work may be the job's own under another name is left out."""
        for host in self.hosts:
            gpus = self._on_nodes[host.node]
            shares, loads = [busy_share(gpu) for gpu in gpus], dict[Period, NodeLoad]()
            for gpu in gpus:
                for use in gpu.uses:
                    if use.busy or (use.idle and (use.other_work_at is None or use.since >= use.other_work_at)):
                        period = Period(use.since, use.until)
                        if period not in loads:
                            busy = [share for rate in shares if (share := rate.over(period)) is not None]
                            loads[period] = NodeLoad(host.load(period), max(1, len(busy)), sum(busy))
                        yield Stretch(gpu, use, loads[period])


def runs_with_hosts(runs: Sequence[Sequence[Gpu]], hosts: Sequence[HostRecord]) -> list[Run]:
    """A host's record goes to the last run that had begun on its node, since it can be booked after that run's end."""
    starts: Mapping[str, dict[int, float]] = defaultdict(dict)
    for number, gpus in enumerate(runs):
        for first in (gpu.uses[0] for gpu in gpus):
            starts[first.node][number] = min(first.since, starts[first.node].get(number, first.since))
    own: list[list[HostRecord]] = [[] for _ in runs]
    for record in hosts:
        if there := starts[record.node]:
            begun = (number for number, since in there.items() if since <= record.until)
            own[max(begun, default=min(there))].append(record)
    return [Run(gpus, records) for gpus, records in zip(runs, own, strict=True)]

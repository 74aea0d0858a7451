"""The records. Time is in GPU-seconds, in which a MIG instance or a shared card counts by its share."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from gpuledger.inputs.times import Period


class UsageRecord(NamedTuple):
    """One job's use of one device over one stretch of time."""

    jobid: str
    """Empty for jobs that came and went while Prometheus could not scrape."""
    user: str
    cluster: str
    account: str
    partition: str
    app: str
    model: str
    scheduler: str
    array_id: str
    node: str
    uuid: str
    mig: str
    source: str
    since: float
    until: float
    busy: float
    idle: float
    unmeasured: float
    dormant: float
    joules: float | None
    memory_active: float
    peak_bytes: float | None
    other_work_at: float | None = None
    """When the device last did work in this run that may be the job's and is not seen as its kernels."""
    run_started: float = 0.0
    """Tells a job's runs on one node apart."""
    quiet: float | None = None
    """How long the job had done nothing on the device at `until`, where that is known."""
    stuck: float = 0.0
    """A part of `busy`."""
    sm_active: float = 0.0
    """This and the rest may be left at 0 except in one job's history."""
    tensor_active: float = 0.0
    overheated: float = 0.0
    braked: float = 0.0
    account_source: str = ""
    """`environment` where the user could have chosen the account and the partition."""
    share: float = 0.0
    """The device's share of its card, or 0 where the source does not keep it."""
    profile: str = ""
    """A MIG instance's. Only a hub keeps this and the QOS."""
    qos: str = ""
    memory_bytes: float | None = None
    """In one job's history from a hub or a ledger: what it had of the device's memory in this stretch."""

    @property
    def held(self) -> float:
        return self.busy + self.idle + self.unmeasured


class DeviceInfo(NamedTuple):
    """A card, or one of its MIG instances."""

    node: str
    gpu: int
    uuid: str
    model: str
    memory_bytes: float | None = None
    power_limit_watts: float | None = None
    mig: str = ""
    profile: str = ""
    share: float = 1.0
    """0 for a card that is split into instances."""
    simulated: bool = False


JobName = tuple[str, ...]
"""The first three fields of a UsageRecord: a job's ID, user and cluster."""


class Fault(NamedTuple):
    job: JobName
    uuid: str
    xid: int


class HostRecord(NamedTuple):
    """One job's use of one node's host over one stretch of time. Times are seconds, and None is "not measured".

    A stretch of no length holds what was counted before the job was first read.
    """

    job: JobName
    node: str
    since: float
    until: float
    cpu: float | None = None
    oom_kills: float | None = None
    read_bytes: float | None = None
    written_bytes: float | None = None
    cpu_pressure: float | None = None
    memory_pressure: float | None = None
    io_pressure: float | None = None
    blocked: float | None = None
    cores: float | None = None
    """This and the rest are as they stood at its end."""
    memory_bytes: float | None = None
    memory_peak_bytes: float | None = None
    memory_limit_bytes: float | None = None


class JobHistory(NamedTuple):
    stretches: list[UsageRecord]
    faults: list[Fault]
    running: set[JobName]


Steps = list[dict[str, float]]
"""The seconds in each state, for each of the equal parts of a period."""
NodeName = tuple[str, str]
"""A cluster, and a node in it."""


class KnownCard(NamedTuple):
    uuid: str
    gpu: int | str
    """Its index, which a replacement takes over."""
    model: str
    since: float
    """When its records on this node began."""


class NodeCapacity(NamedTuple):
    """What one ledger, or one of Prometheus's targets, knows of a period."""

    cluster: str
    node: str
    cards: list[KnownCard]
    steps: dict[str, Steps]
    """By GPU model."""
    recorded: Period
    """From its first record to its last, as far as they lie near the period. It may end before the period."""
    gaps: Sequence[Period] = ()
    """Where it has no record in between."""
    outages: Sequence[Period] = ()
    """Where it booked a card's time as `unknown`."""
    is_scraped: bool = False
    joules: Mapping[str, float] | None = None
    """By GPU model, for those that have a meter. Only `History.node_totals` need give it."""
    is_awaited: bool = False
    """A hub expects more of it, and has counted the time after its last record as `unknown`."""
    is_retired: bool = False

    def seconds(self, *states: str) -> float:
        return sum(step[state] for steps in self.steps.values() for step in steps for state in states)


class MissingNode(NamedTuple):
    """One that a hub expects, and that is absent or behind."""

    node: str
    cluster: str
    gpus: int | None
    """None if it has never answered."""
    last_record: float | None
    cause: str


class Capacity(NamedTuple):
    """What all cards did, held or not."""

    steps: Steps
    cards: set[tuple[str, ...]]
    simulated: bool
    gaps: list[tuple[str, Period]]
    """Where a node was not scraped for over an hour."""
    nodes: Sequence[NodeCapacity] = ()
    """The same node by node, and with the nodes that fell silent before the period."""


def added(series: Iterable[Steps], count: int, states: Sequence[str]) -> Steps:
    """Step by step. Each has `count` steps."""
    sums = [dict.fromkeys(states, 0.0) for _ in range(count)]
    for steps in series:
        for whole, step in zip(sums, steps, strict=True):
            for state in states:
                whole[state] += step[state]
    return sums


class DeviceStatus(NamedTuple):
    """A device now, with one of its holders or with none."""

    device: DeviceInfo
    up: bool = True
    utilization: float | None = None
    memory_used_bytes: float | None = None
    power_watts: float | None = None
    jobid: str = ""
    user: str = ""
    app: str = ""
    array_id: str = ""
    is_granted: bool = False
    held_seconds: float | None = None
    efficiency: float | None = None
    quiet_seconds: float | None = None
    unmeasured_seconds: float = 0.0
    is_measured: bool = True
    """False if nothing tells whether the holder works now."""
    is_holder_known: bool = True
    """False while the node's jobs cannot be read, or a process on an unheld card cannot be traced."""
    stuck_seconds: float = 0.0
    """How long the holder has looked stuck on the device; 0 until that has lasted long enough to count."""

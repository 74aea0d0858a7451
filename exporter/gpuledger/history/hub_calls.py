"""How a History's answers travel from a hub as JSON. A record is the list of its fields."""

from collections.abc import Iterable
from typing import Any

from gpuledger.history.grouping import GroupedTotals
from gpuledger.history.policy_records import Entry, Pending, PolicyRecord
from gpuledger.history.records import (
    Capacity,
    DeviceInfo,
    DeviceStatus,
    Fault,
    HostRecord,
    JobHistory,
    KnownCard,
    MissingNode,
    NodeCapacity,
    NodeName,
    UsageRecord,
)
from gpuledger.history.scheduler_records import (
    Difference,
    Downtime,
    FreeTime,
    Queue,
    ScheduledRun,
    SchedulerRecords,
    SchedulerView,
    Unknown,
)
from gpuledger.inputs.times import Period

PATH = "/api/v1/history"
KEEP_PATH, POLICY_PATH = "/api/v1/keep", "/api/v1/policy"
MOST_JOBS_IN_DETAIL = 200
MOST_IDS = 10_000
"""For more jobs than these, all of the period's records are read."""
OF_PRICES = ("prices", "price_per_gpu_hour", "currency", "charge_faulty_gpus")
END = "end"
"""The last line of `uses` and `host_totals`, which come in lines. Without it the answer was cut short."""


def plain(value: GroupedTotals | Iterable[object]) -> object:
    """For what the json module cannot write by itself."""
    return value.as_plain() if isinstance(value, GroupedTotals) else list(value)


def record(kind: Any, fields: list[Any]) -> Any:
    """A newer hub may have appended fields."""
    return kind(*fields[: len(kind._fields)])


def host(sent: list[Any]) -> HostRecord:
    found: HostRecord = record(HostRecord, [tuple(sent[0]), *sent[1:]])
    return found


def hosts(sent: Any) -> list[HostRecord]:
    return list(map(host, sent))


def totals(sent: Any) -> GroupedTotals:
    grouped = GroupedTotals(())
    grouped.add_plain(sent)
    return grouped


def faults(sent: Any) -> list[Fault]:
    return [Fault(tuple(job), uuid, xid) for job, uuid, xid in sent]


def stretches(sent: Any) -> list[UsageRecord]:
    return [record(UsageRecord, use) for use in sent]


def policy_record(sent: Any) -> PolicyRecord:
    found: PolicyRecord = record(PolicyRecord, sent)
    return found._replace(entries=[record(Entry, e) for e in sent[2]], pending=[record(Pending, p) for p in sent[3]])


def job(sent: Any) -> JobHistory:
    uses, found, running = sent
    return JobHistory(stretches(uses), faults(found), set(map(tuple, running)))


def scheduled(sent: Any) -> SchedulerRecords | None:
    if sent is None:
        return None
    read = {cluster: list(map(Period._make, periods)) for cluster, periods in sent[1].items()}
    return SchedulerRecords([record(ScheduledRun, run) for run in sent[0]], read)


def scheduler_view(sent: Any) -> SchedulerView | None:
    if sent is None:
        return None
    view: SchedulerView = record(SchedulerView, sent)
    kinds = {"free": FreeTime, "downtime": Downtime, "queues": Queue, "unknown": Unknown, "largest": Difference}
    lists: dict[str, Any] = {name: [record(kind, each) for each in getattr(view, name)] for name, kind in kinds.items()}
    return view._replace(**lists)


def _node(sent: Any) -> NodeCapacity:
    node: NodeCapacity = record(NodeCapacity, sent)
    return node._replace(
        cards=[record(KnownCard, card) for card in sent[2]],
        recorded=Period(*node.recorded),
        gaps=[Period(*gap) for gap in node.gaps],
        outages=[Period(*outage) for outage in node.outages],
    )


def nodes(sent: Any) -> list[NodeCapacity]:
    return list(map(_node, sent))


def node_names(sent: Any) -> set[NodeName]:
    return set(map(tuple, sent))


def capacity(sent: Any) -> Capacity:
    steps, cards, simulated, _, of_nodes = sent
    return Capacity(steps, set(map(tuple, cards)), simulated, [], nodes(of_nodes))


def missing(sent: Any) -> list[MissingNode]:
    return [record(MissingNode, node) for node in sent]


def devices(sent: Any) -> list[DeviceInfo]:
    return [record(DeviceInfo, device) for device in sent]


def seats(sent: Any) -> list[DeviceStatus]:
    return [record(DeviceStatus, [record(DeviceInfo, device), *rest]) for device, *rest in sent]

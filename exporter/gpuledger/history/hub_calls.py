"""How a History's answers travel from a hub as JSON. A record is the list of its fields."""

from collections.abc import Callable, Iterable
from typing import Any

from gpuledger.history.grouping import GroupedTotals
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
    UsageRecord,
)
from gpuledger.inputs.times import Period

PATH = "/api/v1/history"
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


def _totals(sent: Any) -> GroupedTotals:
    grouped = GroupedTotals(())
    grouped.add_plain(sent)
    return grouped


def _job(sent: Any) -> JobHistory:
    stretches, faults, running = sent
    found = [Fault(tuple(job), uuid, xid) for job, uuid, xid in faults]
    return JobHistory([record(UsageRecord, use) for use in stretches], found, set(map(tuple, running)))


def _node(sent: Any) -> NodeCapacity:
    node: NodeCapacity = record(NodeCapacity, sent)
    return node._replace(
        cards=[record(KnownCard, card) for card in sent[2]],
        recorded=Period(*node.recorded),
        gaps=[Period(*gap) for gap in node.gaps],
        outages=[Period(*outage) for outage in node.outages],
    )


def _capacity(sent: Any) -> Capacity:
    steps, cards, simulated, _, nodes = sent
    return Capacity(steps, set(map(tuple, cards)), simulated, [], list(map(_node, nodes)))


DECODERS: dict[str, Callable[[Any], Any]] = {
    "totals": _totals,
    "names": set,
    "trend": list,
    "nodes_of": lambda sent: set(map(tuple, sent)),
    "missing": lambda sent: [record(MissingNode, node) for node in sent],
    "job": _job,
    "hosts": lambda sent: list(map(host, sent)),
    "capacity": _capacity,
    "node_totals": lambda sent: list(map(_node, sent)),
    "devices": lambda sent: [record(DeviceInfo, device) for device in sent],
    "seats": lambda sent: [record(DeviceStatus, [record(DeviceInfo, device), *rest]) for device, *rest in sent],
}
"""By the name of the call."""

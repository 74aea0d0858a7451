"""Finds the books' nodes among Prometheus's targets, by their cards: a target may be an alias or an address."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpuledger.history.client import Labels, pick
from gpuledger.history.prometheus_nodes import node_name
from gpuledger.history.records import DeviceInfo
from gpuledger.history.window import Target


class Node(NamedTuple):
    name: str
    targets: tuple[Target, ...]
    """More than one if it was relabelled."""
    uuids: frozenset[str]
    is_in_books: bool


class Nodes:
    def __init__(self, devices: Iterable[DeviceInfo], scraped_cards: Iterable[Labels]) -> None:
        owners, cards = defaultdict[str, set[str]](set), defaultdict[Target, set[str]](set)
        for device in devices:
            owners[device.uuid].add(device.node)
        for labels in scraped_cards:
            cards[pick(labels)].add(labels.get("uuid", ""))
        self._by_name: dict[str, list[Node]] = defaultdict(list)
        self._others = []
        for target, uuids in sorted(cards.items()):
            if name := _owner(target, Counter(name for uuid in uuids for name in owners.get(uuid, ()))):
                self._join(Node(name, (target,), frozenset(uuids), True))
            else:
                self._others.append(Node(node_name(target), (target,), frozenset(uuids), False))
        self.never_scraped = sorted({name for names in owners.values() for name in names} - self._by_name.keys())

    def _join(self, node: Node) -> None:
        """Two clusters can each have a node of one name. Their cards tell them apart."""
        named = self._by_name[node.name]
        for same in [other for other in named if other.uuids & node.uuids]:
            named.remove(same)
            node = node._replace(targets=same.targets + node.targets, uuids=same.uuids | node.uuids)
        named.append(node)

    def __iter__(self) -> Iterator[Node]:
        yield from (node for named in self._by_name.values() for node in named)
        yield from self._others

    def find(self, name: str, uuids: Iterable[str]) -> Node | None:
        """The one that has any of these cards."""
        return next((node for node in self._by_name.get(name, ()) if not node.uuids.isdisjoint(uuids)), None)


def _owner(target: Target, shared: Counter[str]) -> str | None:
    """Of the nodes that have had some of its cards, the one of its name, or else the one that has had the most."""
    host = node_name(target)
    for name in (host, *(name for name in shared if name.partition(".")[0] == host.partition(".")[0])):
        if name in shared:
            return name
    most = [name for name, count in shared.items() if count == max(shared.values())]
    return most[0] if len(most) == 1 else None

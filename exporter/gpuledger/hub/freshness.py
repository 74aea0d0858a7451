"""Which nodes the hub expects, and how far behind each is."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from gpuledger.analysis.coverage import is_retired
from gpuledger.history.periods import STALE_SECONDS
from gpuledger.hub.schema import cards, nodes
from gpuledger.ledger.accounts import SECOND

FRESH, BEHIND, ABSENT, RETIRED, IMPORTED = "fresh", "behind", "absent", "retired", "imported"
STATES = (FRESH, BEHIND, ABSENT, RETIRED, IMPORTED)
_MISSED_POLLS, _SLACK = 3, 10 * SECOND


class NodeState(NamedTuple):
    id: int
    name: str
    cluster: str
    address: str | None
    state: str
    cause: str
    until: int | None
    is_failing: bool
    is_verified: bool
    simulated: bool
    cards: set[int]
    """Those of which more is expected."""

    @property
    def is_missing(self) -> bool:
        return self.state in (BEHIND, ABSENT)


def of_nodes(db: Connection, now: int, retired: tuple[str, ...] = (), cluster: str | None = None) -> list[NodeState]:
    """`retired` are the names in site.yml."""
    rows = db.execute(select(nodes).order_by(nodes.c.cluster, nodes.c.name)).mappings().all()
    own, successors = _cards_in_place(db), {(row["cluster"], row["name"]) for row in rows if row["hub"]}
    found = []
    for row in (row for row in rows if cluster in (None, row["cluster"])):
        has_left = not row["hub"] and ((row["cluster"], row["name"]) in successors or not own[row["id"]])
        if row["retired_at"] or is_retired(row["name"], retired) or (row["address"] and has_left):
            state, cause = RETIRED, ""
        else:
            state, cause = _state(row, now)
        known = {name: row[name] for name in NodeState._fields if name in row}
        found.append(NodeState(state=state, cause=cause, is_failing=bool(row["error"]), cards=own[row["id"]], **known))
    return found


def _cards_in_place(db: Connection) -> dict[int, set[int]]:
    """By node. A card that a node cannot read has moved if another node has it."""
    current = ~cards.c.is_gone & ~cards.c.is_retired
    rows = db.execute(select(cards.c.id, cards.c.node, cards.c.uuid, cards.c.is_present).where(current)).all()
    present, found = {row.uuid for row in rows if row.is_present}, defaultdict(set)
    for card, node, uuid, is_present in rows:
        if is_present or uuid not in present:
            found[node].add(card)
    return found


def _state(node: Mapping[Any, Any], now: int) -> tuple[str, str]:
    if node["address"] is None:
        return IMPORTED, ""
    if node["until"] is None:
        return ABSENT, node["error"] or "it has not been polled yet"
    if not node["hub"]:
        return BEHIND, "it is no longer a target; if it is gone for good, run `gpuledger hub retire`"
    if node["error"]:
        return BEHIND, node["error"]
    if now - (node["polled_at"] or 0) > _MISSED_POLLS * node["poll_interval"] + _SLACK:
        return BEHIND, "no hub has polled it lately"
    if node["caught_up_at"] != node["polled_at"]:
        return BEHIND, "the hub is still fetching its history"
    if node["polled_at"] - node["until"] > STALE_SECONDS * SECOND:
        return BEHIND, "it answers, but its ledger stands still: its disk may be full, or its clock behind"
    return FRESH, ""

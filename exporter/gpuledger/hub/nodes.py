"""Which node a page belongs to. A target decides that, and never what the page says of itself."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, and_, bindparam, select, true

from gpuledger.common.errors import Problem
from gpuledger.common.text import listed, printable
from gpuledger.feed.records import Page
from gpuledger.hub import summaries
from gpuledger.hub.database import Database
from gpuledger.hub.schema import cards, node_status, nodes
from gpuledger.hub.targets import Target

Row = dict[str, Any]
_BLANK = {"cursor": "", "error": "", "simulated": False, "is_verified": False}
_IS_TARGET = and_(nodes.c.address == bindparam("at"), nodes.c.cluster == bindparam("of"))
_OF_TARGET = select(nodes).where(_IS_TARGET).with_for_update()
_A_CARD_WITH_HISTORY = select(cards.c.id).where(cards.c.node == bindparam("of"), cards.c.until.is_not(None)).limit(1)
_UPDATE = nodes.update().where(nodes.c.id == bindparam("row"))


class Poll(NamedTuple):
    hub: str
    target: Target
    at: int
    """When the request was sent."""
    interval: int
    is_verified: bool = False
    cursor: str | None = None
    """The one that was sent."""


class NotListed(Problem):
    """Another hub may have dropped a target that both had, or the database may have been restored."""


def set_targets(database: Database, hub: str, targets: Collection[Target], interval: int) -> dict[Target, str]:
    """Returns each one's cursor."""
    with database.writing() as db:
        rows = db.execute(select(nodes).where(nodes.c.address.is_not(None)))
        known = {(row.address, row.cluster): row for row in rows}
        cursors, own = {}, {"hub": hub, "poll_interval": interval}
        for target in sorted(targets):
            if (row := known.pop(target[:2], None)) is None:
                db.execute(nodes.insert(), _BLANK | own | _place(target) | {"name": target.address})
            elif (row.hub, row.poll_interval) != (hub, interval):
                db.execute(_UPDATE, own | {"row": row.id})
            cursors[target] = row.cursor if row else ""
        _unlist(db, [row.id for row in known.values() if row.hub == hub])
    return cursors


def _place(target: Target) -> Row:
    return {"address": target.address, "cluster": target.cluster}


def _unlist(db: Connection, ids: Iterable[int]) -> None:
    """One that has delivered nothing is forgotten. Any other stays expected until it is retired."""
    for number in ids:
        if _has_history(db, number):
            db.execute(nodes.update().where(nodes.c.id == number).values(hub=None, error=""))
            db.execute(cards.update().where(cards.c.node == number).values(is_present=False, presented_at=0))
        else:
            _forget(db, number)


def _has_history(db: Connection, node: int) -> bool:
    return bool(db.scalar(_A_CARD_WITH_HISTORY, {"of": node}))


def _forget(db: Connection, node: int) -> None:
    for column in (cards.c.node, node_status.c.node, nodes.c.id):
        db.execute(column.table.delete().where(column == node))


def of_target(db: Connection, poll: Poll, page: Page) -> Row:
    """A new target carries on the history of a node that is no target any more, if it is that node."""
    found = db.execute(_OF_TARGET, {"at": poll.target.address, "of": poll.target.cluster}).mappings().first()
    if found is None or found["hub"] is None:
        raise NotListed("it is no longer a target")
    if _has_history(db, found["id"]) or not (former := _same_node(db, page, nodes.c.hub.is_(None))):
        return dict(found)
    _forget(db, found["id"])
    taken_over = _place(poll.target) | {"hub": poll.hub, "poll_interval": poll.interval}
    db.execute(_UPDATE, taken_over | {"row": former["id"]})
    if former["cluster"] != poll.target.cluster:
        summaries.drop_all(db)
    return former | taken_over


def of_file(db: Connection, cluster: str | None, page: Page) -> Row:
    if found := _same_node(db, page, true()):
        return found
    if cluster is None:  # that of its namesake or, on a site with one cluster, that one
        clusters = set(db.scalars(select(nodes.c.cluster).where(nodes.c.name == page.node)))
        clusters = clusters or set(db.scalars(select(nodes.c.cluster).distinct()))
        if len(clusters) > 1:
            raise Problem(f"the hub does not know its node: give --cluster {listed(sorted(map(repr, clusters)), 'or')}")
        cluster = min(clusters, default="")
    row = _BLANK | {"cluster": cluster, "name": page.node}
    return dict(db.execute(nodes.insert().returning(nodes), row).mappings().one())


def _same_node(db: Connection, page: Page, among: ColumnElement[bool]) -> Row | None:
    """It has the account of a card that is there, or one of the GPUs and the name. A clone has neither."""
    here = {(card.uuid, card.first_seen) for card in page.cards if card.is_present}
    query = select(nodes, cards.c.uuid, cards.c.first_seen, cards.c.is_present).join(cards, cards.c.node == nodes.c.id)
    rows = db.execute(query.where(cards.c.uuid.in_({card.uuid for card in page.cards}), among)).mappings()
    marks = [((r["uuid"], r["first_seen"]) in here, r["name"] == page.node, r["is_present"], -r["id"], r) for r in rows]
    best = max((mark for mark in marks if any(mark[:2])), key=lambda mark: mark[:-1], default=None)
    return {column.name: best[-1][column.name] for column in nodes.c} if best else None


def note_page(db: Connection, node: Row, page: Page, poll: Poll | None) -> None:
    until = max((span.until for span in page.spans), default=0) if page.more else page.until
    values = {"row": node["id"], "simulated": page.simulated, "until": max(until, node["until"] or 0)}
    if poll:
        values |= {"cursor": page.cursor, "error": "", "polled_at": poll.at, "is_verified": poll.is_verified}
        values |= {"hub": poll.hub, "retired_at": None, "name": _free_name(db, node, page.node)}
        values |= {"caught_up_at": node["caught_up_at"] if page.more else poll.at}
        values |= {
            "has_faults": bool(page.faults),
            "unverified_at": node["unverified_at"] if poll.is_verified else until,
        }
    elif node["address"] is None:
        values["name"] = page.node
    db.execute(_UPDATE, values)


def _free_name(db: Connection, node: Row, wanted: str) -> str:
    """A node cannot pass its hours off as another's by taking that one's name."""
    if wanted == node["name"]:
        return wanted
    others = nodes.c.name == wanted, nodes.c.cluster == node["cluster"], nodes.c.address != node["address"]
    is_taken = not wanted or db.scalar(select(nodes.c.id).where(*others, nodes.c.retired_at.is_(None)).limit(1))
    return f"{wanted} ({node['address']})".strip() if is_taken else wanted


def note_failure(database: Database, poll: Poll, error: str) -> None:
    with database.writing(()) as db:
        values = {"error": printable(error)[:500], "polled_at": poll.at}
        db.execute(
            nodes.update().where(_IS_TARGET).values(values), {"at": poll.target.address, "of": poll.target.cluster}
        )


def retire(database: Database, name: str, cluster: str | None, now: int) -> Row:
    """By its name or its address. Its history stays, and it is expected again if it answers again."""
    with database.writing() as db:
        query = select(nodes).where((nodes.c.name == name) | (nodes.c.address == name.lower()))
        found = [dict(row) for row in db.execute(query).mappings() if cluster in (None, row["cluster"])]
        found = [row for row in found if not row["retired_at"]] or found[:1]
        if not found:
            raise Problem(f"the hub has no node {name!r:.80}; `gpuledger hub nodes` lists them")
        if len({row["cluster"] for row in found}) > 1:
            raise Problem(f"{name!r:.80} is in several clusters: give --cluster")
        for row in found:
            db.execute(_UPDATE, {"row": row["id"], "retired_at": now})
            db.execute(cards.update().where(cards.c.node == row["id"]).values(is_present=False, presented_at=0))
    return found[0]

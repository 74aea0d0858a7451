"""The rows of the table `cards` that a page bears on: the sender's own, and all others of the same GPUs."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, bindparam, or_, select

from gpuledger.feed.records import FeedCard, Page
from gpuledger.hub.database import replaced, upsert
from gpuledger.hub.ingest import ranges
from gpuledger.hub.ingest.growth import KeptSpan, start_of
from gpuledger.hub.ingest.ranges import Range
from gpuledger.hub.schema import cards, cut_spans, nodes

_OF_THE_NODE = (nodes.c.name, nodes.c.hub, nodes.c.retired_at, nodes.c.caught_up_at)
_NEARBY = (
    select(cards, *_OF_THE_NODE)
    .join(nodes, nodes.c.id == cards.c.node)
    .where(or_(cards.c.uuid.in_(bindparam("uuids", expanding=True)), cards.c.node == bindparam("node")))
    # A diskless node leaves an account behind at each boot.
    .where(
        or_(
            ~cards.c.is_gone,
            cards.c.until >= bindparam("since"),
            cards.c.first_seen.in_(bindparam("first_seen", expanding=True)),
        )
    )
)
_UPDATE = cards.update().where(cards.c.id == bindparam("row"))
_CUT_SPAN = select(cut_spans.c.span).where(cut_spans.c.card == bindparam("card"), cut_spans.c.start == bindparam("at"))
_FLAGS = ("is_metered", "is_retired", "is_present", "is_gone")


@dataclass(eq=False)
class CardRecord:
    row: dict[str, Any]
    ranges: list[Range]
    last: KeptSpan | None
    is_changed: bool = False
    cut: list[KeptSpan] = field(default_factory=list)
    """Not yet in the table `cut_spans`."""
    began_at: int = 0
    """By the hub's clock, for an account that a node is presenting."""

    @classmethod
    def of(cls, row: dict[str, Any]) -> "CardRecord":
        return cls(row, ranges.decoded(row["ranges"]), row["last_span"] and KeptSpan.decoded(row["last_span"]))

    @property
    def account(self) -> tuple[str, int]:
        return self.row["uuid"], self.row["first_seen"]

    @property
    def seniority(self) -> tuple[int, int]:
        """The lower was there first. One that no target presents can add nothing, so all others yield to it."""
        return self.row["presented_at"], self.row["id"]

    def update(self, **values: Any) -> None:
        if not values.items() <= self.row.items():
            self.row |= values
            self.is_changed = True

    def note(self, taken: Range, kept: KeptSpan) -> None:
        ranges.add(self.ranges, taken)
        if (last := self.last) and last.span.total > kept.span.total:
            last, kept = kept, last
        if last and start_of(last.span) != start_of(kept.span) and not _is_continued(last, self.ranges):
            self.cut.append(last)
        self.last, self.is_changed = kept, True
        self.row["until"] = max(self.row["until"] or 0, taken.until)

    def cut_span(self, db: Connection, start: int) -> KeptSpan | None:
        unsaved = [kept for kept in self.cut if start_of(kept.span) == start]
        stored = None if unsaved else db.scalar(_CUT_SPAN, {"card": self.row["id"], "at": start})
        return unsaved[-1] if unsaved else KeptSpan.decoded(stored) if stored else None


def _is_continued(last: KeptSpan, known: list[Range]) -> bool:
    """Whether what comes right after `last` is as good, so that no longer copy of it could add anything."""
    end, rank = last.span.total, ranges.rank_of(last.span.states)
    return any(each.start <= end < each.end and each.rank >= rank for each in known)


class CardRecords:
    def __init__(self, db: Connection, node: int, page: Page, now: int, is_newest: bool, is_pulled: bool) -> None:
        """`is_newest` says that the page tells how the node stands now."""
        self._db = db
        asked = {
            "node": node,
            "uuids": list({card.uuid for card in page.cards}),
            "first_seen": list({card.first_seen for card in page.cards}),
            "since": min((span.since for span in page.spans), default=page.until),
        }
        self.all = [CardRecord.of(dict(row)) for row in db.execute(_NEARBY, asked).mappings()]
        stored = {record.account: record for record in self.all if record.row["node"] == node}
        self.own: dict[int, CardRecord] = {}
        """By the ID that the page has for it."""
        for card in page.cards:
            record = stored.pop((card.uuid, card.first_seen), None) or self._new(node, card)
            self.own[card.id] = record
            record.update(is_metered=record.row["is_metered"] or card.is_metered)
            if is_newest:
                record.update(card=json.dumps(card.card), is_retired=card.is_retired, is_gone=False)
            if is_pulled:
                # One that comes back may have been delivered by another node meanwhile.
                record.update(is_present=card.is_present, presented_at=record.row["presented_at"] or now)
                record.began_at = now - card.total if card.is_present else 0
        for record in stored.values() if is_newest else ():
            record.update(is_gone=True, is_present=False, presented_at=0)
        self._by_uuid: dict[str, list[CardRecord]] = defaultdict(list)
        for record in self.all:
            self._by_uuid[record.row["uuid"]].append(record)

    def of_gpu(self, card: int) -> list[CardRecord]:
        return self._by_uuid[self.own[card].row["uuid"]]

    def _new(self, node: int, card: FeedCard) -> CardRecord:
        row = dict.fromkeys(cards.c.keys()) | dict.fromkeys(_FLAGS, False) | {"is_gone": True, "presented_at": 0}
        row |= {"node": node, "uuid": card.uuid, "first_seen": card.first_seen, "model": card.card["model"]}
        row |= {"card": json.dumps(card.card), "ranges": "[]"}
        del row["id"]
        row["id"] = self._db.scalar(cards.insert().returning(cards.c.id), row)
        self.all.append(record := CardRecord.of(row | dict.fromkeys(column.name for column in _OF_THE_NODE)))
        return record

    def save(self) -> None:
        names = (*_FLAGS, "card", "presented_at", "until", "detailed_from")
        changed = [record for record in self.all if record.is_changed]
        rows = [
            {name: record.row[name] for name in names}
            | {"row": record.row["id"], "ranges": json.dumps(record.ranges)}
            | {"last_span": record.last and json.dumps(record.last)}
            for record in changed
        ]
        if rows:
            self._db.execute(_UPDATE, rows)
        cut = {(record.row["id"], start_of(kept.span)): kept for record in changed for kept in record.cut}
        spans = [{"card": card, "start": start, "span": json.dumps(kept)} for (card, start), kept in cut.items()]
        upsert(self._db, cut_spans, replaced, spans)

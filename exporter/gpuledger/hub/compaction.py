"""Merges spans that are over a month old into hours. No sum changes, and no hour's or local day's edge is lost."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta, tzinfo
from itertools import groupby
from operator import add, itemgetter
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, select

from gpuledger.hub.database import Database, upsert
from gpuledger.hub.ingest.span_writer import MERGES
from gpuledger.hub.schema import CARD_COLUMNS, DAY, HOUR, cards, gpu_spans, holding_spans, holdings, host_spans
from gpuledger.hub.stretches import Stretch, Window
from gpuledger.jobs.records import HOST_COUNTERS
from gpuledger.ledger.accounts import SECOND
from gpuledger.ledger.live_record import USAGE_COLUMNS

DETAIL_KEPT = 31 * DAY
_AT_ONCE = 7 * DAY


def due(db: Connection, now: int) -> list[tuple[int, str]]:
    """Cards, each with its UUID."""
    query = select(cards.c.id, cards.c.uuid).where(cards.c.detailed_from < _horizon(now))
    return [(card, uuid) for card, uuid in db.execute(query)]


def _horizon(now: int) -> int:
    return (now - DETAIL_KEPT) // DAY * DAY


def compact(database: Database, card: int, uuid: str, now: int, zone: tzinfo) -> bool:
    """One transaction's worth. Returns whether the card has more."""
    with database.writing([uuid]) as db:
        start, last = db.execute(select(cards.c.detailed_from, cards.c.until).where(cards.c.id == card)).one()
        if start is None or start >= _horizon(now):
            return False
        since = start // HOUR * HOUR
        window = since, min(since + _AT_ONCE, _horizon(now))
        edges = _edges(window, zone)
        _merge(db, gpu_spans, CARD_COLUMNS, gpu_spans.c.card == card, window, edges)
        near = holdings.c.card == card, holdings.c.since < window[1], holdings.c.until >= since
        own = holding_spans.c.holding.in_(select(holdings.c.id).where(*near))
        _merge(db, holding_spans, USAGE_COLUMNS, own, window, edges)
        _merge_hosts(db, host_spans.c.run.in_(select(holdings.c.run).where(*near)), window)
        db.execute(
            cards.update().where(cards.c.id == card).values(detailed_from=window[1] if window[1] < last else None)
        )
    return bool(window[1] < min(last, _horizon(now)))


def _edges(window: Window, zone: tzinfo) -> list[int]:
    """Months and prices begin at a local midnight, which in some zones lies within an hour."""
    first = datetime.fromtimestamp(window[0] / SECOND, zone).replace(hour=0, minute=0, second=0, microsecond=0)
    midnights = (round((first + timedelta(days)).timestamp()) * SECOND for days in range(_AT_ONCE // DAY + 2))
    return sorted({*range(window[0], window[1] + 1, HOUR), *(at for at in midnights if window[0] < at < window[1])})


def _taken_out(db: Connection, table: Table, chosen: ColumnElement[bool], window: Window) -> list[Sequence[Any]]:
    """In order, without the long spans of downtime. A row's columns are its owner, since, rank, until and amounts."""
    near = table.c.since >= window[0], table.c.since < window[1], table.c.until - table.c.since <= HOUR
    rows = db.execute(table.delete().where(chosen, *near).returning(table)).all()
    return sorted(rows, key=lambda row: (row[0], row[2], row[1]))


def _merge(
    db: Connection, table: Table, columns: Sequence[str], chosen: ColumnElement[bool], window: Window, edges: list[int]
) -> None:
    names = [table.c.keys()[0], "rank", "since", "until", *columns]
    rows: list[dict[str, Any]] = []
    for key, own in groupby(_taken_out(db, table, chosen, window), lambda row: (row[0], row[2])):
        parts, first = list(own), len(rows)
        for stretch in _joined((Stretch(row[1], row[3], row[4 : 4 + len(columns)]) for row in parts), edges):
            rows.append(dict(zip(names, (*key, stretch.since, stretch.until, *stretch.amounts), strict=True)))
        if table is holding_spans:
            _keep_highest_memory(rows[first:], parts)
    upsert(db, table, MERGES[table], rows)


def _keep_highest_memory(merged: list[dict[str, Any]], parts: list[Any]) -> None:
    for row in merged:
        row["memory_bytes"] = None
    for part in (part for part in parts if part.memory_bytes is not None):
        row = merged[min(len(merged) - 1, bisect_left(merged, part.until, key=itemgetter("until")))]
        row["memory_bytes"] = max(part.memory_bytes, row["memory_bytes"] or 0)


def _joined(stretches: Iterable[Stretch], edges: list[int]) -> Iterator[Stretch]:
    """Those that follow one another between the same two edges. A pause stays a pause."""
    held, held_part = None, 0
    for stretch in stretches:
        for piece in stretch.pieces(edges[bisect_right(edges, stretch.since) : bisect_left(edges, stretch.until)]):
            part = bisect_left(edges, piece.until)
            if held and part == held_part and piece.since <= held.until:
                held = Stretch(held.since, max(held.until, piece.until), list(map(add, held.amounts, piece.amounts)))
            else:
                yield from [held] if held else []
                held, held_part = piece, part
    yield from [held] if held else []


def _merge_hosts(db: Connection, chosen: ColumnElement[bool], window: Window) -> None:
    """A reading cannot be split, so each goes to the hour in which it began."""
    names, rows = host_spans.c.keys(), []
    for _, group in groupby(_taken_out(db, host_spans, chosen, window), lambda row: (row[0], row[2], row[1] // HOUR)):
        own = [dict(zip(names, row, strict=True)) for row in group]
        gains = {name: [row[name] for row in own if row[name] is not None] for name in HOST_COUNTERS}
        rows.append(own[-1] | {"since": own[0]["since"]} | {name: sum(gain) for name, gain in gains.items() if gain})
    upsert(db, host_spans, MERGES[host_spans], rows)

"""Takes `unknown` and `unmeasured` time out again, once a better record of it has come."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, select

from gpuledger.hub import summaries
from gpuledger.hub.ingest.overlaps import Beaten
from gpuledger.hub.ingest.span_writer import SpanWriter
from gpuledger.hub.schema import CARD_COLUMNS, HOUR, cards, gpu_spans, holding_spans, holdings, long_gpu_spans, runs
from gpuledger.hub.stretches import Stretch, Window, united
from gpuledger.ledger.live_record import USAGE_COLUMNS


def remove(db: Connection, beaten: Iterable[Beaten]) -> None:
    windows: dict[tuple[int, int], list[Window]] = defaultdict(list)
    for card, rank, window in beaten:
        windows[card, rank].append(window)
    for (card, rank), own in windows.items():
        _remove(db, card, rank, united(own))


def _remove(db: Connection, card_id: int, rank: int, windows: list[Window]) -> None:
    card = dict(db.execute(select(cards).where(cards.c.id == card_id)).mappings().one())
    writer, since, until = SpanWriter(), windows[0][0], windows[-1][1]

    def taken_out(table: Table, columns: Sequence[str], *chosen: ColumnElement[bool]) -> Iterator[tuple[Any, Stretch]]:
        near = table.c.rank == rank, table.c.since < until, table.c.until > since
        for row in db.execute(table.delete().where(*chosen, *near).returning(table)).mappings().all():
            yield row, Stretch(row["since"], row["until"], [row[name] for name in columns])

    for table in (gpu_spans, long_gpu_spans):
        earliest = since - HOUR if table is gpu_spans else 0
        for _, stretch in taken_out(table, CARD_COLUMNS, table.c.card == card_id, table.c.since >= earliest):
            if table is gpu_spans:
                writer.count_card(card, stretch._replace(amounts=[-amount for amount in stretch.amounts]))
            for piece in stretch.outside(windows):
                writer.add_card(card, rank, piece)
    on_card = holdings.c.card == card_id, holdings.c.since < until, holdings.c.until > since
    of_card = holding_spans.c.holding.in_(select(holdings.c.id).where(*on_card))
    for row, stretch in taken_out(holding_spans, USAGE_COLUMNS, of_card):
        writer.count_use(row["holding"], [-amount for amount in stretch.amounts])
        for piece in stretch.outside(windows):
            writer.add_use(row["holding"], rank, piece, row["memory_bytes"])
    writer.flush(db)
    if writer.gains:
        summaries.drop(db, runs.c.id.in_(select(holdings.c.run).where(*on_card)))

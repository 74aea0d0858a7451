"""Adds stretches to the tables of spans, and keeps the sums over them in step."""

from collections import defaultdict
from collections.abc import Sequence
from operator import add
from typing import Any

from sqlalchemy import Connection, Table, bindparam, case, func

from gpuledger.hub.database import upsert
from gpuledger.hub.schema import (
    CARD_COLUMNS,
    DAY,
    HOUR,
    gpu_spans,
    holding_spans,
    holdings,
    host_spans,
    long_gpu_spans,
    node_totals,
)
from gpuledger.hub.stretches import Stretch
from gpuledger.jobs.records import HOST_COUNTERS
from gpuledger.ledger.live_record import HOST_COLUMNS, USAGE_COLUMNS

Row = dict[str, Any]
_GROW_HOLDINGS = (
    holdings.update()
    .where(holdings.c.id == bindparam("row"))
    .values({name: holdings.c[name] + bindparam(f"more_{name}") for name in USAGE_COLUMNS})
)
_GAINS = [f"more_{name}" for name in USAGE_COLUMNS]


class SpanWriter:
    def __init__(self) -> None:
        self._rows: dict[Table, list[Row]] = defaultdict(list)
        self._node_totals: dict[tuple[int, int, int, str], Sequence[int]] = {}
        self.gains: dict[int, Sequence[int]] = {}
        """By holding."""

    def add_card(self, card: Row, rank: int, stretch: Stretch, row_since: int | None = None) -> None:
        if stretch.until - stretch.since > HOUR:
            self._add(long_gpu_spans, {"card": card["id"], "rank": rank}, stretch, CARD_COLUMNS)
            return
        for piece in stretch.pieces([stretch.until // HOUR * HOUR]):
            self.count_card(card, piece)
            if row_since is not None:
                piece = piece._replace(since=min(piece.since, max(row_since, piece.since // HOUR * HOUR)))
            self._add(gpu_spans, {"card": card["id"], "rank": rank}, piece, CARD_COLUMNS)

    def count_card(self, card: Row, stretch: Stretch) -> None:
        for length in (HOUR, DAY):
            key = length, (stretch.until - 1) // length * length, card["node"], card["model"]
            _grow(self._node_totals, key, stretch.amounts)

    def add_use(self, holding: int, rank: int, stretch: Stretch, memory_bytes: int | None) -> None:
        self._add(
            holding_spans, {"holding": holding, "rank": rank, "memory_bytes": memory_bytes}, stretch, USAGE_COLUMNS
        )
        self.count_use(holding, stretch.amounts)

    def count_use(self, holding: int, usage: Sequence[int]) -> None:
        _grow(self.gains, holding, usage)

    def add_host(self, run: int, since: int, until: int, values: Sequence[float | None]) -> None:
        row: Row = dict(zip(HOST_COLUMNS, values, strict=True))
        self._rows[host_spans].append(row | {"run": run, "rank": int(until > since), "since": since, "until": until})

    def _add(self, table: Table, row: Row, stretch: Stretch, columns: Sequence[str]) -> None:
        row["since"], row["until"] = stretch.since, stretch.until
        row.update(zip(columns, stretch.amounts, strict=True))
        self._rows[table].append(row)

    def flush(self, db: Connection, of_holdings: dict[int, Row] | None = None) -> None:
        """`of_holdings` has other new values for each holding that has gained."""
        for table, merge in MERGES.items():
            upsert(db, table, merge, self._rows[table])
        if long := self._rows[long_gpu_spans]:
            db.execute(long_gpu_spans.insert(), long)
        names = ("length", "since", "node", "model", *CARD_COLUMNS)
        totals = [dict(zip(names, (*key, *sums), strict=True)) for key, sums in sorted(self._node_totals.items())]
        upsert(db, node_totals, _total_merged, totals)
        if self.gains:
            db.execute(
                _GROW_HOLDINGS,
                [
                    dict(zip(_GAINS, usage, strict=True), row=holding, **(of_holdings[holding] if of_holdings else {}))
                    for holding, usage in self.gains.items()
                ],
            )


def _grow(sums: dict[Any, Sequence[int]], key: object, amounts: Sequence[int]) -> None:
    sums[key] = list(map(add, sums[key], amounts)) if key in sums else amounts


def _added(old: Any, new: Any, names: Sequence[str]) -> Row:
    return {name: old[name] + new[name] for name in names}


def _extended(old: Any, new: Any) -> Row:
    return {"until": case((new.until > old.until, new.until), else_=old.until)}


def _card_merged(old: Any, new: Any) -> Row:
    return _added(old, new, CARD_COLUMNS) | _extended(old, new)


def _use_merged(old: Any, new: Any) -> Row:
    memory = case((old.memory_bytes > new.memory_bytes, old.memory_bytes), else_=new.memory_bytes)
    return (
        _added(old, new, USAGE_COLUMNS)
        | _extended(old, new)
        | {"memory_bytes": func.coalesce(memory, old.memory_bytes)}
    )


def _total_merged(old: Any, new: Any) -> Row:
    return _added(old, new, CARD_COLUMNS)


def _host_merged(old: Any, new: Any) -> Row:
    counters = {name: func.coalesce(old[name] + new[name], old[name], new[name]) for name in HOST_COUNTERS}
    return {name: new[name] for name in HOST_COLUMNS} | counters | _extended(old, new)


MERGES = {gpu_spans: _card_merged, holding_spans: _use_merged, host_spans: _host_merged}
"""A new row that begins where a stored one does is added to it."""

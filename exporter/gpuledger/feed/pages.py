"""Reads a page of the feed from a ledger of the newest format, within one transaction."""

import math
import sqlite3
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator
from operator import attrgetter

from gpuledger.feed import cursor as cursors
from gpuledger.feed.records import VERSION, FeedCard, FeedHolding, FeedHost, FeedRun, FeedSpan, FeedUse, Page
from gpuledger.jobs.records import HOST_COUNTERS
from gpuledger.ledger import live_record, tables
from gpuledger.ledger.accounts import SECOND
from gpuledger.ledger.live_record import HOST_COLUMNS, STATE_COLUMNS, USAGE_COLUMNS
from gpuledger.ledger.tables import Columns

SPANS_IN_A_PAGE = 500
_MOST_HOLDINGS = 5000
_NAMES = ("jobid", "uid", "user", "scheduler", "account", "partition", "account_source", "app", "array_id")
_FIRST_CARD = "(SELECT gpu FROM holdings h WHERE h.job = {} ORDER BY h.id LIMIT 1)"


def read(db: sqlite3.Connection, cursor: str, size: int = SPANS_IN_A_PAGE) -> Page:
    page = _Reader(db, cursor, size).page()
    return read(db, cursor, size // 4) if len(page.holdings) > _MOST_HOLDINGS and size >= 4 else page


def _microseconds(at: float) -> int:
    return round(at * SECOND)


class _CardSpans:
    """One card's spans in a page. What jobs were charged goes to the span in which it ended."""

    def __init__(self, after: float) -> None:
        self.after = after
        self.ends: list[float] = []
        self.spans: list[FeedSpan] = []

    def at(self, until: float) -> FeedSpan | None:
        """None if that span is in another page."""
        number = bisect_left(self.ends, until)
        return self.spans[number] if until > self.after and number < len(self.spans) else None


class _Reader:
    def __init__(self, db: sqlite3.Connection, cursor: str, size: int) -> None:
        self._db = db
        self._moment, _, self._ahead = live_record.read(db)
        # An account that was closed as soon as it was opened has the same `first_seen` as the next.
        self._gpus = list(tables.select(db, f"SELECT * FROM gpus WHERE NOT retired OR {' OR '.join(STATE_COLUMNS)}"))
        self._last_row = cursors.row_of(db, cursor)
        query = f"SELECT rowid, gpu, total, since, until, energy, {', '.join(STATE_COLUMNS)} FROM gpu_spans"
        rows = db.execute(f"{query} WHERE rowid > ? ORDER BY rowid LIMIT ?", (self._last_row, size + 1)).fetchall()
        self._more = len(rows) > size
        self._cards: dict[int, _CardSpans] = {}
        self._known = {gpu["id"] for gpu in self._gpus}
        for self._last_row, gpu, total, since, until, energy, *states in rows[:size]:
            if gpu in self._known:  # a repair may have lost the account
                self._add(gpu, total, since, until, False, states, energy)

    def page(self) -> Page:
        db = self._db
        holdings, runs = ([], []) if self._more else self._add_open_spans()
        self._add_uses(holdings)
        self._add_hosts(runs)
        spans = sorted((span for card in self._cards.values() for span in card.spans), key=attrgetter("until"))
        used = {use.holding for span in spans for use in span.uses}
        used |= {holding["id"] for holding in holdings if holding["gpu"] in self._known}
        doubtful = {use.holding for span in spans if self._more and span.is_overcharged() for use in span.uses}
        rows = self._rows("holdings", used)
        feed_holdings = [_holding(self._at_the_end(row) if row["id"] in doubtful else row) for row in rows]
        named = {holding.run for holding in feed_holdings} | {host.run for span in spans for host in span.hosts}
        node, simulated = db.execute("SELECT ifnull(max(name), ''), max(simulated) FROM node").fetchone()
        return Page(
            version=VERSION,
            node=node,
            simulated=bool(simulated),
            cursor=cursors.after(db, self._last_row),
            more=self._more,
            until=_microseconds(self._moment.wall) if self._moment else 0,
            cards=list(map(self._card, self._gpus)),
            runs=list(map(_run, self._rows("jobs", named | {row["id"] for row in runs}))),
            holdings=feed_holdings,
            spans=spans,
            readings=[],
        )

    def _rows(self, table: str, ids: Collection[int]) -> Iterator[Columns]:
        for row in tables.select(self._db, f"SELECT * FROM {table} WHERE id IN ({', '.join(map(str, ids))})"):
            yield row | self._ahead.get(row["id"], {})

    def _at_the_end(self, holding: Columns) -> Columns:
        query = f"SELECT {', '.join(f'ifnull(sum({name}), 0)' for name in USAGE_COLUMNS)} FROM holding_spans"
        values = self._cards[holding["gpu"]].ends[-1], holding["id"]
        later = self._db.execute(f"{query} WHERE until > ? AND holding = ?", values).fetchone()
        (saved,) = tables.select(self._db, f"SELECT * FROM holdings WHERE id = {holding['id']}")
        return holding | {name: max(0, saved[name] - gain) for name, gain in zip(USAGE_COLUMNS, later, strict=True)}

    def _card(self, gpu: Columns) -> FeedCard:
        is_present = not gpu["retired"] and self._moment is not None and gpu["boot"] == self._moment.boot
        now = self._ahead.get(gpu["id"], gpu)
        is_metered, total = now["energy"] is not None, sum(now[state] for state in STATE_COLUMNS)
        card, first_seen = tables.card_from(gpu["card"]).as_plain(), _microseconds(gpu["first_seen"])
        return FeedCard(gpu["id"], gpu["uuid"], first_seen, card, bool(gpu["retired"]), is_metered, is_present, total)

    def _add(
        self, gpu: int, total: int, since: float, until: float, is_open: bool, states: list[int], energy: int | None
    ) -> None:
        if gpu not in self._cards:
            self._cards[gpu] = _CardSpans(self._end_before(gpu, since, total - sum(states)))
        edges = _microseconds(since), _microseconds(until)
        card = self._cards[gpu]
        card.ends.append(math.inf if is_open else max(until, *card.ends[-1:], card.after))
        card.spans.append(FeedSpan(gpu, total, *edges, is_open, states, energy or 0, [], []))

    def _end_before(self, gpu: int, since: float, total: int) -> float:
        """Of the card's span before. After a repair, jobs may have been charged in a hole between the two."""
        query = "SELECT until FROM gpu_spans WHERE until <= ? AND gpu = ? AND total <= ? ORDER BY until DESC LIMIT 1"
        found = self._db.execute(query, (since, gpu, total)).fetchone() if total else None
        return float(found[0]) if found else math.nextafter(since, 0)

    def _add_open_spans(self) -> tuple[list[Columns], list[Columns]]:
        """Returns the running jobs' holdings and runs, and any others that are ahead of their tables."""
        for saved in self._gpus:
            if live := self._ahead.get(saved["id"]):
                states = [live[state] - saved[state] for state in STATE_COLUMNS]
                total, since = sum(live[state] for state in STATE_COLUMNS), min(saved["until"], live["until"])
                energy = (live["energy"] or 0) - (saved["energy"] or 0)
                if any(states):
                    self._add(saved["id"], total, since, live["until"], True, states, energy)
        ahead, running = ", ".join(map(str, self._ahead)), "SELECT id FROM jobs WHERE ended IS NULL"
        holdings = f"SELECT * FROM holdings WHERE id IN ({ahead}) OR job IN ({running})"
        runs = f"SELECT *, {_FIRST_CARD.format('j.id')} AS gpu FROM jobs j WHERE id IN ({ahead}) OR ended IS NULL"
        return list(tables.select(self._db, holdings)), list(tables.select(self._db, runs))

    def _stored(self, query: str) -> Iterator[tables.Row]:
        """The rows that may belong to this page's spans."""
        if self._cards:
            cards = self._cards.values()
            edges = min(card.after for card in cards), max(card.ends[-1] for card in cards)
            yield from self._db.execute(f"{query} WHERE s.until > ? AND s.until <= ? ORDER BY s.until, s.rowid", edges)

    def _span_at(self, gpu: int, until: float) -> FeedSpan | None:
        return self._cards[gpu].at(until) if gpu in self._cards else None

    def _add_uses(self, unsaved: Iterable[Columns]) -> None:
        columns = ", ".join(f"s.{name}" for name in ("holding", "since", "until", "memory_bytes", *USAGE_COLUMNS))
        query = f"SELECT h.gpu, {columns} FROM holding_spans s CROSS JOIN holdings h ON h.id = s.holding"
        rows: list[tables.Row] = list(self._stored(query))
        for saved in unsaved:
            if live := self._ahead.get(saved["id"]):
                since = min(max(saved["until"], live["since"]), live["until"])
                usage = [live.get(name, saved[name]) - saved[name] for name in USAGE_COLUMNS]
                rows += [(saved["gpu"], saved["id"], since, live["until"], live["memory_bytes"], *usage)] * any(
                    usage[:3]
                )
        for gpu, holding, since, until, memory, *usage in rows:
            if span := self._span_at(gpu, until):
                span.uses.append(FeedUse(holding, _microseconds(since), _microseconds(until), usage, memory))

    def _add_hosts(self, unsaved: Iterable[Columns]) -> None:
        query = f"SELECT {_FIRST_CARD.format('s.job')}, job, since, until, {', '.join(HOST_COLUMNS)} FROM host_spans s"
        rows: list[tables.Row] = list(self._stored(query))
        for saved in unsaved:
            if (live := self._ahead.get(saved["id"])) and live["host_until"] != saved["host_until"]:
                gains = {name: live[name] - (saved[name] or 0) for name in HOST_COUNTERS if live[name] is not None}
                since = min(saved["host_until"] or math.inf, live["host_until"])
                values = (gains.get(name, live[name]) for name in HOST_COLUMNS)
                rows.append((saved["gpu"], saved["id"], since, live["host_until"], *values))
        for gpu, run, since, until, *figures in rows:
            if span := self._span_at(gpu, until):
                span.hosts.append(FeedHost(run, _microseconds(since), _microseconds(until), figures))


def _holding(row: Columns) -> FeedHolding:
    return FeedHolding(
        id=row["id"],
        run=row["job"],
        card=row["gpu"],
        is_held=bool(row["held"]),
        since=_microseconds(row["since"]),
        until=_microseconds(row["until"]),
        other_work_at=row["other_work_at"] and _microseconds(row["other_work_at"]),
        usage=[row[name] for name in USAGE_COLUMNS],
        **{
            name: row[name]
            for name in ("mig", "share", "source", "quiet", "stuck_for", "memory_bytes", "memory_peak_bytes")
        },
    )


def _run(row: Columns) -> FeedRun:
    return FeedRun(
        id=row["id"],
        started=_microseconds(row["started"]),
        is_running=row["ended"] is None,
        xids=[(xid.uuid, xid.code) for xid in tables.xid_counts(row["xids"])],
        **{name: row[name] for name in _NAMES},
    )

"""A ledger's spans, summed over the equal parts of a period: what its cards did, and what some of its jobs held."""

import sqlite3
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from gpuledger.history import ledger_sql as sql
from gpuledger.history.base import Filters
from gpuledger.history.periods import LEAST_GAP_SECONDS, REMEMBERED_SECONDS, equal_parts, overlap, united
from gpuledger.history.records import KnownCard, NodeCapacity, Steps
from gpuledger.inputs.times import Period
from gpuledger.ledger import live_record, tables
from gpuledger.ledger.accounts import HELD_STATES, SECOND
from gpuledger.ledger.live_record import STATE_COLUMNS
from gpuledger.ledger.tables import Columns

_LONG_SPAN = 3600
"""As in the index long_gpu_spans."""


def of_cards(db: sqlite3.Connection, node: str, period: Period, steps: int) -> NodeCapacity | None:
    """None if the ledger begins after the period, or ended long before it."""
    ahead, rows = live_record.read(db).ahead, list(tables.select(db, "SELECT * FROM gpus"))
    newest = {row["id"]: _growth(row, row | ahead.get(row["id"], {}), STATE_COLUMNS) for row in rows}
    last = max((span["until"] for span in newest.values()), default=0)
    if last <= period.since:
        known = [row for row in rows if not row["retired"] and last > period.since - REMEMBERED_SECONDS]
    else:
        known = [row for row in rows if period.share_of(row["first_seen"], newest[row["id"]]["until"])]
    if not known:
        return None
    by_model, models = {}, {row["model"] for row in rows}
    for model in {row["model"] for row in known}:
        own = [row["id"] for row in rows if row["model"] == model]
        source = f"(SELECT * FROM gpu_spans WHERE gpu IN ({', '.join(map(str, own))}))" if models - {model} else None
        unsaved = [newest[serial] for serial in own]
        by_model[model] = _summed(db, source or "gpu_spans", {}, STATE_COLUMNS, equal_parts(period, steps), unsaved)
    oldest = db.execute("SELECT since FROM gpu_spans ORDER BY until LIMIT 1").fetchone()
    cards = [
        KnownCard(row["uuid"], tables.card_from(row["card"]).gpu, row["model"], row["first_seen"]) for row in known
    ]
    found = NodeCapacity("", node, cards, by_model, Period(oldest[0] if oldest else min(c.since for c in cards), last))
    # Both searches read every span again, so they are made only where the sums show a reason.
    expected = len({card.uuid for card in cards}) * overlap(found.recorded, period).seconds
    if expected - found.seconds(*STATE_COLUMNS) >= LEAST_GAP_SECONDS:
        found = found._replace(gaps=_holes(db, period))
    if found.seconds("unknown"):
        found = found._replace(outages=_outages(db, period, newest.values()))
    return found


def joules(db: sqlite3.Connection, period: Period) -> dict[str, float]:
    """By model, the energy of the cards that have a meter."""
    ahead, by_model = live_record.read(db).ahead, dict[str, dict[int, Columns]]()
    for row in tables.select(db, "SELECT * FROM gpus"):
        if (now := row | ahead.get(row["id"], {}))["energy"] is not None:
            unsaved = _growth(row | {"energy": row["energy"] or 0}, now, ["energy"])
            by_model.setdefault(row["model"], {})[row["id"]] = unsaved
    found = {}
    for model, own in by_model.items():
        source = f"(SELECT * FROM gpu_spans WHERE energy IS NOT NULL AND gpu IN ({', '.join(map(str, own))}))"
        (sums,) = _summed(db, source, {}, ["energy"], [period], list(own.values()))
        found[model] = sums["energy"] * SECOND / 1000
    return found


def of_jobs(db: sqlite3.Connection, period: Period, steps: int, filters: Filters) -> Steps:
    narrowed, values = sql.of_holdings(filters)
    joined = f"CROSS JOIN jobs j ON j.id = h.job CROSS JOIN gpus g ON g.id = h.gpu WHERE {narrowed}"
    ahead = live_record.read(db).ahead
    query = f"SELECT h.* FROM holdings h {joined} AND h.id IN ({', '.join(map(str, ahead))})"
    unsaved = [_growth(row, ahead[row["id"]], HELD_STATES) for row in tables.select(db, query, values)]
    source = f"(SELECT s.* FROM holding_spans s CROSS JOIN holdings h ON h.id = s.holding {joined})"
    return _summed(db, source, values, HELD_STATES, equal_parts(period, steps), unsaved)


def _growth(saved: Columns, now: Columns, states: Sequence[str]) -> Columns:
    """What the live record is ahead of a row, as one more span."""
    edges = {"since": max(saved["until"], now.get("since", 0)), "until": now["until"]}
    return edges | {state: now[state] - saved[state] for state in states}


def _summed(
    db: sqlite3.Connection,
    source: str,
    values: Columns,
    states: Sequence[str],
    parts: list[Period],
    unsaved: list[Columns],
) -> Steps:
    sums = ", ".join(f"total({state}) / {SECOND}" for state in states)
    within = f"SELECT {sums} FROM {source} WHERE until > :since AND until <= :until AND since >= :since"
    result = [dict(zip(states, db.execute(within, values | part._asdict()).fetchone(), strict=True)) for part in parts]
    ends = [part.until for part in parts]
    for span in chain(_crossing(db, source, values, parts), unsaved):
        for number in range(bisect_left(ends, span["since"]), min(len(parts), bisect_left(ends, span["until"]) + 1)):
            share = parts[number].share_of(span["since"], span["until"])
            for state in states:
                result[number][state] += share * span[state] / SECOND
    return result


def _crossing(db: sqlite3.Connection, source: str, values: Columns, parts: list[Period]) -> Iterator[Columns]:
    """The spans that cross an edge of a part."""
    after = Period(parts[-1].until, parts[-1].until + _LONG_SPAN)
    for part in (*parts, after):
        query = f"SELECT * FROM {source} WHERE until > :since AND until <= :until AND since < :since"
        yield from tables.select(db, query, values | part._asdict())
    long = f"SELECT * FROM {source} WHERE until - since > {_LONG_SPAN} AND until > :until AND since < :since"
    yield from tables.select(db, long, values | after._asdict())


def _holes(db: sqlite3.Connection, period: Period) -> list[Period]:
    """As after a step of the clock, or where damage cost some history."""
    query = f"""SELECT before, since FROM (
        SELECT since, lag(until) OVER (ORDER BY until) AS before FROM gpu_spans WHERE until BETWEEN
            ifnull((SELECT max(until) FROM gpu_spans WHERE until <= :since), :since) AND
            ifnull((SELECT min(until) FROM gpu_spans WHERE until >= :until), :until)
        ) WHERE since - before >= {LEAST_GAP_SECONDS}"""
    return united(db.execute(query, period._asdict()))


def _outages(db: sqlite3.Connection, period: Period, unsaved: Iterable[Columns]) -> list[Period]:
    """Where most of a card's time was booked as `unknown`."""
    mostly = f"unknown > (until - since) * {SECOND / 2} AND since < :until"
    query = f"""SELECT since, until FROM gpu_spans WHERE until > :since AND until <= :until + {_LONG_SPAN} AND {mostly}
        UNION SELECT since, until FROM gpu_spans WHERE until - since > {_LONG_SPAN} AND until > :until AND {mostly}"""
    latest = ((s["since"], s["until"]) for s in unsaved if s["unknown"] > (s["until"] - s["since"]) * SECOND / 2)
    return united(chain(db.execute(query, period._asdict()), latest))

"""Finds or makes the hub's rows for the runs and holdings that a page charges."""

import json
from collections.abc import Collection, Mapping
from typing import Any

from sqlalchemy import Connection, bindparam, select, true

from gpuledger.devices.records import Card
from gpuledger.feed.records import FeedHolding, FeedRun, Page
from gpuledger.hub import summaries
from gpuledger.hub.schema import holdings, runs
from gpuledger.hub.stretches import Window
from gpuledger.ledger.live_record import USAGE_COLUMNS

Row = dict[str, Any]
_KEY = ("jobid", "uid", "started", "user")
_LEARNT = ("app", "array_id", "xids", "is_running")
_COLUMNS = [runs.c[name] for name in ("id", "summary", *_KEY, *_LEARNT)]
_RUNNING = select(*_COLUMNS).where(runs.c.node == bindparam("node"), runs.c.is_running == true())
_NAMED = select(*_COLUMNS).where(
    runs.c.jobid.in_(bindparam("jobids", expanding=True)), runs.c.node + 0 == bindparam("node")
)
_UPDATE = runs.update().where(runs.c.id == bindparam("row"))
_OF_A_HOLDING = ("id", "run", "card", "mig", "since", "until", "quiet", "source", "share")
_HIGHEST = ("memory_peak_bytes", "other_work_at", "doubt_at")
_HOLDINGS = select(*(holdings.c[name] for name in (*_OF_A_HOLDING, *_HIGHEST))).where(
    holdings.c.run.in_(bindparam("runs", expanding=True))
)


def store_runs(db: Connection, node: int, page: Page, charged: Collection[int], is_newest: bool) -> dict[int, int]:
    """The hub's IDs by the page's. A run that the hub has never charged gets no row."""
    stored = {_key(row): dict(row) for row in db.execute(_RUNNING, {"node": node}).mappings()}
    given = {run.id: _row(run, is_newest) for run in page.runs}
    if unknown := list({row["jobid"] for row in given.values() if _key(row) not in stored}):
        stored |= {_key(row): dict(row) for row in db.execute(_NAMED, {"node": node, "jobids": unknown}).mappings()}
    _follow_the_clock(stored, list(given.values()))
    ids, new, changed, stale = {}, {}, [], set[str]()
    for number, row in given.items():
        if (old := stored.get(_key(row))) is None:
            if number in charged:
                new[number] = row | {"node": node, "summary": 0}
            continue
        ids[number] = old["id"]
        learnt = {name: row[name] if is_newest and row[name] not in ("", "[]") else old[name] for name in _LEARNT}
        learnt["started"] = row["started"]
        if is_changed := not learnt.items() <= old.items():
            changed.append(learnt | {"row": old["id"]})
        if old["summary"] and (is_changed or number in charged):
            stale.add(row["jobid"])
    if is_newest and not page.more:
        ended = (old for old in stored.values() if old["is_running"] and old["id"] not in ids.values())
        changed += (
            {name: old[name] for name in (*_LEARNT, "started")} | {"row": old["id"], "is_running": False}
            for old in ended
        )
    if changed:
        db.execute(_UPDATE, changed)
    if new:
        rows = list(new.values())
        stale |= {str(row["jobid"]) for row in rows}
        inserted = db.scalars(runs.insert().returning(runs.c.id, sort_by_parameter_order=True), rows)
        ids |= zip(new, inserted, strict=True)
    if stale:
        users = list({row["user"] for row in given.values()})
        summaries.drop(db, runs.c.jobid.in_(stale) & (runs.c.user + "").in_(users))
    return ids


def _follow_the_clock(stored: dict[tuple[object, ...], Row], given: list[Row]) -> None:
    """When a node's clock is set back, its ledger moves the start of a running job back too."""
    keys = set(map(_key, given))
    lost = {key[:2]: key for key, old in stored.items() if old["is_running"] and key not in keys}
    for row in (row for row in given if row["is_running"] and _key(row) not in stored):
        if (key := lost.pop(_key(row)[:2], None)) and row["started"] < stored[key]["started"]:
            stored[_key(row)] = stored.pop(key)


def _key(row: Mapping[Any, Any]) -> tuple[object, ...]:
    return tuple(row[name] for name in _KEY)


def _row(run: FeedRun, is_newest: bool) -> Row:
    row = run._asdict() | {"xids": json.dumps(run.xids), "is_running": run.is_running and is_newest}
    del row["id"]
    return row


def store_holdings(
    db: Connection,
    page: Page,
    charged: Mapping[int, Window],
    unmeasured: Mapping[int, Window],
    run_ids: Mapping[int, int],
    card_ids: Mapping[int, int],
) -> tuple[dict[int, int], dict[int, Row]]:
    """The hub's IDs by the page's, and by the hub's what is to be written with each holding's gain."""
    given = [holding for holding in page.holdings if holding.id in charged]
    found = db.execute(_HOLDINGS, {"runs": list({run_ids[h.run] for h in given})}).mappings() if given else ()
    stored = {(row["run"], row["card"], row["mig"]): dict(row) for row in found}
    keys, new, suspended_at = {}, {}, dict(page.suspended_at)
    for holding in given:
        key = keys[holding.id] = run_ids[holding.run], card_ids[holding.card], holding.mig
        since, until = charged[holding.id]
        until = max(until, min(holding.until, page.until))  # its last interval may have no charge
        if key not in stored:
            first: Row = dict(zip(("run", "card", "mig"), key, strict=True), since=since, until=until)
            stored[key] = new[key] = first | dict.fromkeys(_HIGHEST)
            new[key]["profile"] = _profile(page, holding) if holding.mig else ""
        row = stored[key]
        if until >= row["until"]:
            row |= {"until": until, "quiet": holding.quiet, "source": holding.source, "share": holding.share}
        row["since"] = min(row["since"], since)
        doubts = unmeasured.get(holding.id, (0, 0))[1], min(until, suspended_at.get(holding.run, 0))
        doubt_at = max(0, *doubts) or None
        for name, value in zip(_HIGHEST, (holding.memory_peak_bytes, holding.other_work_at, doubt_at), strict=True):
            row[name] = max((v for v in (row[name], value) if v is not None), default=None)
    if new:
        rows = [row | dict.fromkeys(USAGE_COLUMNS, 0) for row in new.values()]
        inserted = db.scalars(holdings.insert().returning(holdings.c.id, sort_by_parameter_order=True), rows)
        for row, number in zip(new.values(), inserted, strict=True):
            row["id"] = number
    fixed = (*_OF_A_HOLDING[:4], "profile")
    values = {row["id"]: {name: row[name] for name in row if name not in fixed} for row in stored.values()}
    return {number: stored[key]["id"] for number, key in keys.items()}, values


def _profile(page: Page, holding: FeedHolding) -> str:
    """A page has only the card's present instances. One of another size has taken over the ID."""
    card = next(Card.from_plain(card.card) for card in page.cards if card.id == holding.card)
    same = (part for part in card.instances if part.id == holding.mig)
    return next((part.profile for part in same if round(holding.share * card.slices) == part.slices), "")

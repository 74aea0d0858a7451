"""Splits the time in which GPUs were not held by what Slurm was doing. Whole days come from a cache.

A span says how long a card was free, and not when. So the times are taken from between its holdings.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from sqlalchemy import Connection, func, select

from gpuledger.history.scheduler_records import FOREVER, FreeTime
from gpuledger.hub import summaries, usage
from gpuledger.hub.database import Database, replaced, upsert
from gpuledger.hub.ingest import ranges
from gpuledger.hub.schema import DAY, cards, free_days, free_totals, holdings, node_totals, nodes, runs
from gpuledger.hub.slurm import schedulers
from gpuledger.hub.slurm.schedulers import Scheduler
from gpuledger.hub.slurm.timeline import Segment, Timeline
from gpuledger.hub.stretches import Window, united, without
from gpuledger.ledger.accounts import SECOND

_DAY = DAY // SECOND
_KEY = ("node", "model", "part", "reason")
Sums = dict[tuple[int, str, str, str], float]
"""Seconds, by _KEY."""


def of(db: Connection, scheduler: Scheduler, window: Window) -> list[FreeTime]:
    whole = free_days.c.day.between(-(-window[0] // _DAY), window[1] // _DAY - 1)
    days = db.scalars(select(free_days.c.day).where(free_days.c.scheduler == scheduler.id, whole)).all()
    sums: Any = Counter()
    if days:
        key = [free_totals.c[name] for name in _KEY]
        chosen = free_totals.c.scheduler == scheduler.id, free_totals.c.day.between(min(days), max(days))
        query = select(*key, func.sum(free_totals.c.seconds)).where(*chosen).group_by(*key)
        sums.update({tuple(row[:-1]): row[-1] for row in db.execute(query)})
    for rest in without([window], united((day * _DAY, (day + 1) * _DAY) for day in days)):
        sums.update(_sums(db, scheduler, rest, Timeline(db, scheduler, rest)))
    names = dict(db.execute(select(nodes.c.id, nodes.c.name)).all())
    return [
        FreeTime(scheduler.cluster, names[node], model, part, reason, seconds)
        for (node, model, part, reason), seconds in sums.items()
    ]


def _sums(db: Connection, scheduler: Scheduler, window: Window, timeline: Timeline) -> Sums:
    since, until = exact = window[0] * SECOND, window[1] * SECOND
    held = defaultdict(list)
    query = select(*(holdings.c[name] for name in ("card", "since", "until", "mig", "share")))
    query = query.join(runs, runs.c.id == holdings.c.run).where(summaries.near(exact), usage.overlapping(exact))
    for card, *holding in db.execute(query):
        held[card].append(holding)
    own = select(cards.c.id, cards.c.node, cards.c.model, cards.c.ranges, nodes.c.name).join(
        nodes, nodes.c.id == cards.c.node
    )
    sums: Sums = defaultdict(float)
    segments: dict[str, list[Segment]] = {}
    for card in db.execute(own.where(nodes.c.cluster == scheduler.cluster, cards.c.until > since)):
        known = (each for each in ranges.decoded(card.ranges) if each.rank > ranges.UNKNOWN)
        observed = united(
            (max(k.since, since), min(k.until, until)) for k in known if k.since < until and k.until > since
        )
        for start, end, share in _unheld(observed, held[card.id]):
            if card.name not in segments:
                segments[card.name] = timeline.of(card.name)
            for segment, seconds in _crossed(segments[card.name], start / SECOND, end / SECOND):
                sums[card.node, card.model, segment.part, segment.reason] += share * seconds
    return sums


def _unheld(observed: Sequence[Window], held: Sequence[Sequence[Any]]) -> Iterator[tuple[int, int, float]]:
    """Stretches of one card's time, each with the share of the card that no job held."""
    changes: dict[int, list[tuple[tuple[str, float] | None, int]]] = defaultdict(list)
    for device, since, until in (*((None, *each) for each in observed), *(((m, s), a, b) for a, b, m, s in held)):
        changes[since].append((device, 1))
        changes[until].append((device, -1))
    present = Counter[tuple[str, float] | None]()
    for since, until in pairwise(sorted(changes)):
        for device, step in changes[since]:
            present[device] += step
        if present[None] and (share := 1 - sum(each[1] for each, count in present.items() if each and count)) > 1e-6:
            yield since, until, share


def _crossed(segments: list[Segment], since: float, until: float) -> Iterator[tuple[Segment, float]]:
    for place in range(bisect_right(segments, since, key=lambda segment: segment.until), len(segments)):
        if (segment := segments[place]).since >= until:
            return
        yield segment, min(until, segment.until) - max(since, segment.since)


def steps(database: Database, number: int) -> Iterator[None]:
    """Brings the cache up to date, a day in each step."""
    with database.writing() as db:
        scheduler = schedulers.one(db, number)
        schedulers.update(db, number, changed_from=None)
        # Marked in the same transaction, so that a hub that is stopped now leaves nothing stale.
        changed = free_days.c.scheduler == number, free_days.c.day >= (scheduler.changed_from or FOREVER) // _DAY
        db.execute(free_days.update().where(*changed).values(is_doubtful=True))
    with database.reading() as db:
        of_books = _of_books(db, scheduler)
        cached = {row.day: row for row in db.execute(select(free_days).where(free_days.c.scheduler == number))}
    for day, books in sorted(of_books.items(), reverse=True):
        old = cached.get(day)
        if old and old.of_books == books and not old.is_doubtful:
            continue
        window, key = (day * _DAY, (day + 1) * _DAY), {"scheduler": number, "day": day}
        with database.reading() as db:
            timeline = Timeline(db, schedulers.one(db, number), window)
            is_same = old and (old.of_books, old.of_slurm) == (books, timeline.digest())
            sums = None if is_same else _sums(db, scheduler, window, timeline)
        with database.writing() as db:
            upsert(
                db,
                free_days,
                replaced,
                [key | {"of_books": books, "of_slurm": timeline.digest(), "is_doubtful": False}],
            )
            if sums is not None:
                db.execute(free_totals.delete().filter_by(**key))
                rows = [dict(zip(_KEY, names, strict=True), seconds=seconds, **key) for names, seconds in sums.items()]
                upsert(db, free_totals, replaced, rows)
        yield


def _of_books(db: Connection, scheduler: Scheduler) -> dict[int, str]:
    """For each day that is over, something that changes when its books do."""
    totals, own = node_totals.c, select(nodes.c.id).where(nodes.c.cluster == scheduler.cluster)
    chosen = totals.length == DAY, totals.since <= scheduler.read_at * SECOND - DAY, (totals.node + 0).in_(own)
    query = select(totals.since, func.sum(totals.free), func.sum(totals.busy + totals.idle + totals.unmeasured))
    return {
        since // DAY: f"{free} {held}" for since, free, held in db.execute(query.where(*chosen).group_by(totals.since))
    }

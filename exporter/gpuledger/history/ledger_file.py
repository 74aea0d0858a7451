"""History from one ledger.db. docs/ledger.md explains its tables."""

import heapq
import json
import math
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import Any

from gpuledger.devices.readings import Card
from gpuledger.errors import Problem
from gpuledger.history.records import Capacity, Device, Fault, JobHistory, Seat, Use
from gpuledger.ledger import database, tables
from gpuledger.ledger.accounts import SECOND, Opening, States
from gpuledger.times import Period

_USES = """
    SELECT jobid, user, '', account, partition, app, model, scheduler, array_id, :node, uuid, mig, source,
        started, h.until, h.busy / 1e6, h.idle / 1e6, h.unmeasured / 1e6, dormant / 1e6,
        CASE WHEN g.energy IS NOT NULL THEN h.energy / 1e3 END, memory_active / 1e6, memory_peak_bytes {more}
    FROM jobs j INDEXED BY jobs_by_jobid CROSS JOIN holdings h ON h.job = j.id CROSS JOIN gpus g ON g.id = h.gpu
    WHERE {condition} ORDER BY jobid"""
_WITHIN = "started >= :since AND ended <= :until"
_OVERLAPPING = "started < :until AND ifnull(ended, 1e18) > :since"
_NAMED = "(jobid = :id OR array_id = :id OR substr(array_id, 1, length(:id) + 1) = :id || '_')"
_GROWTH = "busy, idle, unmeasured, dormant, energy, sm_active, memory_active"


class LedgerFile:
    def __init__(self, path: str) -> None:
        self.name = path
        with self._reading() as db:
            self.node, self.simulated = db.execute("SELECT max(name), max(simulated) FROM node").fetchone()
            self.identity = db.execute("SELECT uuid, first_seen FROM gpus ORDER BY id").fetchone()
            """The same in every copy of a ledger."""

    @contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection]:
        """One transaction, so that the tables and the live record agree."""
        try:
            with closing(database.open_to_read(self.name)) as db:
                db.execute("PRAGMA cache_size = -16384")
                db.execute("BEGIN")
                yield db
        except sqlite3.Error as error:
            raise Problem(f"cannot read {self.name}: {error}") from error

    def uses(self, period: Period) -> Iterator[Use]:
        with self._reading() as db:
            crossing = self._stretches(db, period, f"{_OVERLAPPING} AND NOT ifnull({_WITHIN}, 0)")
            rows = db.execute(_USES.format(more="", condition=_WITHIN), {"node": self.node, **period._asdict()})
            whole: Iterator[Use] = map(partial(tuple.__new__, Use), rows)
            yield from heapq.merge(map(_joined, crossing), whole, key=itemgetter(0))

    def job(self, job_id: str, period: Period) -> JobHistory:
        with self._reading() as db:
            condition = f"{_NAMED} AND {_OVERLAPPING}"
            stretches = [use for uses in self._stretches(db, period, condition, id=job_id) for use in uses]
            query = f"SELECT jobid, user, '', ended, xids FROM jobs WHERE {condition}"
            rows = db.execute(query, {"id": job_id, **period._asdict()}).fetchall()
        faults = [Fault(row[:3], xid.uuid, xid.code) for row in rows for xid in tables.xid_counts(row[-1])]
        return JobHistory(stretches, faults, {row[:3] for row in rows if row[3] is None})

    def _stretches(self, db: sqlite3.Connection, period: Period, condition: str, **values: str) -> list[list[Use]]:
        """For each holding of the chosen jobs, its spans as far as they lie in the period."""
        query = _USES.format(more=", h.id", condition=f"j.id IN (SELECT id FROM jobs WHERE {condition})")
        rows = db.execute(
            query.replace(" INDEXED BY jobs_by_jobid", ""), {"node": self.node, **period._asdict(), **values}
        )
        totals = {row[-1]: Use._make(row[:-1]) for row in rows}
        spans: dict[int, list[Any]] = {serial: [] for serial in totals}
        listed = ", ".join(map(str, totals))
        for window in _united((max(use.since, period.since), use.until) for use in totals.values()):
            for serial, *span in db.execute(
                f"SELECT holding, since, until, {_GROWTH} FROM holding_spans "
                f"WHERE until BETWEEN ? AND ? AND since < ? AND holding IN ({listed}) ORDER BY until",
                (*window, period.until),
            ):
                spans[serial].append(span)
        ahead = tables.read_live(db)[2]
        for serial, saved_until, *saved in db.execute(
            f"SELECT id, until, {_GROWTH} FROM holdings WHERE id IN ({listed})"
        ):
            if live := ahead.get(serial):
                grown = (now - before for now, before in zip(live[2:], saved, strict=False))
                spans[serial].append([max(saved_until, live[0]), live[1], *grown])
                totals[serial] = totals[serial]._replace(peak_bytes=live[-1])
        cut = (
            [_cut(use, span, period) for span in spans[serial] if period.share_of(*span[:2])]
            for serial, use in totals.items()
        )
        return [uses for uses in cut if uses]

    def capacity(self, period: Period, steps: int) -> Capacity:
        edges = [period.since + period.seconds * step / steps for step in range(steps)]
        parts = [Period(*pair) for pair in pairwise([*edges, period.until])]
        states, sums = ", ".join(States._fields), ", ".join(f"total({state})" for state in States._fields)
        spans: list[Any] = []
        with self._reading() as db:
            for part in (*parts, Period(period.until, math.inf)):
                ending_in = "FROM gpu_spans WHERE until > :since AND until <= :until"
                spans += db.execute(f"SELECT since, until, {states} {ending_in} AND since < :since", part._asdict())
                if part in parts:
                    spans += db.execute(
                        f"SELECT :since, :until, {sums} {ending_in} AND since >= :since", part._asdict()
                    )
            ahead, cards = tables.read_live(db)[2], set[tuple[str, ...]]()
            for serial, uuid, born, until, *saved in db.execute(
                f"SELECT id, uuid, first_seen, until, {states} FROM gpus"
            ):
                if live := ahead.get(serial):
                    spans.append((until, live[0], *States(*live[1:7]).since(States(*saved))))
                if period.share_of(born, live[0] if live else until):
                    cards.add((self.node, uuid))
        result = [dict.fromkeys(States._fields, 0.0) for _ in parts]
        for part, seconds in zip(parts, result, strict=True):
            for since, until, *growth in spans:
                if share := part.share_of(since, until):
                    for state, microseconds in zip(States._fields, growth, strict=True):
                        seconds[state] += share * microseconds / SECOND
        return Capacity(result, cards, bool(self.simulated), [])

    def devices(self, period: Period) -> list[Device]:
        with self._reading() as db:
            cards = db.execute("SELECT card FROM gpus WHERE NOT retired OR until > ?", (period.since,)).fetchall()
        return [device for (card,) in cards for device in self._devices_of(Card.from_plain(json.loads(card)))]

    def _devices_of(self, card: Card) -> Iterator[Device]:
        whole = Device(self.node, card.gpu, card.uuid, card.model, card.memory_bytes, card.power_limit_watts)
        whole = whole._replace(simulated=bool(self.simulated))
        yield whole._replace(share=0.0) if card.slices else whole
        for part in card.instances:
            share = part.slices / card.slices
            yield whole._replace(mig=part.id, profile=part.profile, share=share, memory_bytes=part.memory_bytes)

    def opening(self) -> Opening:
        with self._reading() as db:
            return tables.read_opening(db, keep_finished_jobs=0)[0]

    def seats(self, opening: Opening, is_current: bool) -> Iterator[Seat]:
        accounts = opening.accounts
        for device in (d for gpu in accounts.gpus.values() for d in self._devices_of(gpu.card) if d.share):
            seat = Seat(device, is_current)
            held = {key: h for (key, at), h in accounts.holdings.items() if h.held and at == (device.uuid, device.mig)}
            if not (held and is_current):
                yield seat
                continue
            for key, holding in held.items():
                job, measured = accounts.jobs[key].job, holding.usage.busy + holding.usage.idle
                yield seat._replace(
                    memory_used_bytes=holding.memory_bytes,
                    jobid=job.id,
                    user=job.user,
                    app=job.app,
                    array_id=job.array_id,
                    is_granted=holding.source != "process",
                    held_seconds=holding.until - holding.since,
                    efficiency=holding.usage.busy / measured if measured else None,
                    quiet_seconds=holding.quiet / SECOND,
                )


def _united(windows: Iterable[tuple[float, float]]) -> list[list[float]]:
    united: list[list[float]] = []
    for since, until in sorted(windows):
        if united and since <= united[-1][1]:
            united[-1][1] = max(until, united[-1][1])
        else:
            united.append([since, until])
    return united


def _cut(total: Use, span: list[Any], period: Period) -> Use:
    since, until, *growth = span
    share = period.share_of(since, until) / SECOND
    busy, idle, unmeasured, dormant, energy, _, memory_active = (share * amount for amount in growth)
    joules = None if total.joules is None else energy * 1000
    times = max(since, period.since), min(until, period.until)
    return Use(*total[:13], *times, busy, idle, unmeasured, dormant, joules, memory_active, total.peak_bytes)


def _joined(stretches: list[Use]) -> Use:
    first = stretches[0]
    grown = ("busy", "idle", "unmeasured", "dormant", "memory_active", *(() if first.joules is None else ("joules",)))
    sums: dict[str, Any] = {field: sum(getattr(use, field) for use in stretches) for field in grown}
    return first._replace(until=stretches[-1].until, **sums)

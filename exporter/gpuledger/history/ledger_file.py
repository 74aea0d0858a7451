"""History from one ledger.db. docs/ledger.md explains its tables."""

import heapq
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import pairwise
from operator import attrgetter
from typing import Any

from gpuledger.common.errors import Problem
from gpuledger.definitions.idle import efficiency
from gpuledger.devices.records import Card
from gpuledger.history import ledger_sql as sql
from gpuledger.history.base import EVERYTHING, Filters, chosen
from gpuledger.history.records import Capacity, DeviceInfo, DeviceStatus, Fault, JobHistory, UsageRecord
from gpuledger.inputs.times import Period
from gpuledger.ledger import database, live_record, tables
from gpuledger.ledger.accounts import SECOND, SavedState
from gpuledger.ledger.live_record import STATE_COLUMNS, USAGE_COLUMNS
from gpuledger.ledger.tables import Columns

_LONG_SPAN = 3600
"""As in the index long_gpu_spans."""
_SORTED_AT_MOST = 50_000
"""Jobs. For more, walking the index of job IDs is faster than sorting them."""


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
        except (sqlite3.Error, database.Damaged) as error:
            raise Problem(f"cannot read {self.name}: {error}") from error

    def uses(self, period: Period, filters: Filters = EVERYTHING) -> Iterator[UsageRecord]:
        if self.node not in filters.get("node", [self.node]):
            return
        narrowed, values = sql.of_jobs(filters)
        values |= {"node": self.node, **period._asdict()}
        with self._reading() as db:
            # Only a job that crosses an edge, or still runs, has to be put together from its spans.
            edges = sql.OVERLAPPING.format(narrowed=f"{narrowed} AND NOT ifnull({sql.WITHIN}, 0)")
            crossing = self._stretches(db, period, edges, values)
            within = f"{sql.WITHIN} AND {narrowed}"
            many = db.execute(
                f"SELECT 1 FROM jobs j WHERE {within} LIMIT 1 OFFSET {_SORTED_AT_MOST}", values
            ).fetchone()
            index, order = ("INDEXED BY jobs_by_jobid", "j.jobid") if many else ("", "+j.jobid, j.id, h.id")
            query = f"SELECT {sql.record(db)} FROM jobs j {index} {sql.HOLDINGS} WHERE {within} ORDER BY {order}"
            whole: Iterator[UsageRecord] = map(partial(tuple.__new__, UsageRecord), db.execute(query, values))
            yield from chosen(heapq.merge(map(_joined, crossing), whole, key=attrgetter("jobid")), filters)

    def names(self, field: str, period: Period) -> set[str]:
        query = f"SELECT DISTINCT {sql.FIELDS[field]} FROM jobs j {sql.HOLDINGS} WHERE {sql.OVERLAPPING}"
        with self._reading() as db:
            return {name for (name,) in db.execute(query.format(narrowed=1), {"node": self.node, **period._asdict()})}

    def job(self, job_id: str, period: Period) -> JobHistory:
        values = {"id": job_id, "node": self.node, **period._asdict()}
        with self._reading() as db:
            stretches = [use for uses in self._stretches(db, period, sql.NAMED, values) for use in uses]
            found = JobHistory(stretches, [], set())
            for row in tables.select(db, f"SELECT * FROM jobs j WHERE {sql.NAMED}", values):
                name = row["jobid"], row["user"], ""
                found.faults.extend(Fault(name, xid.uuid, xid.code) for xid in tables.xid_counts(row["xids"]))
                if row["ended"] is None:
                    found.running.add(name)
        return found

    def _stretches(
        self, db: sqlite3.Connection, period: Period, condition: str, values: Columns
    ) -> list[list[UsageRecord]]:
        """For each holding of the chosen jobs, its spans as far as they lie in the period."""
        order = "ORDER BY +j.jobid, j.id, h.id"
        query = f"SELECT h.id, {sql.record(db)} FROM jobs j {sql.HOLDINGS} WHERE {condition} {order}"
        totals = {serial: UsageRecord._make(fields) for serial, *fields in db.execute(query, values)}
        spans: dict[int, list[Columns]] = {serial: [] for serial in totals}
        listed = ", ".join(map(str, totals))
        query = f"SELECT * FROM holding_spans WHERE until BETWEEN ? AND ? AND since < ? AND holding IN ({listed})"
        for window in _united((max(use.since, period.since), use.until) for use in totals.values()):
            for span in tables.select(db, f"{query} ORDER BY until", (*window, period.until)):
                spans[span["holding"]].append(span)
        ahead = live_record.read(db).ahead
        for saved in tables.select(db, f"SELECT * FROM holdings WHERE id IN ({listed})"):
            if live := ahead.get(serial := saved["id"]):
                edges = {"since": max(saved["until"], live["since"]), "until": live["until"]}
                spans[serial].append(edges | {name: live[name] - saved[name] for name in USAGE_COLUMNS})
                totals[serial] = totals[serial]._replace(
                    until=live["until"],
                    quiet=live["quiet"] / SECOND,
                    peak_bytes=live["memory_peak_bytes"],
                    other_work_at=live.get("other_work_at"),
                )
        cut = (
            [_cut(use, span, period) for span in spans[serial] if period.share_of(span["since"], span["until"])]
            for serial, use in totals.items()
        )
        return [uses for uses in cut if uses]

    def capacity(self, period: Period, steps: int) -> Capacity:
        edges = [period.since + period.seconds * step / steps for step in range(steps)]
        parts = [Period(*pair) for pair in pairwise([*edges, period.until])]
        with self._reading() as db:
            spans = list(_card_spans(db, parts))
            ahead, cards = live_record.read(db).ahead, set[tuple[str, ...]]()
            for saved in tables.select(db, "SELECT * FROM gpus"):
                now = saved | ahead.get(saved["id"], {})
                grown = {state: now[state] - saved[state] for state in STATE_COLUMNS}
                spans.append(grown | {"since": saved["until"], "until": now["until"]})
                if period.share_of(saved["first_seen"], now["until"]):
                    cards.add((self.node, saved["uuid"]))
        result = [dict.fromkeys(STATE_COLUMNS, 0.0) for _ in parts]
        for part, seconds in zip(parts, result, strict=True):
            for span in spans:
                if share := part.share_of(span["since"], span["until"]):
                    for state in STATE_COLUMNS:
                        seconds[state] += share * span[state] / SECOND
        return Capacity(result, cards, bool(self.simulated), [])

    def devices(self, period: Period) -> list[DeviceInfo]:
        with self._reading() as db:
            cards = db.execute("SELECT card FROM gpus WHERE NOT retired OR until > ?", (period.since,))
            return [device for (card,) in cards for device in self._devices_of(tables.card_from(card))]

    def _devices_of(self, card: Card) -> Iterator[DeviceInfo]:
        whole = DeviceInfo(self.node, card.gpu, card.uuid, card.model, card.memory_bytes, card.power_limit_watts)
        whole = whole._replace(simulated=bool(self.simulated))
        yield whole._replace(share=0.0) if card.slices else whole
        for part in card.instances:
            share = part.slices / card.slices
            yield whole._replace(mig=part.id, profile=part.profile, share=share, memory_bytes=part.memory_bytes)

    def opening(self) -> SavedState:
        with self._reading() as db:
            return tables.read_opening(db, keep_finished_jobs=0)[0]

    def seats(self, opening: SavedState, is_current: bool) -> Iterator[DeviceStatus]:
        accounts, boot = opening.accounts, opening.moment and opening.moment.boot
        for device in (d for gpu in accounts.gpus.values() for d in self._devices_of(gpu.card) if d.share):
            status = DeviceStatus(device, is_current and accounts.gpus[device.uuid].boot == boot)
            held = {key: h for (key, at), h in accounts.holdings.items() if h.held and at == (device.uuid, device.mig)}
            if not (held and is_current):
                yield status
                continue
            for key, holding in held.items():
                job = accounts.jobs[key].job
                # The file keeps no readings, but a job loses its memory figure while its card or the jobs are unread.
                is_read = holding.memory_bytes is not None or holding.memory_peak_bytes is None
                yield status._replace(
                    memory_used_bytes=holding.memory_bytes,
                    jobid=job.id,
                    user=job.user,
                    app=job.app,
                    array_id=job.array_id,
                    is_granted=holding.source != "process",
                    held_seconds=holding.until - holding.since,
                    efficiency=efficiency(holding.usage.busy, holding.usage.idle),
                    quiet_seconds=holding.quiet / SECOND,
                    unmeasured_seconds=holding.usage.unmeasured / SECOND,
                    is_measured=is_read and bool(holding.usage.busy or holding.quiet),
                )


def _united(windows: Iterable[tuple[float, float]]) -> list[list[float]]:
    united: list[list[float]] = []
    for since, until in sorted(windows):
        if united and since <= united[-1][1]:
            united[-1][1] = max(until, united[-1][1])
        else:
            united.append([since, until])
    return united


def _card_spans(db: sqlite3.Connection, parts: list[Period]) -> Iterator[Columns]:
    """Those wholly within a part come as one sum, and those that cross an edge one by one."""
    sums = ", ".join(f"total({state}) AS {state}" for state in STATE_COLUMNS)
    ending_in = "FROM gpu_spans WHERE until > :since AND until <= :until"
    for part in parts:
        query = f"SELECT :since AS since, :until AS until, {sums} {ending_in} AND since >= :since"
        yield from tables.select(db, query, part._asdict())
    after = Period(parts[-1].until, parts[-1].until + _LONG_SPAN)
    for part in (*parts, after):
        yield from tables.select(db, f"SELECT * {ending_in} AND since < :since", part._asdict())
    long = f"SELECT * FROM gpu_spans WHERE until - since > {_LONG_SPAN} AND until > :until AND since < :since"
    yield from tables.select(db, long, after._asdict())


def _cut(total: UsageRecord, span: Columns, period: Period) -> UsageRecord:
    share = period.share_of(span["since"], span["until"]) / SECOND
    return total._replace(
        since=max(span["since"], period.since),
        until=min(span["until"], period.until),
        quiet=total.quiet if total.until <= min(span["until"], period.until) else None,
        joules=None if total.joules is None else share * span["energy"] * 1000,
        **{name: share * span[name] for name in ("busy", "idle", "unmeasured", "dormant", "memory_active")},
    )


def _joined(stretches: list[UsageRecord]) -> UsageRecord:
    first = stretches[0]
    grown = ("busy", "idle", "unmeasured", "dormant", "memory_active", *(() if first.joules is None else ("joules",)))
    sums: dict[str, Any] = {field: sum(getattr(use, field) for use in stretches) for field in grown}
    return first._replace(until=stretches[-1].until, quiet=stretches[-1].quiet, **sums)

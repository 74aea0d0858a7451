"""History from one ledger.db. docs/ledger.md explains its tables."""

import heapq
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from operator import attrgetter
from typing import Any

from gpuledger.common.errors import Problem
from gpuledger.definitions.idle import efficiency
from gpuledger.devices.records import Card
from gpuledger.history import ledger_hosts, ledger_spans
from gpuledger.history import ledger_sql as sql
from gpuledger.history.base import EVERYTHING, Filters, chosen
from gpuledger.history.periods import united
from gpuledger.history.records import (
    Capacity,
    DeviceInfo,
    DeviceStatus,
    Fault,
    HostRecord,
    JobHistory,
    NodeCapacity,
    Steps,
    UsageRecord,
    added,
)
from gpuledger.inputs.times import Period
from gpuledger.ledger import database, inspection, live_record, tables
from gpuledger.ledger.accounts import SECOND, SavedState
from gpuledger.ledger.live_record import STATE_COLUMNS, USAGE_COLUMNS
from gpuledger.ledger.tables import Columns

_SORTED_AT_MOST = 50_000
"""Jobs. For more, walking the index of job IDs is faster than sorting them."""


class LedgerFile:
    def __init__(self, path: str) -> None:
        self.name = path
        with self._reading() as db:
            self.node, self.simulated = db.execute("SELECT max(name), max(simulated) FROM node").fetchone()
            if not isinstance(self.node, str):
                raise database.Damaged("it does not name its node")
            self.identity = db.execute("SELECT uuid, first_seen FROM gpus ORDER BY id").fetchone()
            """The same in every copy of a ledger."""

    @contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection]:
        """One transaction, so that the tables and the live record agree."""
        try:
            with closing(database.open_to_read(self.name)) as db:
                db.execute("PRAGMA cache_size = -16384")
                db.execute("BEGIN")
                try:
                    yield db
                except inspection.SYMPTOMS:
                    inspection.check_every_value(db, self.name)
                    raise
        except UnicodeDecodeError as error:  # SQLite's complaint quotes the damaged bytes
            raise Problem(f"cannot read {self.name}: the definition of its tables is damaged") from error
        except (sqlite3.Error, database.Damaged) as error:
            raise Problem(f"cannot read {self.name}: {error!s:.200}") from error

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
                found.faults.extend(_faults(row))
                if row["ended"] is None:
                    found.running.add((row["jobid"], row["user"], ""))
        return found

    def faults(self, period: Period) -> list[Fault]:
        query = f"SELECT * FROM jobs j WHERE {sql.OVERLAPPING}".format(narrowed="xids != '[]'")
        with self._reading() as db:
            return [fault for row in tables.select(db, query, period._asdict()) for fault in _faults(row)]

    def hosts(self, jobid: str, life: Period) -> list[HostRecord]:
        with self._reading() as db:
            return list(ledger_hosts.of_job(db, jobid, self.node, life))

    def host_totals(self, period: Period, filters: Filters) -> Iterator[HostRecord]:
        with self._reading() as db:
            yield from ledger_hosts.totals(db, self.node, period, filters)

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
        for window in united((max(use.since, period.since), use.until) for use in totals.values()):
            for span in tables.select(db, f"{query} ORDER BY until", (*window, period.until)):
                spans[span["holding"]].append(span)
        ahead = live_record.read(db).ahead
        for saved in tables.select(db, f"SELECT * FROM holdings WHERE id IN ({listed})"):
            if live := ahead.get(serial := saved["id"]):
                edges = {"since": max(saved["until"], live["since"]), "until": live["until"]}
                edges["memory_bytes"] = live["memory_bytes"]
                spans[serial].append(edges | {name: live[name] - saved[name] for name in USAGE_COLUMNS if name in live})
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
        with self._reading() as db:
            node = ledger_spans.of_cards(db, self.node, period, steps)
        sums = added(node.steps.values() if node else (), steps, STATE_COLUMNS)
        is_heard = node and node.recorded.until > period.since
        cards: set[tuple[str, ...]] = {(self.node, card.uuid) for card in node.cards} if node and is_heard else set()
        return Capacity(sums, cards, bool(self.simulated), [], [node] if node else [])

    def node_totals(self, period: Period) -> NodeCapacity | None:
        with self._reading() as db:
            node = ledger_spans.of_cards(db, self.node, period, 1)
            return node and node._replace(joules=ledger_spans.joules(db, period))

    def trend(self, period: Period, steps: int, filters: Filters) -> Steps:
        with self._reading() as db:
            return ledger_spans.of_jobs(db, period, steps, filters)

    def has_jobs(self, period: Period, filters: Filters) -> bool:
        narrowed, values = sql.of_jobs(filters)
        jobs = f"SELECT 1 FROM jobs j WHERE started < :until AND {narrowed}"
        query = f"{jobs} AND ended > :since UNION ALL {jobs} AND ended IS NULL LIMIT 1"
        with self._reading() as db:
            return bool(db.execute(query, values | period._asdict()).fetchone())

    def check(self) -> None:
        with self._reading() as db:
            inspection.check_every_value(db, self.name)

    def devices(self, period: Period) -> list[DeviceInfo]:
        with self._reading() as db:
            cards = db.execute("SELECT card FROM gpus WHERE NOT retired OR until > ?", (period.since,))
            return [device for (card,) in cards for device in self._devices_of(tables.card_from(card))]

    def _devices_of(self, card: Card) -> Iterator[DeviceInfo]:
        return devices_of(self.node, card, bool(self.simulated))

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
                    efficiency=efficiency(holding.usage.busy, holding.usage.idle, holding.usage.stuck),
                    quiet_seconds=holding.quiet / SECOND,
                    stuck_seconds=holding.stuck_for / SECOND,
                    unmeasured_seconds=holding.usage.unmeasured / SECOND,
                    is_measured=is_read and bool(holding.usage.busy or holding.quiet),
                )


def _faults(job: Columns) -> Iterator[Fault]:
    return (Fault((job["jobid"], job["user"], ""), xid.uuid, xid.code) for xid in tables.xid_counts(job["xids"]))


def devices_of(node: str, card: Card, simulated: bool) -> Iterator[DeviceInfo]:
    whole = DeviceInfo(node, card.gpu, card.uuid, card.model, card.memory_bytes, card.power_limit_watts)
    whole = whole._replace(simulated=simulated)
    yield whole._replace(share=0.0) if card.slices else whole
    for part in card.instances:
        share = part.slices / card.slices
        yield whole._replace(mig=part.id, profile=part.profile, share=share, memory_bytes=part.memory_bytes)


def _cut(total: UsageRecord, span: Columns, period: Period) -> UsageRecord:
    share = period.share_of(span["since"], span["until"]) / SECOND
    return total._replace(
        since=max(span["since"], period.since),
        until=min(span["until"], period.until),
        quiet=total.quiet if total.until <= min(span["until"], period.until) else None,
        joules=None if total.joules is None else share * span["energy"] * 1000,
        memory_bytes=span["memory_bytes"],
        **{name: share * span.get(name, 0) for name in sql.TIMES},
    )


def _joined(stretches: list[UsageRecord]) -> UsageRecord:
    first = stretches[0]
    grown = (*sql.TIMES, *(() if first.joules is None else ("joules",)))
    sums: dict[str, Any] = {field: sum(getattr(use, field) for use in stretches) for field in grown}
    return first._replace(until=stretches[-1].until, quiet=stretches[-1].quiet, memory_bytes=None, **sums)

"""History from the hub's database."""

import json
from collections.abc import Collection, Iterator, Sequence

from sqlalchemy import ColumnElement, Connection, Double, and_, cast, func, select, true

from gpuledger.analysis.faults import Incident
from gpuledger.common.errors import Problem
from gpuledger.common.text import listed
from gpuledger.devices.records import Card
from gpuledger.history.base import EVERYTHING, Filters, History
from gpuledger.history.grouping import GroupedTotals
from gpuledger.history.hub_calls import MOST_IDS
from gpuledger.history.ledger_file import devices_of
from gpuledger.history.periods import equal_parts
from gpuledger.history.policy_records import PolicyRecord
from gpuledger.history.records import (
    Capacity,
    DeviceInfo,
    DeviceStatus,
    Fault,
    HostRecord,
    JobHistory,
    MissingNode,
    NodeCapacity,
    NodeName,
    Steps,
    UsageRecord,
)
from gpuledger.history.scheduler_records import Difference, SchedulerRecords, SchedulerView
from gpuledger.history.visibility import SOMEONE_ELSE
from gpuledger.hub import capacity, freshness, hosts, job_list, schema, status, summaries, usage
from gpuledger.hub.database import Database, now
from gpuledger.hub.freshness import NodeState
from gpuledger.hub.ingest import validation
from gpuledger.hub.job_list import JobPage, JobQuery
from gpuledger.hub.policy import incidents, record
from gpuledger.hub.schema import cards, holding_spans, holdings, node_status, nodes, runs, scheduled_runs
from gpuledger.hub.scope import Scope
from gpuledger.hub.slurm import reconciliation, schedulers, store, view
from gpuledger.hub.stretches import Window
from gpuledger.inputs.times import Period
from gpuledger.ledger.accounts import HELD_STATES, SECOND
from gpuledger.settings.policy import OFF


def window_of(period: Period) -> Window:
    return round(period.since * SECOND), round(period.until * SECOND)


class HubHistory(History):
    def __init__(
        self, database: Database, cluster: str | None = None, retired: tuple[str, ...] = (), policy_mode: str = OFF
    ) -> None:
        """The last two are from site.yml."""
        self.name, self._policy_mode = "the hub", policy_mode
        self._scope: Scope | None = None
        self._database, self._cluster, self._retired = database, cluster, retired
        self._in_cluster: ColumnElement[bool] = true() if cluster is None else usage.passing({"cluster": [cluster]})
        if cluster is not None:
            with database.reading() as db:
                known = sorted(db.scalars(select(nodes.c.cluster).distinct()))
            if cluster not in known:
                others = f", only {listed(list(map(repr, known)))}" if any(known) else ": its targets name none"
                raise Problem(f"the hub has no cluster {cluster!r:.80}{others}")

    def _chosen(self, period: Period, filters: Filters) -> ColumnElement[bool]:
        return and_(summaries.near(window_of(period)), self._in_cluster, usage.passing(filters))

    def _runs(self) -> ColumnElement[bool]:
        """Beside a condition on the job's ID. Every query for runs goes through this or `_chosen`."""
        return self._in_cluster

    def _scheduled_runs(self, cluster: str) -> ColumnElement[bool]:
        return true()

    def jobs(self, query: JobQuery) -> JobPage:
        with self._database.reading() as db:
            return job_list.page(
                db, self._chosen(query.period, query.filters), self._runs(), window_of(query.period), query
            )

    def nodes(self) -> list[NodeState]:
        with self._database.reading() as db:
            return self._nodes(db)

    def _nodes(self, db: Connection) -> list[NodeState]:
        return freshness.of_nodes(db, now(), self._retired, self._cluster)

    def missing(self, period: Period) -> list[MissingNode]:
        return [
            MissingNode(
                node.name, node.cluster, node.until and len(node.cards), node.until and node.until / SECOND, node.cause
            )
            for node in self.nodes()
            if node.is_missing and (node.until or 0) < period.until * SECOND
        ]

    def uses(self, period: Period, filters: Filters = EVERYTHING) -> Iterator[UsageRecord]:
        with self._database.reading() as db:
            yield from usage.records(db, self._chosen(period, filters), window_of(period))

    def totals(self, period: Period, filters: Filters = EVERYTHING, keep_jobs: float = 0) -> GroupedTotals:
        window = window_of(period)
        with self._database.reading() as db:
            has_others = self._cluster is not None and db.scalar(select(nodes.c.id).where(~self._in_cluster).limit(1))
            if filters or keep_jobs or has_others:
                return GroupedTotals(usage.records(db, self._chosen(period, filters), window), keep_jobs)
            grouped = GroupedTotals(usage.records(db, summaries.near(window, but_within=True), window))
            summaries.add_within(db, grouped, window)
        return grouped

    def _distinct(self, fields: Sequence[str], period: Period, filters: Filters) -> set[tuple[str, ...]]:
        query = select(*(usage.FIELDS[field] for field in fields)).select_from(usage.JOINED).distinct()
        query = query.where(self._chosen(period, filters), usage.overlapping(window_of(period)))
        with self._database.reading() as db:
            return set(map(tuple, db.execute(query)))

    def names(self, field: str, period: Period) -> set[str]:
        return {name for (name,) in self._distinct([field], period, EVERYTHING)}

    def nodes_of(self, partitions: Sequence[str], period: Period) -> set[NodeName]:
        return {
            (cluster, node) for cluster, node in self._distinct(["cluster", "node"], period, {"partition": partitions})
        }

    def trend(self, period: Period, steps: int, filters: Filters) -> Steps:
        found = []
        with self._database.reading() as db:
            for part in equal_parts(period, steps):
                window = window_of(part)
                own = select(holdings.c.id).select_from(usage.JOINED)
                own = own.where(self._chosen(part, filters), usage.overlapping(window))
                share = usage.share_in(holding_spans, window)
                query = select(*(cast(func.sum(share * holding_spans.c[state]), Double) for state in HELD_STATES))
                sums = db.execute(
                    query.where(holding_spans.c.holding.in_(own), usage.meets(holding_spans, window))
                ).one()
                found.append({state: (amount or 0) / SECOND for state, amount in zip(HELD_STATES, sums, strict=True)})
        return found

    def job(self, job_id: str, period: Period) -> JobHistory:
        chosen = and_(usage.named(job_id), self._runs())
        query = (
            select(runs, nodes.c.cluster).select_from(usage.JOINED).where(chosen, usage.overlapping(window_of(period)))
        )
        with self._database.reading() as db:
            found = JobHistory(usage.stretches(db, chosen, window_of(period)), [], set())
            for run in db.execute(query.distinct()):
                name = run.jobid, run.user, run.cluster
                found.faults.extend(Fault(name, uuid, code) for uuid, code in json.loads(run.xids))
                if run.is_running:
                    found.running.add(name)
        return found

    def stretches(self, jobids: Sequence[str], period: Period) -> list[UsageRecord]:
        with self._database.reading() as db:
            return usage.stretches(db, and_(usage.passing({"jobid": jobids}), self._runs()), window_of(period))

    def policy_record(self, period: Period, filters: Filters, with_evidence: bool = False) -> PolicyRecord:
        # A pause is of no cluster.
        own = {} if self._cluster is None or "cluster" in filters else {"cluster": [self._cluster, ""]}
        with self._database.reading() as db:
            return record.of(db, self._policy_mode, period, {**filters, **own}, self._scope, with_evidence)

    def incidents(self, period: Period) -> list[Incident]:
        """The broken cards that are not mended, and those that were in the period."""
        columns = schema.incidents.c
        then = columns.closed_at.is_(None) | ((columns.closed_at > period.since) & (columns.since < period.until))
        with self._database.reading() as db:
            return list(incidents.listed(db, then, self._in_cluster))

    def faults(self, period: Period, filters: Filters = EVERYTHING) -> list[Fault]:
        query = select(runs.c.jobid, runs.c.user, nodes.c.cluster, runs.c.xids).select_from(usage.JOINED).distinct()
        query = query.where(self._chosen(period, filters), usage.overlapping(window_of(period)), runs.c.xids != "[]")
        with self._database.reading() as db:
            return [Fault(tuple(job), *xid) for *job, xids in db.execute(query) for xid in json.loads(xids)]

    def scheduled(self, period: Period, jobids: Collection[str] | None = None) -> SchedulerRecords | None:
        """With very many IDs it gives the others too."""
        is_narrow = jobids is not None and len(jobids) <= MOST_IDS
        named = scheduled_runs.c.jobid.in_([j for j in jobids or () if j.isprintable()]) if is_narrow else true()
        with self._database.reading() as db:
            in_use, window = schedulers.in_use(db, self._cluster), view.in_seconds(period)
            chosen = (
                (each, store.meeting(each, window) & named & self._scheduled_runs(each.cluster)) for each in in_use
            )
            found = (run for each, own in chosen for run in store.started(db, each, own))
            return store.records(found, in_use) if in_use else None

    def scheduler_view(self, period: Period, partitions: Sequence[str] | None = None) -> SchedulerView | None:
        with self._database.reading() as db:
            in_use = schedulers.in_use(db, self._cluster)
            return view.of(db, in_use, self._cluster, period, partitions, self._retired) if in_use else None

    def differences(self, period: Period) -> list[Difference]:
        with self._database.reading() as db:
            return reconciliation.listed(db, self._cluster, view.in_seconds(period))

    def hosts(self, jobid: str, life: Period) -> list[HostRecord]:
        with self._database.reading() as db:
            return hosts.stretches(db, and_(usage.passing({"jobid": [jobid]}), self._runs()), window_of(life))

    def host_totals(self, period: Period, filters: Filters = EVERYTHING) -> Iterator[HostRecord]:
        of_runs = {field: values for field, values in filters.items() if field in runs.c}
        with self._database.reading() as db:
            yield from hosts.totals(db, self._chosen(period, of_runs))

    def capacity(self, period: Period, steps: int) -> Capacity:
        with self._database.reading() as db:
            return capacity.of(db, self._nodes(db), window_of(period), steps)

    def node_totals(self, period: Period, nodes: Collection[str]) -> Iterator[NodeCapacity]:
        """Only what they have delivered, so nothing is counted for a node that is behind."""
        names = set(nodes)
        with self._database.reading() as db:
            chosen = [node._replace(state=freshness.IMPORTED) for node in self._nodes(db) if node.name in names]
            return iter(capacity.of(db, chosen, window_of(period), 1).nodes)

    def devices(self, period: Period) -> list[DeviceInfo]:
        is_there = ~cards.c.is_gone & ~cards.c.is_retired & nodes.c.retired_at.is_(None)
        query = select(nodes.c.name, cards.c.card, nodes.c.simulated).join(cards, cards.c.node == nodes.c.id)
        query = query.where(is_there | (cards.c.until > window_of(period)[0]), self._in_cluster).order_by(cards.c.id)
        with self._database.reading() as db:
            rows = db.execute(query).all()
        return [
            d for node, card, simulated in rows for d in devices_of(node, Card.from_plain(json.loads(card)), simulated)
        ]

    def seats(self) -> list[DeviceStatus]:
        with self._database.reading() as db:
            return [seat for _, seat in self._seats(db, true())]

    def seats_of(self, user: str | None = None) -> list[DeviceStatus]:
        """Only those of that user's jobs, or of all that can be seen. It reads only their nodes."""
        own = self._runs(), runs.c.is_running == true(), true() if user is None else runs.c.user + "" == user
        with self._database.reading() as db:
            there = self._seats(
                db, node_status.c.node.in_(select(runs.c.node).join(nodes, nodes.c.id == runs.c.node).where(*own))
            )
            return [seat for _, seat in there if seat.jobid not in ("", SOMEONE_ELSE) and user in (None, seat.user)]

    def _seats(self, db: Connection, chosen: ColumnElement[bool]) -> Iterator[tuple[int, DeviceStatus]]:
        """Each with its node's ID."""
        shown = {node.id: node for node in self._nodes(db) if node.state != freshness.RETIRED}
        for number, page in db.execute(select(node_status).where(chosen)).all():
            if node := shown.get(number):
                for seat in status.of_node(node.name, validation.parsed(page), node.state == freshness.FRESH):
                    yield number, seat

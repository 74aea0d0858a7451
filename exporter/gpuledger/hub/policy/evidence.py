"""The evidence on each running job, from its nodes' last pages and from Slurm's records."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, select, true

from gpuledger.analysis.policy import evidence, rules
from gpuledger.analysis.policy.evidence import GpuEvidence, JobEvidence, Work
from gpuledger.definitions import wasted
from gpuledger.devices.wording import with_part
from gpuledger.devices.xid_catalogue import HARDWARE_XIDS
from gpuledger.feed.records import FeedHolding, Page
from gpuledger.history.scheduler_records import FOREVER, QUEUE
from gpuledger.hub import freshness
from gpuledger.hub.ingest import validation
from gpuledger.hub.policy import cases
from gpuledger.hub.policy.cases import StoredCase
from gpuledger.hub.schema import cards, holding_spans, holdings, node_status, nodes, policy_cases, runs, scheduled_runs
from gpuledger.hub.slurm import schedulers, timeline, view
from gpuledger.hub.slurm.schedulers import Scheduler
from gpuledger.jobs.schedulers.slurm_lists import expand
from gpuledger.ledger.accounts import SECOND
from gpuledger.settings.policy import LOW_USE
from gpuledger.settings.site import SiteSettings

_FRESH_POLLS, _FRESH_SLACK_SECONDS, _SKEW_SECONDS = 1.5, 10, 300
_LAG_SECONDS = 30
"""Of a ledger behind its node's answer."""
_IDS_IN_A_QUERY = 5000


class Running(NamedTuple):
    job: JobEvidence
    case: StoredCase
    rules: dict[str, rules.Rule]


def of_jobs(db: Connection, site: SiteSettings, now: float, jobid: str | None = None) -> list[Running]:
    """All that hold a GPU, or those of one ID."""
    chosen = (runs.c.is_running == true()) & (true() if jobid is None else runs.c.jobid == jobid)
    reader, parts, found = _Reader(db, site, now, chosen, jobid), defaultdict(list), []
    for run in db.execute(select(runs, nodes.c.cluster).join(nodes, nodes.c.id == runs.c.node).where(chosen)):
        parts[run.cluster, run.scheduler, run.jobid, run.uid].append(run)
    stored = cases.Cases(db, *([] if jobid is None else [policy_cases.c.jobid == jobid]))
    for own in parts.values():
        if (own := reader.current(own)) and (job := reader.job(own)):
            case = stored.find(StoredCase.of(job, sorted(run.id for run in own)))
            job = job._replace(**case.facts)
            started = job.start or min(run.started for run in own) / SECOND
            case = case._replace(kept_until=stored.kept_until(case, started))
            found.append(Running(job, case, rules.of(job, site, now)))
    return [each._replace(job=reader.with_work(each)) if LOW_USE in each.rules else each for each in found]


class _Reader:
    def __init__(
        self, db: Connection, site: SiteSettings, now: float, chosen: ColumnElement[bool], jobid: str | None
    ) -> None:
        self._db, self._now, self._xid_window = db, now, site.xid_window * SECOND
        own = select(runs.c.node).where(chosen)
        self._nodes = {node.id: node for node in db.execute(select(nodes).where(nodes.c.id.in_(own)))}
        self._states = {node.id: node.state for node in freshness.of_nodes(db, round(now * SECOND), site.retired_nodes)}
        stored = db.execute(select(node_status).where(node_status.c.node.in_(own)))
        self._pages = {node: validation.parsed(page) for node, page in stored}
        # After the pages, so that no doubt is older than they are.
        self._holdings: dict[int, list[Any]] = defaultdict(list)
        self._ended: dict[tuple[str, str, int], list[Any]] = defaultdict(list)
        named = runs.c.jobid.in_(select(runs.c.jobid).where(chosen))
        times = (holdings.c[name] for name in ("id", "run", "mig", "until", "quiet", "doubt_at", "other_work_at"))
        query = select(*times, cards.c.uuid, runs.c.jobid, runs.c.uid, runs.c.is_running, nodes.c.cluster)
        query = query.select_from(runs).join(holdings, holdings.c.run == runs.c.id).where(named)
        for row in db.execute(query.join(cards, cards.c.id == holdings.c.card).join(nodes, nodes.c.id == runs.c.node)):
            (self._holdings[row.run] if row.is_running else self._ended[row.cluster, row.jobid, row.uid]).append(row)
        self._slurm = {each.cluster: _Slurm(db, each, now, jobid) for each in schedulers.in_use(db)}
        self._of_work: dict[int, list[Any]] = {}

    def _record(self, run: Any) -> Any:
        slurm = self._slurm.get(run.cluster) if run.scheduler == evidence.SLURM else None
        return slurm and slurm.running.get((run.jobid, run.uid))

    def current(self, parts: list[Any]) -> list[Any]:
        """A node that fell silent still lists the run that it had before a requeue."""
        record = self._record(parts[0])
        since = (record.start - _SKEW_SECONDS) * SECOND if record else 0
        return [run for run in parts if run.started >= since or self._states.get(run.node) == freshness.FRESH]

    def job(self, parts: list[Any]) -> JobEvidence | None:
        first, record = parts[0], self._record(parts[0])
        held = [each for run in parts for each in self._held(run)]
        if not held:
            return None
        own_nodes, gpus = [self._nodes[run.node] for run in parts], [gpu for gpu, _ in held]
        current = {row.id for _, row in held if row}
        rows = [row for run in parts for row in self._holdings[run.id]]
        began = min(run.started for run in parts)
        rows += (row for row in self._ended[first.cluster, first.jobid, first.uid] if row.until > began)
        worked_at = max((row.until - row.quiet for row in rows if row.id not in current), default=-math.inf) / SECOND
        self._of_work[min(run.id for run in parts)] = [] if record and record.suspended else rows
        job = JobEvidence(
            **{name: getattr(first, name) for name in ("cluster", "jobid", "array_id", "user", "uid", "scheduler")},
            **{name: getattr(record or first, name) for name in ("account", "partition", "qos")},
            gpus=gpus,
            app=first.app,
            simulated=any(node.simulated for node in own_nodes),
            start=record.start if record else None,
            poll_interval=max(node.poll_interval or 0 for node in own_nodes) / SECOND,
            reported_at=min(min(node.until or 0, node.polled_at or 0) for node in own_nodes) / SECOND,
            is_verified=all(node.is_verified for node in own_nodes),
            is_interactive=bool(record and record.is_interactive) or evidence.is_notebook(first.app),
            quiet_elsewhere=min(gpu.until for gpu in gpus) - worked_at,
        )
        doubt = next(self._doubts(job, parts, record), "")
        slurm = self._slurm.get(first.cluster)
        return job._replace(doubt=doubt, jobs_wait=slurm.jobs_wait(job.nodes) if slurm else None)

    def _held(self, run: Any) -> Iterator[tuple[GpuEvidence, Any]]:
        """Each with its row, if it has been charged yet."""
        node, rows = self._nodes[run.node], {(row.uuid, row.mig): row for row in self._holdings[run.id]}
        for holding, card in self._listed(run):
            row = rows.get((card.uuid, holding.mig))
            doubts = holding.since, node.unverified_at or 0 if node.is_verified else 0, (row and row.doubt_at) or 0
            # Whatever the hub has not been sent counts as not measured.
            measured = holding.until - max(doubts) if row and card.is_present else 0
            name = with_part(f"GPU {card.card['gpu']}", holding.mig)
            times = holding.until, holding.quiet, holding.stuck_for, max(0, measured)
            seconds = (time / SECOND for time in times)
            yield GpuEvidence(node.name, name, card.uuid, holding.share, holding.source, *seconds), row

    def _ids_in_page(self, run: Any, page: Page) -> set[int]:
        return {each.id for each in page.runs if (each.jobid, each.uid) == (run.jobid, run.uid) and each.is_running}

    def _listed(self, run: Any) -> Iterator[tuple[FeedHolding, Any]]:
        if page := self._pages.get(run.node):
            ids, by_id = self._ids_in_page(run, page), {card.id: card for card in page.cards}
            yield from ((each, by_id[each.card]) for each in page.holdings if each.run in ids and each.card in by_id)

    def _doubts(self, job: JobEvidence, parts: list[Any], record: Any) -> Iterator[str]:
        for node in (self._nodes[run.node] for run in parts):
            allowed = _FRESH_POLLS * (node.poll_interval or 0) / SECOND + _FRESH_SLACK_SECONDS
            polled_at, until = (node.polled_at or 0) / SECOND, (node.until or 0) / SECOND
            if self._states[node.id] != freshness.FRESH or self._now - min(polled_at, until + _LAG_SECONDS) > allowed:
                yield f"its node {node.name} has not reported lately"
            if until > polled_at + 2 * _LAG_SECONDS:
                yield f"the clock of its node {node.name} is ahead"
        if record:
            slurm = self._slurm[job.cluster].scheduler
            unseen = set(expand(record.nodes)) - set(map(slurm.name_of, job.nodes))
            yield from (f"its node {name} has not reported on it" for name in sorted(unseen))
        uuids = {gpu.uuid for gpu in job.gpus}
        for run, page in ((run, self._pages[run.node]) for run in parts if run.node in self._pages):
            ids = self._ids_in_page(run, page)
            if ids.intersection(page.suspended):
                yield evidence.SUSPENDED
            for fault in (fault for fault in page.faults if fault.uuid in uuids):
                if (
                    fault.is_lost
                    or fault.is_faulty
                    or any(at >= run.started - self._xid_window for _, at in fault.xids)
                ):
                    yield evidence.FAULTY
            for own in (each for each in page.runs if each.id in ids):
                yield from (evidence.FAULTY for uuid, code in own.xids if uuid in uuids and code in HARDWARE_XIDS)
        if not all(wasted.is_for_its_owner(gpu.source) for gpu in job.gpus):
            yield evidence.UNPROVEN

    def with_work(self, running: Running) -> JobEvidence:
        job, case = running.job, running.case.state
        since = min(job.until - running.rules[LOW_USE].terms.cancel_after, case.seen_at or math.inf) * SECOND
        rows = next((self._of_work[run] for run in running.case.runs if run in self._of_work), [])
        if not rows or len(rows) > _IDS_IN_A_QUERY or any((row.other_work_at or 0) > since for row in rows):
            return job
        spans = holding_spans.c
        query = select(spans.since, spans.until, spans.busy, spans.idle).where(
            spans.holding.in_([row.id for row in rows]), spans.since > round(since) - 3600 * SECOND
        )
        found = ((a / SECOND, b / SECOND, busy / SECOND, idle / SECOND) for a, b, busy, idle in self._db.execute(query))
        return job._replace(work=Work(found))


class _Slurm:
    """One Slurm's running jobs and its queue, as last read."""

    def __init__(self, db: Connection, scheduler: Scheduler, now: float, jobid: str | None) -> None:
        self.scheduler, columns = scheduler, scheduled_runs.c
        own = columns.scheduler + 0 == scheduler.id, columns.last == FOREVER
        named = true() if jobid is None else columns.jobid == jobid
        started = db.execute(select(scheduled_runs).where(*own, named, columns.start.is_not(None)))
        self.running = {(run.jobid, run.uid): run for run in started}
        query = select(columns.partition, columns.gpu_type, columns.reason).distinct()
        waiting = db.execute(
            query.where(*own, columns.start.is_(None), columns.eligible <= round(now), columns.gpus > 0)
        )
        requests = {(partition, kind) for partition, kind, reason in waiting if not view.is_a_limit(reason)}
        self._is_known = bool(scheduler.layout) and any(a <= now <= b for a, b in scheduler.known(QUEUE))

        @cache
        def is_wanted(name: str) -> bool:
            node = scheduler.layout.get(scheduler.name_of(name))
            return any(node and timeline.can_serve(node, request) for request in requests)

        self._is_wanted = is_wanted

    def jobs_wait(self, names: list[str]) -> bool | None:
        return any(map(self._is_wanted, names)) if self._is_known else None

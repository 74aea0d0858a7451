"""The hub's own metrics. They name nodes, and never a user or a job."""

import os
import shutil
from collections.abc import Iterator
from typing import NamedTuple

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector as MetricSource
from sqlalchemy import Connection, select, text

from gpuledger import __version__
from gpuledger.hub import freshness, schema
from gpuledger.hub.background import Background
from gpuledger.hub.collector import Collector
from gpuledger.hub.database import Database, DatabaseProblem, now
from gpuledger.hub.figures import Sample
from gpuledger.hub.policy import incidents, record, state
from gpuledger.ledger.accounts import SECOND
from gpuledger.settings.policy import CANCEL, OFF
from gpuledger.settings.site import SiteSettings

PREFIX = "gpuledger_hub_"
_ALERTS_END_SECONDS = 600
_NODE = ("cluster", "node", "target")


class Family(NamedTuple):
    help: str
    labels: tuple[str, ...] = ()


FAMILIES = {
    "build_info": Family("Always 1.", ("version",)),
    "polls_total": Family("Pages asked for, by result: stored, node_failed or database_failed.", ("result",)),
    "working": Family(
        "0 while that part fails: database, maintenance, targets, slurm, figures, bills, policy or enforce.", ("part",)
    ),
    "nodes": Family("Nodes by state: fresh, behind, absent, retired or imported.", ("cluster", "state")),
    "node_missing": Family("1 while an expected node is absent or behind.", _NODE),
    "node_poll_failing": Family("1 if the node's last poll failed.", _NODE),
    "node_last_record_timestamp_seconds": Family("The end of the node's records in the hub.", _NODE),
    "gpu_seconds": Family(
        "Where the installed GPU time of the last 1h, 7d or 30d went, as in a report's table by model.",
        ("cluster", "model", "part", "period"),
    ),
    "jobs_started": Family("Slurm's GPU jobs that started in that period.", ("cluster", "model", "period")),
    "wait_seconds": Family(
        "How long they had been eligible: the mean, median, p90 or max.", ("cluster", "model", "statistic", "period")
    ),
    "jobs_waiting": Family("Eligible GPU jobs now. `model` is empty if several would do.", ("cluster", "model")),
    "slurm_differences": Family(
        "Finished jobs of that period on which the books and Slurm differ, for a known or an unknown cause.",
        ("cluster", "cause", "period"),
    ),
    "slurm_unexplained_seconds": Family("The GPU time by which they differ for no known cause.", ("cluster", "period")),
    "policy_paused": Family("1 while the policy is paused. It is absent while the policy is off."),
    "card_reported": Family("1 for a broken card of which the hub has mailed the admins.", ("cluster", "node", "uuid")),
    "database_bytes": Family("The size of the database."),
    "disk_free_bytes": Family("Free space on the file system of the SQLite file."),
    "disk_size_bytes": Family("The size of that file system."),
}


class HubMetrics(MetricSource):
    def __init__(self, database: Database, collector: Collector, background: Background, site: SiteSettings) -> None:
        self._database, self._collector, self._background, self._site = database, collector, background, site

    def collect(self) -> Iterator[Metric]:
        families = {
            name: (CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily)(
                PREFIX + name, family.help, labels=family.labels
            )
            for name, family in FAMILIES.items()
        }
        for name, labels, value in self._samples():
            families[name].add_metric(labels, value)
        return (family for family in families.values() if family.samples)

    def _samples(self) -> Iterator[Sample]:
        yield "build_info", (__version__,), 1
        for result in ("stored", "node_failed", "database_failed"):
            yield "polls_total", (result,), self._collector.polls[result]
        failing = set(self._collector.errors)
        try:
            yield from list(self._from_database())
        except DatabaseProblem:
            failing.add("database")
        for part in ("database", "maintenance", "targets"):
            yield "working", (part,), part not in failing
        yield from (("working", (part.name,), not part.error) for part in self._background.parts)
        yield from self._background.figures.samples
        if self._database.is_sqlite:
            disk = shutil.disk_usage(os.path.dirname(os.path.abspath(self._database.name)))
            yield "disk_free_bytes", (), disk.free
            yield "disk_size_bytes", (), disk.total

    def _of_the_policy(self, db: Connection) -> Iterator[Sample]:
        mode, at, columns = self._site.policy.mode, now() / SECOND, schema.incidents.c
        if mode != OFF:
            yield "policy_paused", (), bool((current := state.of(db)) and current.paused)
        if mode == CANCEL:
            yield "working", ("enforce",), not record.enforcers_trouble(db, mode)
        # It outlasts the card's own alerts, or they would be mailed when it ends.
        lately = columns.closed_at.is_(None) | (columns.closed_at > at - _ALERTS_END_SECONDS)
        lately |= columns.last_xid_at > at - self._site.xid_window - _ALERTS_END_SECONDS
        unsent = db.scalars(select(schema.outbox.c.text).where(schema.outbox.c.user == "")).all()
        for card in {each[:3] for each in incidents.listed(db, lately)}:
            if not any(card[2] in text for text in unsent):
                yield "card_reported", card, 1

    def _from_database(self) -> Iterator[Sample]:
        in_sqlite = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        size = in_sqlite if self._database.is_sqlite else "SELECT pg_database_size(current_database())"
        with self._database.reading() as db:
            nodes = freshness.of_nodes(db, now(), self._site.retired_nodes)
            yield "database_bytes", (), db.scalar(text(size))
            yield from self._of_the_policy(db)
        for cluster in sorted({node.cluster for node in nodes}):
            states = [node.state for node in nodes if node.cluster == cluster]
            yield from (("nodes", (cluster, each), states.count(each)) for each in freshness.STATES)
        for node in (node for node in nodes if node.address and node.state != freshness.RETIRED):
            labels = node.cluster, node.name, node.address or ""
            yield "node_missing", labels, node.is_missing
            yield "node_poll_failing", labels, node.is_failing
            if node.until:
                yield "node_last_record_timestamp_seconds", labels, node.until / SECOND

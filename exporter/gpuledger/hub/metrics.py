"""The hub's own metrics. They name nodes, and never a user or a job."""

import os
import shutil
from collections.abc import Iterator
from typing import NamedTuple

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector as MetricSource
from sqlalchemy import text

from gpuledger import __version__
from gpuledger.hub import freshness
from gpuledger.hub.collector import Collector
from gpuledger.hub.database import Database, DatabaseProblem, now
from gpuledger.ledger.accounts import SECOND

PREFIX = "gpuledger_hub_"
_NODE = ("cluster", "node", "target")
_STATES = (freshness.FRESH, freshness.BEHIND, freshness.ABSENT, freshness.RETIRED, freshness.IMPORTED)
Sample = tuple[str, tuple[str, ...], float]


class Family(NamedTuple):
    help: str
    labels: tuple[str, ...] = ()


FAMILIES = {
    "build_info": Family("Always 1.", ("version",)),
    "polls_total": Family("Pages asked for, by result: stored, node_failed or database_failed.", ("result",)),
    "working": Family("0 while that part fails: database, maintenance, or the file of targets.", ("part",)),
    "nodes": Family("Nodes by state: fresh, behind, absent, retired or imported.", ("cluster", "state")),
    "node_missing": Family("1 while an expected node is absent or behind.", _NODE),
    "node_poll_failing": Family("1 if the node's last poll failed.", _NODE),
    "node_last_record_timestamp_seconds": Family("The end of the node's records in the hub.", _NODE),
    "database_bytes": Family("The size of the database."),
    "disk_free_bytes": Family("Free space on the file system of the SQLite file."),
    "disk_size_bytes": Family("The size of that file system."),
}


class HubMetrics(MetricSource):
    def __init__(self, database: Database, collector: Collector, retired: tuple[str, ...]) -> None:
        self._database, self._collector, self._retired = database, collector, retired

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
        if self._database.is_sqlite:
            disk = shutil.disk_usage(os.path.dirname(os.path.abspath(self._database.name)))
            yield "disk_free_bytes", (), disk.free
            yield "disk_size_bytes", (), disk.total

    def _from_database(self) -> Iterator[Sample]:
        in_sqlite = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        size = in_sqlite if self._database.is_sqlite else "SELECT pg_database_size(current_database())"
        with self._database.reading() as db:
            nodes = freshness.of_nodes(db, now(), self._retired)
            yield "database_bytes", (), db.scalar(text(size))
        for cluster in sorted({node.cluster for node in nodes}):
            states = [node.state for node in nodes if node.cluster == cluster]
            yield from (("nodes", (cluster, state), states.count(state)) for state in _STATES)
        for node in (node for node in nodes if node.address and node.state != freshness.RETIRED):
            labels = node.cluster, node.name, node.address or ""
            yield "node_missing", labels, node.is_missing
            yield "node_poll_failing", labels, node.is_failing
            if node.until:
                yield "node_last_record_timestamp_seconds", labels, node.until / SECOND

"""The report's table by GPU model and its queue, kept ready for /metrics."""

import time
from collections.abc import Iterator

from gpuledger.analysis import coverage
from gpuledger.analysis.hours_by_model import PARTS, HoursByModel
from gpuledger.hub.database import Database
from gpuledger.hub.history import HubHistory
from gpuledger.inputs import durations
from gpuledger.inputs.times import Period

PERIODS = ("1h", "7d", "30d")
_WAITS = {"mean": "mean", "p50": "median", "p90": "p90", "max": "max"}
Sample = tuple[str, tuple[str, ...], float]


class Figures:
    def __init__(self, database: Database, retired: tuple[str, ...]) -> None:
        self._database, self._retired = database, retired
        self.samples: list[Sample] = []

    def refresh(self) -> Iterator[None]:
        """If it fails there are no figures, since old ones would pass for new."""
        found: list[Sample] = []
        try:
            for cluster in sorted({node.cluster for node in HubHistory(self._database).nodes()}):
                for length in PERIODS:
                    found += self._of(cluster, length)
                    yield
        except Exception:
            self.samples = []
            raise
        self.samples = found

    def _of(self, cluster: str, length: str) -> Iterator[Sample]:
        history, now = HubHistory(self._database, cluster, self._retired), time.time()
        period = Period(now - durations.seconds(length), now)
        table = HoursByModel(
            coverage.of(history.capacity(period, 1), period, self._retired), history.scheduler_view(period)
        )
        rows, queue = table.document()["rows"], table.queue()
        for row in rows:
            for part in (part for part in PARTS if row[f"{part}_hours"] is not None):
                yield "gpu_seconds", (cluster, row["model"], part, length), 3600 * row[f"{part}_hours"]
        empty = {row["model"]: {"started": 0, "waiting": 0} for row in rows}
        for model, row in (empty | {row["model"]: row for row in queue}).items() if queue is not None else ():
            yield "jobs_started", (cluster, model, length), row["started"]
            for name, statistic in _WAITS.items() if row["started"] else ():
                yield "wait_seconds", (cluster, model, statistic, length), row[f"{name}_wait_seconds"]
            if length == PERIODS[0]:
                yield "jobs_waiting", (cluster, model), row["waiting"]
        if differences := table.differences():
            known = differences["jobs"] - differences["unexplained"]
            yield "slurm_unexplained_seconds", (cluster, length), 3600 * differences["unexplained_hours"]
            yield "slurm_differences", (cluster, "known", length), known
            yield "slurm_differences", (cluster, "unknown", length), differences["unexplained"]

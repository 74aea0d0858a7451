"""History from the ledger.db files of one or more nodes."""

import os
import time
from collections.abc import Collection, Iterable, Iterator, Sequence

from gpuledger.common.errors import Problem
from gpuledger.history import spool
from gpuledger.history.base import EVERYTHING, Filters, History
from gpuledger.history.grouping import GroupedTotals
from gpuledger.history.ledger_file import LedgerFile
from gpuledger.history.ledger_search import files_at
from gpuledger.history.periods import STALE_SECONDS
from gpuledger.history.records import (
    Capacity,
    DeviceInfo,
    DeviceStatus,
    Fault,
    HostRecord,
    JobHistory,
    NodeCapacity,
    NodeName,
    Steps,
    UsageRecord,
    added,
)
from gpuledger.inputs.times import Period
from gpuledger.ledger.accounts import HELD_STATES, States
from gpuledger.ledger.inspection import SYMPTOMS


class Ledgers(History):
    def __init__(self, paths: Iterable[str]) -> None:
        names = {os.path.realpath(file): file for path in paths for file in files_at(path)}
        self._files = [LedgerFile(name) for name in names.values()]
        self.name = self._files[0].name if len(names) == 1 else f"{len(names)} ledgers"
        originals: dict[object, LedgerFile] = {}
        for file in self._files:
            original = originals.setdefault((file.node, file.identity), file)
            if original is not file and file.identity:
                raise Problem(f"{file.name} and {original.name} are copies of one ledger: give only the newer")

    def names(self, field: str, period: Period) -> set[str]:
        return {name for file in self._files for name in file.names(field, period)}

    def uses(self, period: Period, filters: Filters = EVERYTHING) -> Iterator[UsageRecord]:
        return spool.merged([file.uses(period, filters) for file in self._files])

    def totals(self, period: Period, filters: Filters = EVERYTHING, keep_jobs: float = 0) -> GroupedTotals:
        try:
            return super().totals(period, filters, keep_jobs)
        except SYMPTOMS:
            self.check()
            raise

    def trend(self, period: Period, steps: int, filters: Filters) -> Steps:
        files = (file for file in self._files if file.node in filters.get("node", [file.node]))
        return added((file.trend(period, steps, filters) for file in files), steps, HELD_STATES)

    def nodes_of(self, partitions: Sequence[str], period: Period) -> set[NodeName]:
        return {("", file.node) for file in self._files if file.has_jobs(period, {"partition": partitions})}

    def check(self) -> None:
        for file in self._files:
            file.check()

    def job(self, job_id: str, period: Period) -> JobHistory:
        whole = JobHistory([], [], set())
        for file in self._files:
            stretches, faults, running = file.job(job_id, period)
            whole.stretches.extend(stretches)
            whole.faults.extend(faults)
            whole.running.update(running)
        return whole

    def faults(self, period: Period) -> list[Fault]:
        return [fault for file in self._files for fault in file.faults(period)]

    def hosts(self, jobid: str, life: Period) -> list[HostRecord]:
        return [host for file in self._files for host in file.hosts(jobid, life)]

    def host_totals(self, period: Period, filters: Filters = EVERYTHING) -> Iterator[HostRecord]:
        return (host for file in self._files for host in file.host_totals(period, filters))

    def capacity(self, period: Period, steps: int) -> Capacity:
        parts = [file.capacity(period, steps) for file in self._files]
        return Capacity(
            added((part.steps for part in parts), steps, States._fields),
            {card for part in parts for card in part.cards},
            any(part.simulated for part in parts),
            [],
            [node for part in parts for node in part.nodes],
        )

    def node_totals(self, period: Period, nodes: Collection[str]) -> Iterator[NodeCapacity]:
        return (totals for file in self._files if file.node in nodes and (totals := file.node_totals(period)))

    def devices(self, period: Period) -> list[DeviceInfo]:
        return [device for file in self._files for device in file.devices(period)]

    def seats(self) -> list[DeviceStatus]:
        statuses: list[DeviceStatus] = []
        for file in self._files:
            saved = file.opening()
            statuses += file.seats(saved, bool(saved.moment and time.time() - saved.moment.wall < STALE_SECONDS))
        return statuses

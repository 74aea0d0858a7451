"""History from the ledger.db files of one or more nodes."""

import glob
import heapq
import os
import time
from collections.abc import Iterable, Iterator
from operator import itemgetter

from gpuledger.common.errors import Problem
from gpuledger.history.base import EVERYTHING, Filters, History
from gpuledger.history.ledger_file import LedgerFile
from gpuledger.history.records import Capacity, DeviceInfo, DeviceStatus, JobHistory, UsageRecord
from gpuledger.inputs.times import Period
from gpuledger.ledger.accounts import States
from gpuledger.ledger.database import FILE_NAME

_STALE_SECONDS = 330
"""Above the longest --interval."""


def _files_at(path: str) -> list[str]:
    """A ledger, a state directory, or a folder of either."""
    for candidate in (path, os.path.join(path, FILE_NAME)):
        if os.path.isfile(candidate):
            return [candidate]
    try:
        os.listdir(path)
    except OSError as error:
        hint = "use sudo, --prometheus, or the drop-in readable-ledger.conf"
        hint = hint if isinstance(error, PermissionError) else "give --state-dir or --prometheus"
        raise Problem(f"cannot read {path}: {error.strerror}; {hint}") from error
    if found := [
        file for pattern in (f"*/{FILE_NAME}", "*.db") for file in glob.glob(f"{glob.escape(path)}/{pattern}")
    ]:
        return sorted(found)
    raise Problem(f"there is no {FILE_NAME} in {path}")


class Ledgers(History):
    def __init__(self, paths: Iterable[str]) -> None:
        names = {os.path.realpath(file): file for path in paths for file in _files_at(path)}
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
        streams = [file.uses(period, filters) for file in self._files]
        return streams[0] if len(streams) == 1 else iter(heapq.merge(*streams, key=itemgetter(0)))

    def job(self, job_id: str, period: Period) -> JobHistory:
        whole = JobHistory([], [], set())
        for file in self._files:
            stretches, faults, running = file.job(job_id, period)
            whole.stretches.extend(stretches)
            whole.faults.extend(faults)
            whole.running.update(running)
        return whole

    def capacity(self, period: Period, steps: int) -> Capacity:
        parts = [file.capacity(period, steps) for file in self._files]
        sums = [{s: sum(part.steps[step][s] for part in parts) for s in States._fields} for step in range(steps)]
        return Capacity(
            sums, {card for part in parts for card in part.cards}, any(part.simulated for part in parts), []
        )

    def devices(self, period: Period) -> list[DeviceInfo]:
        return [device for file in self._files for device in file.devices(period)]

    def seats(self) -> list[DeviceStatus]:
        statuses: list[DeviceStatus] = []
        for file in self._files:
            saved = file.opening()
            statuses += file.seats(saved, bool(saved.moment and time.time() - saved.moment.wall < _STALE_SECONDS))
        return statuses

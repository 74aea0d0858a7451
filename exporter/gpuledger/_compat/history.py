"""In 0.1, a history took no filters. A program's own may still be passed wherever one was taken."""

import inspect
from collections.abc import Iterator
from typing import Any

from gpuledger.analysis.report import ReportBuilder
from gpuledger.documents import digest
from gpuledger.history.base import EVERYTHING, Filters, History, chosen
from gpuledger.history.masking import MaskedHistory
from gpuledger.history.records import Capacity, DeviceInfo, DeviceStatus, JobHistory, UsageRecord
from gpuledger.inputs.times import Clock, Period
from gpuledger.settings.pseudonyms import Pseudonyms
from gpuledger.settings.site import SiteSettings


class _Filtered(History):
    def __init__(self, history: History) -> None:
        self.name, self._history = history.name, history

    def uses(self, period: Period, filters: Filters = EVERYTHING) -> Iterator[UsageRecord]:
        return chosen(self._history.uses(period), filters)

    def job(self, job_id: str, period: Period) -> JobHistory:
        return self._history.job(job_id, period)

    def capacity(self, period: Period, steps: int) -> Capacity:
        return self._history.capacity(period, steps)

    def devices(self, period: Period) -> list[DeviceInfo]:
        return self._history.devices(period)

    def seats(self) -> list[DeviceStatus]:
        return self._history.seats()


def _current(history: Any) -> History:
    is_current = hasattr(history, "totals") and "filters" in inspect.signature(history.uses).parameters
    return history if is_current else _Filtered(history)


class Reporter(ReportBuilder):
    def __init__(self, history: History, site: SiteSettings, clock: Clock) -> None:
        super().__init__(_current(history), site, clock)


class Masked(MaskedHistory):
    def __init__(self, history: History, names: Pseudonyms) -> None:
        super().__init__(_current(history), names)


def letters(history: History, site: SiteSettings, clock: Clock, period: Period) -> Iterator[digest.Message]:
    return digest.messages(_current(history), site, clock, period)

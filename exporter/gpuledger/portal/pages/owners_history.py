"""One user's part of the history, for advice. Whoever looks then sees the advice that the user gets."""

from collections.abc import Collection, Iterator

from gpuledger.history.base import EVERYTHING, Filters, History
from gpuledger.history.records import Capacity, DeviceInfo, DeviceStatus, HostRecord, JobHistory, UsageRecord
from gpuledger.history.scheduler_records import SchedulerRecords
from gpuledger.inputs.durations import DAY
from gpuledger.inputs.times import Period
from gpuledger.portal.pages.page import Page


def devices(page: Page, period: Period) -> list[DeviceInfo]:
    day = period.since // DAY * DAY
    return page.shared(("devices", day), lambda: page.history.devices(Period(day, page.clock.now)))


class OwnersHistory(History):
    """It leaves out what the whole site did, which takes long to read at a large one."""

    def __init__(self, page: Page, user: str | None) -> None:
        """With no user, it is only for finding a job."""
        self.name, self._page, self._history, self._user = page.history.name, page, page.history, user
        self._jobs: dict[tuple[str, Period], JobHistory] = {}

    def _own(self, filters: Filters) -> Filters:
        return {**filters, "user": [self._user or ""]}

    def uses(self, period: Period, filters: Filters = EVERYTHING) -> Iterator[UsageRecord]:
        return self._history.uses(period, self._own(filters))

    def host_totals(self, period: Period, filters: Filters = EVERYTHING) -> Iterator[HostRecord]:
        return self._history.host_totals(period, self._own(filters))

    def job(self, job_id: str, period: Period) -> JobHistory:
        if (job_id, period) not in self._jobs:
            self._jobs[job_id, period] = self._history.job(job_id, period)
        return self._jobs[job_id, period]

    def hosts(self, jobid: str, life: Period) -> list[HostRecord]:
        return self._history.hosts(jobid, life)

    def scheduled(self, period: Period, jobids: Collection[str] | None = None) -> SchedulerRecords | None:
        return self._history.scheduled(period, jobids)

    def capacity(self, period: Period, steps: int) -> Capacity:
        return Capacity([], set(), False, [])

    def devices(self, period: Period) -> list[DeviceInfo]:
        return devices(self._page, period)

    def seats(self) -> list[DeviceStatus]:
        return self._history.seats_of(self._user or "")

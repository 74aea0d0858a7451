"""Another history, with pseudonyms for its users."""

from collections.abc import Iterator
from functools import cache

from gpuledger.history.base import EVERYTHING, Filters, History, chosen
from gpuledger.history.records import Capacity, DeviceInfo, DeviceStatus, JobHistory, JobName, UsageRecord
from gpuledger.inputs.times import Period
from gpuledger.settings.pseudonyms import Pseudonyms


class MaskedHistory(History):
    def __init__(self, history: History, names: Pseudonyms) -> None:
        self.name = history.name
        self._history, self._of, self._of_both = history, names.of, cache(names.of_both)

    def _masked(self, use: UsageRecord) -> UsageRecord:
        user, account = self._of_both(use.user, use.account)
        return use._replace(user=user, account=account)

    def _renamed(self, job: JobName) -> JobName:
        return job[0], self._of(job[1]), job[2]

    def uses(self, period: Period, filters: Filters = EVERYTHING) -> Iterator[UsageRecord]:
        """A pseudonym cannot be undone, so its user is found by trying each name."""
        plain = dict(filters)
        if filters.keys() & {"user", "account"}:
            users = {self._of(user): user for user in self._history.names("user", period)}
            if "user" in filters:
                plain["user"] = [users[name] for name in filters["user"] if name in users]
            if "account" in filters:
                plain["account"] = [users.get(name, name) for name in filters["account"]]
        return chosen(map(self._masked, self._history.uses(period, plain)), filters)

    def job(self, job_id: str, period: Period) -> JobHistory:
        stretches, faults, running = self._history.job(job_id, period)
        return JobHistory(
            list(map(self._masked, stretches)),
            [fault._replace(job=self._renamed(fault.job)) for fault in faults],
            set(map(self._renamed, running)),
        )

    def capacity(self, period: Period, steps: int) -> Capacity:
        return self._history.capacity(period, steps)

    def devices(self, period: Period) -> list[DeviceInfo]:
        return self._history.devices(period)

    def seats(self) -> list[DeviceStatus]:
        return [status._replace(user=status.user and self._of(status.user)) for status in self._history.seats()]

"""Another history, with pseudonyms for its users."""

from collections.abc import Iterator
from functools import cache

from gpuledger.history.records import Capacity, Device, History, JobHistory, JobName, Seat, Use
from gpuledger.pseudonyms import Pseudonyms
from gpuledger.times import Period


class Masked:
    def __init__(self, history: History, names: Pseudonyms) -> None:
        self.name = history.name
        self._history, self._of, self._of_both = history, names.of, cache(names.of_both)

    def _masked(self, use: Use) -> Use:
        user, account = self._of_both(use.user, use.account)
        return use._replace(user=user, account=account)

    def _renamed(self, job: JobName) -> JobName:
        return job[0], self._of(job[1]), job[2]

    def uses(self, period: Period) -> Iterator[Use]:
        return map(self._masked, self._history.uses(period))

    def job(self, job_id: str, period: Period) -> JobHistory:
        stretches, faults, running = self._history.job(job_id, period)
        return JobHistory(
            list(map(self._masked, stretches)),
            [fault._replace(job=self._renamed(fault.job)) for fault in faults],
            set(map(self._renamed, running)),
        )

    def capacity(self, period: Period, steps: int) -> Capacity:
        return self._history.capacity(period, steps)

    def devices(self, period: Period) -> list[Device]:
        return self._history.devices(period)

    def seats(self) -> list[Seat]:
        return [seat._replace(user=seat.user and self._of(seat.user)) for seat in self._history.seats()]

"""Another history, with the pseudonyms that the daemon would give."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, TypeVar

from gpuledger.history.base import EVERYTHING, Filters, History, chosen
from gpuledger.history.records import (
    Capacity,
    DeviceInfo,
    DeviceStatus,
    Fault,
    HostRecord,
    JobHistory,
    JobName,
    MissingNode,
    NodeCapacity,
    NodeName,
    Steps,
    UsageRecord,
)
from gpuledger.history.scheduler_records import ScheduledRun, SchedulerRecords, SchedulerView
from gpuledger.history.visibility import SOMEONE_ELSE, Visible
from gpuledger.inputs.job_files import JobRun
from gpuledger.inputs.times import Period
from gpuledger.outputs.logins import Logins
from gpuledger.outputs.name_mask import NameMask, has_pseudonym
from gpuledger.settings.pseudonyms import Pseudonyms
from gpuledger.settings.site import SiteSettings

_Record = TypeVar("_Record", UsageRecord, DeviceStatus, JobRun, ScheduledRun)
_Masks = dict[str, Callable[[str], str]]


class MaskedHistory(History):
    def __init__(self, history: History, names: Pseudonyms) -> None:
        self.name = history.name
        self._history, self._names, self._logins = history, names, Logins()
        self._mask = NameMask(names, self._logins.are_in)

    def _masks(self, users: Iterable[str]) -> _Masks:
        """By a record's field, once the logins of these users are known too."""
        self._logins.add(users)
        return {field: lru_cache(maxsize=4096)(mask) for field, mask in _by_field(self._mask).items()}

    def _originals(self, field: str, masked: Iterable[str], period: Period) -> list[str]:
        """A pseudonym cannot be undone, so its name is found by trying each."""
        wanted, mask = set(masked), _by_field(self._mask)[field]
        candidates = self._history.names(field, period) if any(map(has_pseudonym, wanted)) else set()
        return sorted(name for name in candidates | wanted if mask(name) in wanted)

    def uses(self, period: Period, filters: Filters = EVERYTHING) -> Iterator[UsageRecord]:
        """In the order of the real job IDs, which keeps each job's records together."""
        masks = self._masks(self._history.names("user", period))
        uses = self._history.uses(period, self._plain(filters, period))
        return chosen((_masked(use, masks) for use in uses), filters)

    def _plain(self, filters: Filters, period: Period) -> Filters:
        masked = _by_field(self._mask)
        return {
            field: self._originals(field, values, period) if field in masked else values
            for field, values in filters.items()
        }

    def names(self, field: str, period: Period) -> set[str]:
        mask = self._masks(self._history.names("user", period)).get(field, str)
        return {name and mask(name) for name in self._history.names(field, period)}

    def trend(self, period: Period, steps: int, filters: Filters) -> Steps:
        self._masks(self._history.names("user", period))
        return self._history.trend(period, steps, self._plain(filters, period))

    def nodes_of(self, partitions: Sequence[str], period: Period) -> set[NodeName]:
        self._masks(self._history.names("user", period))
        return self._history.nodes_of(self._originals("partition", partitions, period), period)

    def missing(self, period: Period) -> list[MissingNode] | None:
        return self._history.missing(period)

    def visible(self) -> Visible | None:
        if not (visible := self._history.visible()):
            return None
        self._logins.add([visible.user])
        return Visible(self._mask.user(visible.user), tuple(map(self._mask.account, visible.accounts)))

    def completed(self, site: SiteSettings) -> SiteSettings:
        return self._history.completed(site)

    def check(self) -> None:
        self._history.check()

    def job(self, job_id: str, period: Period) -> JobHistory:
        """A pod is found by its real name too."""
        masks = self._masks(self._history.names("user", period))
        job_id = next(iter(self._originals("jobid", [job_id], period)), job_id)
        stretches, faults, running = self._history.job(job_id, period)
        return JobHistory(
            [_masked(use, masks) for use in stretches],
            [fault._replace(job=self._renamed(fault.job)) for fault in faults],
            set(map(self._renamed, running)),
        )

    def faults(self, period: Period) -> list[Fault]:
        self._masks(self._history.names("user", period))
        return [fault._replace(job=self._renamed(fault.job)) for fault in self._history.faults(period)]

    def scheduled(self, period: Period, jobids: Collection[str] | None = None) -> SchedulerRecords | None:
        if not (records := self._history.scheduled(period, jobids)):
            return None
        masks = self._masks(run.user for run in records.runs)
        return records._replace(runs=[_masked(run, masks)._replace(replaced_account="") for run in records.runs])

    def scheduler_view(self, period: Period, partitions: Sequence[str] | None = None) -> SchedulerView | None:
        """Without the reasons and the explanations, which can name anyone."""
        view = self._history.scheduler_view(period, partitions and self._originals("partition", partitions, period))
        return view and view._replace(
            free=[time._replace(reason="") for time in view.free],
            downtime=[time._replace(reason="") for time in view.downtime],
            largest=[],
        )

    def hosts(self, jobid: str, life: Period) -> list[HostRecord]:
        jobid = next(iter(self._originals("jobid", [jobid], life)), jobid)
        return [host._replace(job=self._renamed(host.job)) for host in self._history.hosts(jobid, life)]

    def host_totals(self, period: Period, filters: Filters = EVERYTHING) -> Iterator[HostRecord]:
        self._masks(self._history.names("user", period))
        hosts = self._history.host_totals(period, self._plain(filters, period))
        return (host._replace(job=self._renamed(host.job)) for host in hosts)

    def _renamed(self, job: JobName) -> JobName:
        return self._mask.jobid(job[0]), self._mask.user(job[1]), *job[2:]

    def capacity(self, period: Period, steps: int) -> Capacity:
        return self._history.capacity(period, steps)

    def node_totals(self, period: Period, nodes: Collection[str]) -> Iterator[NodeCapacity]:
        return self._history.node_totals(period, nodes)

    def devices(self, period: Period) -> list[DeviceInfo]:
        return self._history.devices(period)

    def seats(self) -> list[DeviceStatus]:
        return masked_seats(self._history.seats(), self._names)

    def masked_runs(self, runs: list[JobRun]) -> list[JobRun]:
        """The scheduler's records, to be set beside this history's."""
        masks = self._masks(run.user for run in runs)
        return [_masked(run, masks) for run in runs]


def masked_seats(statuses: list[DeviceStatus], names: Pseudonyms) -> list[DeviceStatus]:
    logins = Logins()
    logins.add(status.user for status in statuses)
    masks = _by_field(NameMask(names, logins.are_in))
    return [status if status.jobid == SOMEONE_ELSE else _masked(status, masks) for status in statuses]


def _by_field(mask: NameMask) -> _Masks:
    return {
        "jobid": mask.jobid,
        "array_id": mask.jobid,
        "user": mask.user,
        "account": mask.account,
        "partition": mask.partition,
        "app": mask.app,
    }


def _masked(record: _Record, masks: _Masks) -> _Record:
    names: dict[str, Any] = {field: mask(name) for field, mask in masks.items() if (name := getattr(record, field, ""))}
    return record._replace(**names)

"""What every source of history answers. A query's period, filters and grouping are passed to it."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Protocol

from gpuledger.common.errors import UsageError
from gpuledger.history.grouping import GroupedTotals
from gpuledger.history.periods import equal_parts
from gpuledger.history.policy_records import PolicyRecord
from gpuledger.history.records import (
    Capacity,
    DeviceInfo,
    DeviceStatus,
    Fault,
    HostRecord,
    JobHistory,
    MissingNode,
    NodeCapacity,
    NodeName,
    Steps,
    UsageRecord,
)
from gpuledger.history.scheduler_records import SchedulerRecords, SchedulerView
from gpuledger.history.visibility import Visible
from gpuledger.inputs.times import Period
from gpuledger.ledger.accounts import HELD_STATES
from gpuledger.settings.site import SiteSettings

FILTER_FIELDS = ("user", "account", "partition", "app", "model", "node")
Filters = Mapping[str, Sequence[str]]
"""By a field of UsageRecord, the values that pass. A source narrows its reading by those in FILTER_FIELDS."""
EVERYTHING: Filters = MappingProxyType({})
Progress = Callable[[Sequence[Period]], Iterable[Period]]
"""Is given the pieces of a long fetch and yields them, so that it can show how far the fetch has come."""


def chosen(uses: Iterable[UsageRecord], filters: Filters) -> Iterator[UsageRecord]:
    """What a filter means. A source uses this for whatever it cannot leave out earlier."""
    if not filters:
        return iter(uses)
    return (use for use in uses if all(getattr(use, field) in values for field, values in filters.items()))


class History(Protocol):
    name: str

    def uses(self, period: Period, filters: Filters = EVERYTHING) -> Iterator[UsageRecord]:
        """In the order of their job IDs, and cut at the period's edges."""

    def totals(self, period: Period, filters: Filters = EVERYTHING, keep_jobs: float = 0) -> GroupedTotals:
        """Sums by every grouping at once, and the `keep_jobs` most wasteful jobs.

        A job on several nodes counts once, so a source that keeps each node apart has to go through its records.
        """
        return GroupedTotals(self.uses(period, filters), keep_jobs)

    def names(self, field: str, period: Period) -> set[str]:
        """The values that a field has in the period, and perhaps some from around it."""
        return {getattr(use, field) for use in self.uses(period)}

    def trend(self, period: Period, steps: int, filters: Filters) -> Steps:
        """What the chosen jobs held."""
        parts = (self.totals(part, filters).total() for part in equal_parts(period, steps))
        return [{state: getattr(totals, state) for state in HELD_STATES} for totals in parts]

    def nodes_of(self, partitions: Sequence[str], period: Period) -> set[NodeName]:
        """Those on which a job of these partitions ran in the period, and perhaps shortly before it."""
        return {(use.cluster, use.node) for use in self.uses(period, {"partition": partitions})}

    def missing(self, period: Period) -> list[MissingNode] | None:
        """The expected nodes whose records end before the period does. None from a source that expects none."""
        return None

    def visible(self) -> Visible | None:
        """None from a source that shows everyone's jobs."""
        return None

    def check(self) -> None:
        """Raises Problem if the source is damaged. It may read everything, so it is for when a query has failed."""
        return

    def job(self, job_id: str, period: Period) -> JobHistory:
        """In stretches of a few minutes. The ID may be an array's, or one of its tasks'."""

    def stretches(self, jobids: Sequence[str], period: Period) -> list[UsageRecord]:
        """Those of `job` for several jobs, by the IDs of their records."""
        return [use for jobid in jobids for use in self.job(jobid, period).stretches if use.jobid == jobid]

    def policy_record(self, period: Period, filters: Filters, with_evidence: bool = False) -> PolicyRecord | None:
        """The filters are by a field of its entries. None from a source that has no policy."""
        return None

    def order(self, path: str, request: Mapping[str, Any]) -> dict[str, Any]:
        """Asks a hub to change something."""
        raise UsageError("only the hub has a policy: give --hub, and no --pseudonyms")

    def faults(self, period: Period) -> list[Fault]:
        """Of the jobs that ran in the period."""
        return []

    def scheduled(self, period: Period, jobids: Collection[str] | None = None) -> SchedulerRecords | None:
        """Slurm's records of the runs in the period. None from a source that has none."""
        return None

    def scheduler_view(self, period: Period, partitions: Sequence[str] | None = None) -> SchedulerView | None:
        """`partitions` narrow the queue."""
        return None

    def completed(self, site: SiteSettings) -> SiteSettings:
        """With a hub's time zone and prices, where these settings have none."""
        return site

    def bill(self, request: Mapping[str, Any]) -> dict[str, Any] | None:
        """From a source that keeps closed months, and so makes the bill itself."""
        return None

    def hosts(self, jobid: str, life: Period) -> list[HostRecord]:
        """One job's use of its nodes' hosts, in stretches of a few minutes. The ID is that of its records."""
        return []

    def host_totals(self, period: Period, filters: Filters = EVERYTHING) -> Iterator[HostRecord]:
        """Many jobs' use of the host, in no order: one record for each node, or for each run on it.

        They are not cut at the period's edges, and may include jobs that do not pass the filters.
        """
        return iter(())

    def capacity(self, period: Period, steps: int) -> Capacity: ...

    def node_totals(self, period: Period, nodes: Collection[str]) -> Iterator[NodeCapacity]:
        """These nodes' capacity in one step, with their cards' energy if the source has it."""
        return (node for node in self.capacity(period, 1).nodes if node.node in nodes)

    def devices(self, period: Period) -> list[DeviceInfo]: ...

    def seats(self) -> list[DeviceStatus]:
        """Each device now, once for each of its holders."""

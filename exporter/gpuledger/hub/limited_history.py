"""The hub's history for a caller who is no admin."""

from collections.abc import Collection, Iterator, Sequence

from sqlalchemy import ColumnElement, Connection, and_, select

from gpuledger.history.base import EVERYTHING, Filters
from gpuledger.history.grouping import GroupedTotals
from gpuledger.history.records import DeviceStatus, UsageRecord
from gpuledger.history.scheduler_records import Difference, SchedulerRecords, SchedulerView
from gpuledger.history.visibility import SOMEONE_ELSE, Visible
from gpuledger.hub import freshness, summaries, usage
from gpuledger.hub.freshness import NodeState
from gpuledger.hub.history import HubHistory, window_of
from gpuledger.hub.schema import runs
from gpuledger.hub.scope import Scope
from gpuledger.hub.timed_database import TimedDatabase
from gpuledger.inputs.times import Period
from gpuledger.settings.policy import OFF

_RECORDS_BETWEEN_CHECKS = 1000
_CAUSES = {freshness.BEHIND: "its latest records have not arrived", freshness.ABSENT: "it has never answered"}


class PublicHistory(HubHistory):
    """Everyone's jobs, but none of what is for admins alone: addresses, errors, and the reasons that they wrote."""

    def _nodes(self, db: Connection) -> list[NodeState]:
        return [
            node._replace(name=_without_address(node), address=None, cause=_CAUSES.get(node.state, ""))
            for node in super()._nodes(db)
        ]

    def scheduler_view(self, period: Period, partitions: Sequence[str] | None = None) -> SchedulerView | None:
        """No job's difference stays, since its explanation can name another user or account."""
        view = super().scheduler_view(period, partitions)
        return view and view._replace(
            free=[time._replace(reason="") for time in view.free],
            downtime=[time._replace(reason="") for time in view.downtime],
            unknown=[
                each._replace(cause="Slurm does not tell the hub" if each.is_hidden else "the hub has not read it")
                for each in view.unknown
            ],
            largest=[],
        )

    def differences(self, period: Period) -> list[Difference]:
        return []


def _without_address(node: NodeState) -> str:
    """One that has never answered is named by its address, and one with another's name has its address added."""
    if node.name in (node.address, f"({node.address})"):
        return f"unnamed node {node.id}"
    return node.name.replace(f" ({node.address})", f" ({node.id})")


class LimitedHistory(PublicHistory):
    """Each answer about jobs has only those in the scope. What the GPUs did stays whole."""

    _scope: Scope

    def __init__(
        self,
        database: TimedDatabase,
        cluster: str | None,
        retired: tuple[str, ...],
        scope: Scope,
        policy_mode: str = OFF,
    ) -> None:
        super().__init__(database, cluster, retired, policy_mode)
        self._scope, self._check_time = scope, database.check_time

    def visible(self) -> Visible:
        return self._scope.visible()

    def _chosen(self, period: Period, filters: Filters) -> ColumnElement[bool]:
        if filters.keys() & {"user", "account", "jobid"}:  # which an index finds sooner than the scope
            return and_(super()._chosen(period, filters), self._scope.runs())
        return and_(self._scope.runs(summaries.near(window_of(period))), self._in_cluster, usage.passing(filters))

    def _runs(self) -> ColumnElement[bool]:
        return and_(self._scope.runs(), self._in_cluster)

    def _scheduled_runs(self, cluster: str) -> ColumnElement[bool]:
        return self._scope.scheduled_runs(cluster)

    def uses(self, period: Period, filters: Filters = EVERYTHING) -> Iterator[UsageRecord]:
        for count, use in enumerate(super().uses(period, filters)):
            if not count % _RECORDS_BETWEEN_CHECKS:
                self._check_time()
            yield use

    def totals(self, period: Period, filters: Filters = EVERYTHING, keep_jobs: float = 0) -> GroupedTotals:
        """The summaries are of everyone's jobs."""
        return GroupedTotals(self.uses(period, filters), keep_jobs)

    def scheduled(self, period: Period, jobids: Collection[str] | None = None) -> SchedulerRecords | None:
        records, user = super().scheduled(period, jobids), self._scope.user
        return records and records._replace(
            runs=[run if run.user == user else run._replace(replaced_account="") for run in records.runs]
        )

    def _seats(self, db: Connection, chosen: ColumnElement[bool]) -> Iterator[tuple[int, DeviceStatus]]:
        """The account is taken from the runs, since Slurm's record may have corrected what the node sent."""
        query = select(runs.c.node, runs.c.jobid, runs.c.user).where(self._scope.runs(runs.c.summary == 0))
        shown, hidden = set(map(tuple, db.execute(query.where(runs.c.is_running)))), set()
        for node, seat in super()._seats(db, chosen):
            if not seat.jobid or seat.user == self._scope.user or (node, seat.jobid, seat.user) in shown:
                yield node, seat
            elif (node, seat.device) not in hidden:  # nor does it tell how many jobs share a GPU
                hidden.add((node, seat.device))
                yield node, DeviceStatus(seat.device, seat.up, jobid=SOMEONE_ELSE, user=SOMEONE_ELSE, is_measured=False)

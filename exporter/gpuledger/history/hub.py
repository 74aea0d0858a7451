"""History from a hub, which does the reading and the summing."""

import json
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any, TypeVar

import requests

from gpuledger.common.errors import Problem
from gpuledger.history import hub_calls
from gpuledger.history.base import EVERYTHING, Filters, History
from gpuledger.history.client import root_cause
from gpuledger.history.grouping import GroupedTotals
from gpuledger.history.hub_session import HubSession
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
from gpuledger.settings.prices import prices
from gpuledger.settings.site import SiteSettings

_ALL_JOBS = 10**9
_Answer = TypeVar("_Answer")


class Hub(History):
    def __init__(self, url: str, site: SiteSettings, cluster: str | None = None) -> None:
        self._session, self._cluster = HubSession(url, site), cluster
        self.name = self._session.name

    @contextmanager
    def _reply(self, call: str, asked: dict[str, Any]) -> Iterator[requests.Response]:
        with self._session.post(f"{hub_calls.PATH}/{call}", asked | {"cluster": self._cluster}) as reply:
            try:
                yield reply
            except (ValueError, LookupError, TypeError) as error:
                raise self._session.no_hub(reply) from error
            except OSError as error:
                raise Problem(f"the answer of {self.name} was cut short: {root_cause(error)}") from error

    def _call(self, call: str, decode: Callable[[Any], _Answer], **asked: Any) -> _Answer:
        with self._reply(call, asked) as reply:
            return decode(reply.json())

    def uses(self, period: Period, filters: Filters = EVERYTHING) -> Iterator[UsageRecord]:
        return (hub_calls.record(UsageRecord, use) for use in self._records("uses", period, filters))

    def host_totals(self, period: Period, filters: Filters = EVERYTHING) -> Iterator[HostRecord]:
        return map(hub_calls.host, self._records("host_totals", period, filters))

    def _records(self, call: str, period: Period, filters: Filters) -> Iterator[list[Any]]:
        with self._reply(call, {"period": period, "filters": dict(filters)}) as reply:
            for line in reply.iter_lines(1 << 20):
                if (sent := json.loads(line or "[]")) == hub_calls.END:
                    return
                yield from sent
        raise Problem(f"the answer of {self.name} was cut short")

    def totals(self, period: Period, filters: Filters = EVERYTHING, keep_jobs: float = 0) -> GroupedTotals:
        most = _ALL_JOBS if keep_jobs == math.inf else keep_jobs
        return self._call("totals", hub_calls.totals, period=period, filters=dict(filters), keep_jobs=most)

    def names(self, field: str, period: Period) -> set[str]:
        return self._call("names", set, field=field, period=period)

    def trend(self, period: Period, steps: int, filters: Filters) -> Steps:
        return self._call("trend", list, period=period, steps=steps, filters=dict(filters))

    def nodes_of(self, partitions: Sequence[str], period: Period) -> set[NodeName]:
        return self._call("nodes_of", hub_calls.node_names, partitions=list(partitions), period=period)

    def missing(self, period: Period) -> list[MissingNode]:
        return self._call("missing", hub_calls.missing, period=period)

    def job(self, job_id: str, period: Period) -> JobHistory:
        return self._call("job", hub_calls.job, job_id=job_id, period=period)

    def stretches(self, jobids: Sequence[str], period: Period) -> list[UsageRecord]:
        return self._call("stretches", hub_calls.stretches, some_jobids=list(jobids), period=period)

    def policy_record(self, period: Period, filters: Filters, with_evidence: bool = False) -> PolicyRecord:
        asked = {"period": period, "of_entries": dict(filters), "with_evidence": with_evidence}
        return self._call("policy_record", hub_calls.policy_record, **asked)

    def order(self, path: str, request: Mapping[str, Any]) -> dict[str, Any]:
        own = {"cluster": self._cluster} if path == hub_calls.KEEP_PATH else {}
        with self._session.post(path, {**request, **own}) as reply:
            try:
                return dict(reply.json())
            except (OSError, ValueError, TypeError) as error:
                raise self._session.no_hub(reply) from error

    def faults(self, period: Period) -> list[Fault]:
        return self._call("faults", hub_calls.faults, period=period)

    def scheduled(self, period: Period, jobids: Collection[str] | None = None) -> SchedulerRecords | None:
        named = None if jobids is None or len(jobids) > hub_calls.MOST_IDS else list(jobids)
        return self._call("scheduled", hub_calls.scheduled, period=period, jobids=named)

    def scheduler_view(self, period: Period, partitions: Sequence[str] | None = None) -> SchedulerView | None:
        return self._call("scheduler_view", hub_calls.scheduler_view, period=period, queued_in=partitions)

    def bill(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """Only an admin's own prices and time zone count."""
        left_out = ("tariff", "tolerance", "timezone") if self.visible() else ()
        return self._call("bill", dict, **{name: value for name, value in request.items() if name not in left_out})

    def completed(self, site: SiteSettings) -> SiteSettings:
        hubs = self._call("settings", dict)
        site = site._replace(timezone=site.timezone or hubs["timezone"])
        if site.prices or site.price_per_gpu_hour is not None or not (hubs["prices"] or hubs["price_per_gpu_hour"]):
            return site
        of_prices: dict[str, Any] = {name: hubs[name] for name in hub_calls.OF_PRICES}
        return site._replace(**of_prices)._replace(prices=prices(hubs["prices"]))

    def visible(self) -> Visible | None:
        return self._visible

    @cached_property
    def _visible(self) -> Visible | None:
        return self._call("visible", lambda sent: sent and Visible(sent[0], tuple(sent[1])))

    def hosts(self, jobid: str, life: Period) -> list[HostRecord]:
        return self._call("hosts", hub_calls.hosts, jobid=jobid, life=life)

    def capacity(self, period: Period, steps: int) -> Capacity:
        return self._call("capacity", hub_calls.capacity, period=period, steps=steps)

    def node_totals(self, period: Period, nodes: Collection[str]) -> Iterator[NodeCapacity]:
        yield from self._call("node_totals", hub_calls.nodes, period=period, nodes=sorted(nodes))

    def devices(self, period: Period) -> list[DeviceInfo]:
        return self._call("devices", hub_calls.devices, period=period)

    def seats(self) -> list[DeviceStatus]:
        return self._call("seats", hub_calls.seats)

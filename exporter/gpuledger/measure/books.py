"""The daemon's ledger, kept for one program.

Which GPUs it will use is not known at first, and its time before that is idle time. So it is booked as holding all of
them, and those that were never its own are left out when the ledger is read.
"""

import os
from collections.abc import Set
from typing import Any

from gpuledger.analysis import job_search
from gpuledger.common.errors import Problem
from gpuledger.daemon.pipeline import Pipeline
from gpuledger.devices.records import Activity, Card, DeviceKey, DeviceSample, Process, Reading
from gpuledger.history.ledgers import Ledgers
from gpuledger.history.records import JobHistory
from gpuledger.inputs.times import Clock, Period
from gpuledger.jobs.records import HostUsage, Job, JobKey, JobSample, RunningJob
from gpuledger.ledger.accounts import SECOND, Moment
from gpuledger.ledger.store import SPAN_SECONDS, Store
from gpuledger.measure.attribution import OURS, Verdicts, Whose
from gpuledger.settings.config import Config
from gpuledger.settings.site import SiteSettings

_NO_GPU = Reading(Card("no-gpu", -1), {"": Activity()}, {})
"""The ledger keeps a job's host only while the job holds a device, so it always holds this one."""
_OTHERS = RunningJob(Job("others", 1 << 32, "others", scheduler="others"))
_LONGEST_INTERVAL_SECONDS = 20
_SPAN_SHARE_OF_AGE = 0.01
"""That makes about 700 spans in the first eight hours. From then on they last five minutes, as the daemon's do."""


class Books:
    def __init__(self, directory: str, job: Job, monotonic: float, wall: float) -> None:
        self._directory, self._job, self._key = directory, job, (job.id, job.uid)
        self._began, self._wall = monotonic, wall
        self._store = Store(directory, Config())
        self._pipeline = Pipeline(os.uname().nodename, Config(), _LONGEST_INTERVAL_SECONDS, self._store)
        self._span_began = self._booked = monotonic
        self._devices: frozenset[DeviceKey] = frozenset()

    def book(self, at: float, sample: DeviceSample, verdicts: Verdicts, host: HostUsage) -> None:
        """The time since the last call, or since the start."""
        sample, jobs = self._as_samples(sample, verdicts)
        if not self._pipeline.books.moment:
            readings = tuple(reading._replace(energy_millijoules=None) for reading in sample.readings)
            zero = HostUsage._make(None if value is None else 0 for value in host[:8] + (None,) * 4)
            self._pipeline.enter(self._moment(self._began), DeviceSample(readings), jobs, {}, {self._key: zero})
        self._booked = at = max(at, self._booked + 0.001)
        self._pipeline.book(self._moment(at), sample, jobs, {self._key: host})
        if at - self._span_began >= min(SPAN_SECONDS, _SPAN_SHARE_OF_AGE * (at - self._began)):
            self._span_began = at
            self._store.end_span()
            self._store.commit(self._pipeline.books.accounts)

    def close(self, devices: Set[DeviceKey]) -> dict[str, Any]:
        """Ends the job, and returns what `gpuledger job` says of it on those devices."""
        end = self._moment(self._booked)
        self._pipeline.book(end, DeviceSample((_NO_GPU,)), JobSample({}, {}))
        self._store.end_span()
        error = self._store.commit(self._pipeline.books.accounts)
        self._store.close()
        if error:
            raise Problem(error)
        history = _OnDevices(self._directory, devices or {(_NO_GPU.card.uuid, "")})
        period = Period(self._wall - 1, end.wall + 1)
        return next(job_search.summaries(history, self._job.id, None, period, SiteSettings(), Clock.in_zone()))

    def _moment(self, at: float) -> Moment:
        """A step of the clock changes nothing in one run's books."""
        return Moment("", round(at * SECOND), self._wall + at - self._began)

    def _as_samples(self, sample: DeviceSample, verdicts: Verdicts) -> tuple[DeviceSample, JobSample]:
        """The processes are numbered afresh, since one pid may be the program's on one GPU and not on another."""
        keys = dict.fromkeys(OURS, self._key) | {Whose.OTHERS: (_OTHERS.job.id, _OTHERS.job.uid)}
        owners: dict[int, JobKey | None] = {}

        def renumbered(device: DeviceKey, activity: Activity) -> Activity:
            listed: list[Process] = []
            for process, whose in verdicts[device]:
                listed.append(process._replace(pid=process.pid * (len(Whose) + 1) + whose.value))
                owners[listed[-1].pid] = keys.get(whose)
            return activity._replace(processes=tuple(listed)) if listed else activity

        readings = [
            r._replace(activity={mig: renumbered((r.card.uuid, mig), each) for mig, each in r.activity.items()})
            for r in sample.readings
        ]
        self._devices |= {*verdicts, *_NO_GPU.card.devices()}
        jobs = {self._key: RunningJob(self._job, self._devices), keys[Whose.OTHERS]: _OTHERS}
        return sample._replace(readings=(*readings, _NO_GPU)), JobSample(jobs, owners)


class _OnDevices(Ledgers):
    def __init__(self, directory: str, devices: Set[DeviceKey]) -> None:
        super().__init__([directory])
        self._devices = devices

    def job(self, job_id: str, period: Period) -> JobHistory:
        whole, cards = super().job(job_id, period), {uuid for uuid, _ in self._devices}
        stretches = [use for use in whole.stretches if (use.uuid, use.mig) in self._devices]
        return JobHistory(stretches, [fault for fault in whole.faults if fault.uuid in cards], set())

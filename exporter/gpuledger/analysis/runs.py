"""A job, reduced to what advice is drawn from."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gpuledger.definitions.wasted import wasted_seconds
from gpuledger.history.records import DeviceInfo, HostRecord, JobName, UsageRecord
from gpuledger.history.requeues import runs_of
from gpuledger.history.totals import Totals, app_of, by_device, jobs_of, main_run, name_of, of_job
from gpuledger.inputs.times import Period
from gpuledger.jobs.records import HOST_COUNTERS

MIN_MEASURED_SECONDS = 600
_MOST_SLOWED = 0.1


class Kind(NamedTuple):
    """A kind of device: a GPU model, or a MIG profile of it."""

    model: str
    profile: str = ""

    @property
    def name(self) -> str:
        return " ".join(filter(None, self))

    @property
    def is_amds(self) -> bool:
        return "AMD" in self.model.split()


class Host(NamedTuple):
    """A job's use of the host, each figure on the node where it was highest. None is "not measured"."""

    cpu: float | None = None
    oom_kills: float | None = None
    cpu_pressure: float | None = None
    memory_pressure: float | None = None
    io_pressure: float | None = None
    blocked: float | None = None
    cores: float | None = None
    memory_peak_bytes: float | None = None
    memory_limit_bytes: float | None = None

    @classmethod
    def of(cls, records: Sequence[HostRecord], life: Period) -> "Host":
        """A record's times count as far as it lies in the life. A kill counts in any case."""
        nodes: dict[str, dict[str, float]] = {name: {} for name in cls._fields}
        for record in records:
            part = life.share_of(record.since, record.until) if record.until > record.since else 1
            for name, own in nodes.items():
                if (value := getattr(record, name)) is not None:
                    before, weight = own.get(record.node, 0), 1 if name == "oom_kills" else part
                    own[record.node] = before + weight * value if name in HOST_COUNTERS else max(before, value)
        return cls._make(max(own.values(), default=None) for own in nodes.values())


class Run(NamedTuple):
    job: str
    user: str
    app: str
    partition: str
    kind: Kind
    share: float
    seconds: float
    totals: Totals
    working: Totals
    """Of the GPUs that it used."""
    peaks: list[float] | None
    """Of each GPU; None if one has no memory reading."""
    features: dict[str, float]
    name: JobName = ()
    life: Period = Period(0, 0)
    scheduler: str = ""
    nodes: int = 1
    slowed: float = 0.0
    """GPU-seconds, by heat or the power brake."""
    is_whole: bool = True
    """False while it runs, or if only a part of it lies in the period."""
    host: Host = Host()

    @property
    def is_measured(self) -> bool:
        return self.totals.busy + self.totals.idle >= 0.8 * self.totals.held

    @property
    def is_sound(self) -> bool:
        return self.seconds >= MIN_MEASURED_SECONDS and self.is_measured

    @property
    def is_mostly_wasted(self) -> bool:
        """As an interactive session is, or a job that was left standing or stuck."""
        time = self.working if self.working.held else self.totals
        return wasted_seconds(time) > 0.5 * time.held

    @property
    def is_mostly_stuck(self) -> bool:
        return self.is_mostly_wasted and self.working.stuck > self.working.dormant

    @property
    def is_paced_by_its_work(self) -> bool:
        return (
            not (self.is_mostly_wasted or self.totals.stuck or self.host.oom_kills)
            and self.seconds >= MIN_MEASURED_SECONDS
        )

    @property
    def shows_its_speed(self) -> bool:
        """Whether its length says how long its work takes on its devices."""
        return self.is_whole and self.is_paced_by_its_work and self.slowed <= _MOST_SLOWED * self.totals.held

    @property
    def gpus_at_work(self) -> int:
        return self.totals.gpus_used or self.totals.gpus_allocated


def runs(uses: Iterable[UsageRecord], devices: Mapping[tuple[str, str], DeviceInfo]) -> Iterator[Run]:
    for parts in jobs_of(uses):
        if parts[0].jobid:
            yield run_of(parts, devices)


def run_of(parts: list[UsageRecord], devices: Mapping[tuple[str, str], DeviceInfo]) -> Run:
    """A requeued job has the GPUs of its main run, and the time of all."""
    runs = runs_of(parts)
    main, gpus = main_run(runs), by_device(parts)
    first = main[0]
    device = devices.get((first.uuid, first.mig))
    if device is None or (first.mig and not math.isclose(device.share, first.share or device.share, rel_tol=0.01)):
        # The card may have been split anew since.
        device = DeviceInfo("", 0, "", first.model, profile=first.profile or "gone" if first.mig else "")
    used = [use for uses in gpus if any(use.busy for use in uses) for use in uses]
    working, features = of_job(used) if used else Totals(), {}
    peaks = [max((use.peak_bytes for use in uses if use.peak_bytes is not None), default=-1) for uses in gpus]
    if measured := working.busy + working.idle:
        features = {
            "activity": working.busy / measured,
            "memory_activity": sum(u.memory_active for u in used) / measured,
        }
        if device.power_limit_watts and working.metered:
            features["power"] = working.joules / working.held / device.power_limit_watts
        if device.memory_bytes and max(peaks) > 0:
            features["memory"] = max(peaks) / device.memory_bytes
    totals, seconds = of_job(parts), sum(_seconds(run, device.share or 1) for run in runs)
    return Run(
        job=name_of(parts),
        user=first.user,
        app=app_of(parts),
        partition=first.partition,
        kind=Kind(first.model, device.profile),
        share=device.share,
        seconds=seconds,
        totals=totals,
        working=working,
        peaks=peaks if min(peaks) >= 0 else None,
        features=features,
        name=first[:3],
        life=Period(min(use.since for use in parts), max(use.until for use in parts)),
        scheduler=first.scheduler,
        nodes=len({use.node for use in main}),
        slowed=sum(use.overheated + use.braked for use in parts),
    )


def with_hosts(listed: Sequence[Run], records: Iterable[HostRecord]) -> list[Run]:
    """Records of other jobs are passed over."""
    own: dict[JobName, list[HostRecord]] = {run.name: [] for run in listed}
    for record in records:
        if record.job in own:
            own[record.job].append(record)
    return [run._replace(host=Host.of(own[run.name], run.life)) if own[run.name] else run for run in listed]


def _seconds(run: list[UsageRecord], share: float) -> float:
    """At most its longest holding, since a ledger of format 1 has all of a job's runs and waits in one record."""
    first_to_last = max(use.until for use in run) - min(use.since for use in run)
    if any(use.other_work_at for use in run):
        return first_to_last  # its time may have been charged to a container
    return min(first_to_last, max(of_job(uses).held for uses in by_device(run)) / share)

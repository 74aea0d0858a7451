"""A job, reduced to what advice is drawn from."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from gpuledger.history.records import DeviceInfo, UsageRecord
from gpuledger.history.requeues import runs_of
from gpuledger.history.totals import Totals, app_of, by_device, jobs_of, main_run, name_of, of_job


class Kind(NamedTuple):
    """A kind of device: a GPU model, or a MIG profile of it."""

    model: str
    profile: str = ""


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


def runs(uses: Iterable[UsageRecord], devices: Mapping[tuple[str, str], DeviceInfo]) -> Iterator[Run]:
    for parts in jobs_of(uses):
        if parts[0].jobid:
            yield run_of(parts, devices)


def run_of(parts: list[UsageRecord], devices: Mapping[tuple[str, str], DeviceInfo]) -> Run:
    """A requeued job has the GPUs of its main run, and the time of all."""
    runs = runs_of(parts)
    first, gpus = main_run(runs)[0], by_device(parts)
    device = devices.get((first.uuid, first.mig)) or DeviceInfo(
        "", 0, "", first.model, profile="gone" if first.mig else ""
    )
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
    about = name_of(parts), first.user, app_of(parts), first.partition, Kind(first.model, device.profile)
    return Run(*about, device.share, seconds, totals, working, peaks if min(peaks) >= 0 else None, features)


def _seconds(run: list[UsageRecord], share: float) -> float:
    """At most its longest holding, since a ledger of format 1 has all of a job's runs and waits in one record."""
    first_to_last = max(use.until for use in run) - min(use.since for use in run)
    if any(use.other_work_at for use in run):
        return first_to_last  # its time may have been charged to a container
    return min(first_to_last, max(of_job(uses).held for uses in by_device(run)) / share)

"""A job, reduced to what advice is drawn from."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from gpuledger.history.records import DeviceInfo, UsageRecord
from gpuledger.history.totals import Totals, app_of, by_device, jobs_of, name_of, of_job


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
    first, gpus = parts[0], by_device(parts)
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
    totals, until = of_job(parts), max(use.until for use in parts)
    # Not first to last, which would count a requeued job's wait.
    seconds = min(
        until - min(use.since for use in parts), max(of_job(uses).held for uses in gpus) / (device.share or 1)
    )
    about = name_of(parts), first.user, app_of(parts), first.partition, Kind(first.model, device.profile)
    return Run(*about, device.share, seconds, totals, working, peaks if min(peaks) >= 0 else None, features)

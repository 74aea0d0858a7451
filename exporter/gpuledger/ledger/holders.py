"""Who holds one device: its grants and its processes, put together."""

from typing import NamedTuple

from gpuledger.devices.records import Activity, Process, Reading
from gpuledger.jobs.procfs import FIRST_PERSONAL_UID
from gpuledger.jobs.records import Job, JobKey, JobSample
from gpuledger.ledger.shares import Holder

_NOBODY = 65534


class Claim(NamedTuple):
    holder: Holder
    source: str
    pid: int | None = None
    memory_bytes: int | None = None
    may_work: bool = False
    """A process on the device is the job's, or may be."""
    unattributed: tuple[JobKey, ...] = ()
    """Other holders whose work may be this job's, though it is not charged for it."""
    has_unknown_neighbour: bool = False
    """A process that may be the job's cannot be traced, and its use was not measured."""


def without_ended(readings: dict[str, Reading], before: JobSample, now: JobSample) -> dict[str, Reading]:
    """The cards are read before the jobs, so they can list a job's process that has ended in between."""
    ended = {pid for pid, key in before.owners.items() if key and pid not in now.owners}
    if not ended:
        return readings

    def remaining(activity: Activity) -> Activity:
        listed = activity.processes
        return activity._replace(processes=listed and tuple(p for p in listed if p.pid not in ended))

    return {
        uuid: reading._replace(activity={mig: remaining(activity) for mig, activity in reading.activity.items()})
        for uuid, reading in readings.items()
    }


def processes_by_job(
    processes: tuple[Process, ...], grantees: list[JobKey], sample: JobSample
) -> dict[JobKey, list[Process]]:
    """A user's work outside any scheduler belongs to that user's job, if the job alone is proven to hold the device."""
    proven = _proven(grantees, sample)
    sole = proven[0] if len(proven) == 1 and proven[0][1] not in (0, _NOBODY) else None
    by_job: dict[JobKey, list[Process]] = {}
    for process in processes:
        if key := sample.owners.get(process.pid):
            is_adopted = sole and key[1] == sole[1] and sample.jobs[key].job.scheduler == "none"
            by_job.setdefault(sole if sole and is_adopted else key, []).append(process)
    return by_job


def claims_on(
    activity: Activity | None, grantees: list[JobKey], census: JobSample, last_pids: dict[JobKey, int]
) -> dict[JobKey, Claim]:
    """`last_pids` has a process of each job that was working on the device an interval ago."""
    listed = activity.processes if activity else None
    if listed is None:
        # A remembered pid may have passed to someone else.
        found = processes_by_job(tuple(map(Process, last_pids.values())), grantees, census)
        by_job = {key: processes for key, processes in found.items() if key in last_pids}
    else:
        by_job = processes_by_job(listed, grantees, census)
    working = {key for key, processes in by_job.items() if any(p.compute for p in processes)}
    # A forgeable grant yields to any better evidence of another job, so it cannot move a charge.
    granted = _proven(grantees, census) or [key for key in grantees if working <= {key}]
    # A process that cannot be found may be anybody's, and a daemon such as MPS computes for others.
    anonymous = [p for p in listed or () if p.pid not in census.owners or (p.compute and not census.owners[p.pid])]

    claims = {}
    for key in (*granted, *sorted(working.difference(granted))):
        processes = by_job.get(key, [])
        others = (other for other in by_job if other != key) if key in granted else ()
        unattributed = tuple(other for other in others if _may_work_for(census.jobs[other].job, key))
        untraced = anonymous if key in granted else []
        use = sum(p.use or 0.0 for p in processes) + sum((p.use or 0.0) / len(granted) for p in untraced)
        sizes = [p.memory_bytes for p in processes if p.memory_bytes is not None]
        claims[key] = Claim(
            Holder(key in granted, key in working, use, lacks_figure=any(p.use is None for p in processes)),
            census.jobs[key].source if key in granted else "process",
            min((p.pid for p in processes if p.compute), default=None),
            sum(sizes) if sizes or (listed is not None and not processes) else None,
            bool(processes or unattributed or anonymous),
            unattributed,
            any(p.use is None for p in untraced),
        )
    return claims


def _proven(grantees: list[JobKey], sample: JobSample) -> list[JobKey]:
    return [key for key in grantees if sample.jobs[key].source != "environment"]


def _is_personal(uid: int) -> bool:
    return uid >= FIRST_PERSONAL_UID and uid != _NOBODY


def _may_work_for(work: Job, holder: JobKey) -> bool:
    """Whether it is outside any scheduler, and either the holder's user's or not tied to any person."""
    if work.scheduler != "none":
        return False
    # Many images run as the first personal uid, and a container's remapped uids have no name.
    is_an_images_user = work.id.startswith(("docker-", "podman-")) and (
        work.uid == FIRST_PERSONAL_UID or (work.uid > _NOBODY and work.user == str(work.uid))
    )
    return work.uid == holder[1] or not _is_personal(work.uid) or is_an_images_user

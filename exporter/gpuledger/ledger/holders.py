"""Who holds one device: its grants and its processes, put together."""

from typing import NamedTuple

from gpuledger.devices.records import Activity, Process
from gpuledger.jobs.records import JobKey, JobSample
from gpuledger.ledger.shares import Holder


class Claim(NamedTuple):
    holder: Holder
    source: str
    pid: int | None = None
    memory_bytes: int | None = None


def claims_on(
    activity: Activity | None, grantees: list[JobKey], census: JobSample, last_pids: dict[JobKey, int]
) -> dict[JobKey, Claim]:
    """`last_pids` has a process of each job that was working on the device an interval ago."""
    listed = activity.processes if activity else None
    by_job: dict[JobKey, list[Process]] = {}
    for process in [Process(pid) for pid in last_pids.values()] if listed is None else listed:
        key = census.owners.get(process.pid)
        # Where the driver lists nothing, a remembered pid may have passed to someone else.
        if key is not None and (listed is not None or key in last_pids):
            by_job.setdefault(key, []).append(process)
    working = {key for key, processes in by_job.items() if any(p.compute for p in processes)}

    # A forgeable grant yields to any better evidence of another job, so it cannot move a charge.
    proven = [key for key in grantees if census.jobs[key].source != "environment"]
    granted = proven or [key for key in grantees if working <= {key}]

    claims = {}
    for key in (*granted, *sorted(working.difference(granted))):
        processes = by_job.get(key, [])
        sizes = [p.memory_bytes for p in processes if p.memory_bytes is not None]
        claims[key] = Claim(
            Holder(key in granted, key in working, sum(p.use or 0.0 for p in processes)),
            census.jobs[key].source if key in granted else "process",
            min((p.pid for p in processes if p.compute), default=None),
            sum(sizes) if sizes or (listed is not None and not processes) else None,
        )
    return claims

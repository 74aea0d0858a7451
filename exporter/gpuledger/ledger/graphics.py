"""Processes that only draw. A user's are charged for their work, and a display server's work is no job's."""

from collections.abc import Mapping

from gpuledger.devices.records import Activity
from gpuledger.jobs.records import JobKey, JobSample
from gpuledger.ledger.accounts import SECOND, Holding
from gpuledger.ledger.holders import Claim, processes_by_job
from gpuledger.ledger.shares import Holder, work_share

_SAMPLING_SLACK = 0.02
"""The card's figure and its processes' are sampled apart, and each is rounded to a whole percent."""
_DISPLAY_SERVER_SHARE, _DESKTOP_SHARE = 0.05, 0.1
"""With no figure for each process: the most that is put down to a display server, and to open windows."""
_KEPT_WHILE_QUIET = 60 * SECOND
"""So that a program is not a new holder after each pause between its frames."""


def graphics_claims(
    activity: Activity,
    grantees: list[JobKey],
    sample: JobSample,
    claims: Mapping[JobKey, Claim],
    previous: Mapping[JobKey, Holding],
) -> dict[JobKey, Claim]:
    """Of the jobs that draw on the device with neither a grant nor a compute process. They pay for no idle time."""
    listed, share = activity.processes or (), work_share(activity) or 0.0
    by_job, found = processes_by_job(listed, grantees, sample), {}
    has_other_cause = any(process.compute or process.use for process in listed) or by_job.keys() & claims.keys()
    is_the_only_cause = share > _DESKTOP_SHARE and not has_other_cause
    for key, processes in by_job.items():
        use = share if is_the_only_cause else sum(process.use or 0.0 for process in processes)
        is_kept = key in previous and previous[key].quiet < _KEPT_WHILE_QUIET
        if key not in claims and (is_kept or (share and use)):
            sizes = [process.memory_bytes for process in processes if process.memory_bytes is not None]
            found[key] = Claim(Holder(False, False, use), "process", None, sum(sizes) if sizes else None, True)
    return found


def is_only_the_display(activity: Activity, sample: JobSample) -> bool:
    """Whether display servers account for all that the device did."""
    listed = activity.processes or ()
    servers = [p for p in listed if not p.compute and sample.owners.get(p.pid, ()) is None]
    if not (servers and (share := work_share(activity))):
        return False
    others = [p for p in listed if p not in servers]
    if measured := sum(server.use or 0.0 for server in servers):
        return all(process.use == 0 for process in others) and share <= measured + _SAMPLING_SLACK
    return not others and share <= _DISPLAY_SERVER_SHARE

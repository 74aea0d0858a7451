"""Tells when a job with a known ID has begun another run, which has its own payer and its own GPUs."""

from collections.abc import Set

from gpuledger.devices.records import DeviceKey
from gpuledger.jobs.records import Job, JobKey, JobSample, RunningJob


class RunTracker:
    """A job that drops out of sight, as when the jobs cannot be read, has not thereby ended its run."""

    def __init__(self) -> None:
        self._out_of_sight: set[JobKey] = set()
        self._could_see = False
        self.follows_a_gap = True

    def note(self, census: JobSample | None, observed: bool) -> None:
        """Called first in each interval."""
        self.follows_a_gap = not (observed and self._could_see and census)
        self._could_see = census is not None
        if self._out_of_sight and census and not (self.follows_a_gap or census.settling or census.unnamed):
            self._out_of_sight &= census.jobs.keys()

    def note_end(self, key: JobKey) -> None:
        if self.follows_a_gap:
            self._out_of_sight.add(key)

    def is_another_run(self, key: JobKey, booked: Job, running: RunningJob, held: Set[DeviceKey] | None) -> bool:
        """`held` has the devices that it was granted an interval ago, or is None if the job was gone."""
        was_only_out_of_sight = key in self._out_of_sight
        self._out_of_sight.discard(key)
        if running.job.scheduler == "none":
            return False  # it lasts from one GPU process to the next
        if held is None and not was_only_out_of_sight:
            return True
        has_moved = bool(held and running.granted and running.source != "environment" and not held & running.granted)
        return has_moved or _has_another_payer(booked, running.job)


def _has_another_payer(booked: Job, job: Job) -> bool:
    """What a user can set never overrules what the scheduler has said."""
    if booked.account_source == "scheduler" and job.account_source != "scheduler":
        return False
    return bool(job.account or job.partition) and (job.account, job.partition) != (booked.account, booked.partition)

"""Tells when a job with a known ID has begun another run, which has its own payer and its own GPUs."""

from collections.abc import Set

from gpuledger.devices.records import DeviceKey
from gpuledger.jobs.records import Job, RunningJob

_LONGEST_ABSENCE_SECONDS = 90
"""A job drops out of sight for less, as between two steps. Slurm holds a requeued job back for two minutes."""


def is_another_run(booked: Job, granted: Set[DeviceKey], running: RunningJob, absent_seconds: float) -> bool:
    """`booked` and `granted` are of its last run."""
    if running.job.scheduler == "none":
        return False  # it lasts from one GPU process to the next
    # A grant can grow as cards come up, and shrink as they fail.
    has_moved = not (granted <= running.granted or running.granted <= granted)
    return has_moved or absent_seconds > _LONGEST_ABSENCE_SECONDS or _has_another_payer(booked, running.job)


def _has_another_payer(booked: Job, job: Job) -> bool:
    """What a user can set never overrules what the scheduler has said."""
    if booked.account_source == "scheduler" and job.account_source != "scheduler":
        return False
    return bool(job.account or job.partition) and (job.account, job.partition) != (booked.account, booked.partition)

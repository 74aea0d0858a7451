"""Finds a job by an ID as people type it, and sums up each job that has that ID."""

import re
from collections.abc import Iterator
from math import inf
from typing import Any

from gpuledger.analysis.diagnosis.hosts import within
from gpuledger.analysis.job_summary import Devices, JobSummary
from gpuledger.analysis.run_records import RunRecords
from gpuledger.common.errors import Problem
from gpuledger.history.base import History
from gpuledger.history.records import JobHistory, UsageRecord
from gpuledger.history.totals import jobs_of
from gpuledger.inputs.times import Clock, Period
from gpuledger.settings.site import SiteSettings

SEARCHED = "2y"
_EDGE_SECONDS = 45


def find(
    history: History, typed: str, period: Period, clock: Clock
) -> tuple[JobHistory, list[list[UsageRecord]], Devices]:
    """The history, each job's stretches, and the devices of its time."""
    typed = typed.strip()
    task = re.sub(r"^(\d+)_?\[(\d+)\]$", r"\1_\2", typed)
    job = re.sub(r"^(\d+(?:[_+]\d+)?)\.(\d+|batch|extern|interactive)$", r"\1", typed)
    # Books that never asked the controller have a heterogeneous job's parts only by their raw IDs, which run on.
    raw = str(int(part[1]) + int(part[2])) if (part := re.fullmatch(r"(\d{1,10})\+(\d{1,4})", job)) else ""
    for spelling in dict.fromkeys((typed, task, job, raw)):
        if spelling and (found := history.job(spelling, period)).stretches:
            if spelling == raw and any(use.array_id for use in found.stretches):
                break
            life = Period(min(use.since for use in found.stretches), max(use.until for use in found.stretches))
            jobs = list(jobs_of(sorted(found.stretches, key=lambda use: use.jobid)))
            return found, jobs, {(device.uuid, device.mig): device for device in history.devices(life)}
    raise Problem(f"{history.name} has no job {typed!r:.100} that held a GPU from {clock.describe(period)}")


def summaries(
    history: History, typed: str, user: str | None, period: Period, site: SiteSettings, clock: Clock
) -> Iterator[dict[str, Any]]:
    found, jobs, devices = find(history, typed, period, clock)
    life = Period(min(use.since for use in found.stretches), max(use.until for use in found.stretches))
    records = RunRecords(history.scheduled(life, {use.jobid for use in found.stretches}))
    for stretches in (stretches for stretches in jobs if user in (None, stretches[0].user)):
        summary, first = JobSummary(stretches, devices, site, clock), stretches[0]
        name, margin = (first.jobid, first.user, first.cluster), _EDGE_SECONDS + summary.life.seconds / 500
        cuts = Period(
            period.since if summary.life.since < period.since + margin else -inf,
            period.until if clock.now > period.until < summary.life.until + margin else inf,
        )
        is_cut = cuts != Period(-inf, inf)
        faults = [fault for fault in found.faults if fault.job == name]
        hosts = within((host for host in history.hosts(first.jobid, summary.life) if host.job == name), cuts)
        yield summary.document(faults, name in found.running, hosts, records) | {"reaches_the_periods_edge": is_cut}

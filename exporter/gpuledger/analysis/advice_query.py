"""Chooses the runs that advice is wanted for, and puts the advice into one document."""

from collections import Counter
from collections.abc import Iterator
from statistics import median
from typing import Any

from gpuledger.analysis import job_search, runs
from gpuledger.analysis.advice import MIN_RUNS, Advice, Adviser
from gpuledger.common.errors import Problem
from gpuledger.history.base import History
from gpuledger.inputs import durations
from gpuledger.inputs.times import Clock, Period
from gpuledger.settings.site import SiteSettings


def document(
    history: History,
    period: Period,
    site: SiteSettings,
    clock: Clock,
    *,
    job: str | None,
    user: str | None,
    app: str | None,
) -> dict[str, Any]:
    """For one job, or else for a user's applications. Everyone's runs are read, since they are the evidence."""
    devices, statuses = history.devices(period), history.seats()
    running = {(status.array_id or status.jobid, status.user) for status in statuses}
    seen = runs.runs(history.uses(period), {(device.uuid, device.mig): device for device in devices})
    finished = [run for run in seen if (run.job, run.user) not in running]
    if job:
        searched = Period(period.until - durations.seconds(job_search.SEARCHED), period.until)
        _, jobs, then = job_search.find(history, job, searched, clock)
        found = [run for run in (runs.run_of(parts, then) for parts in jobs) if user in (None, run.user)]
        devices = devices or list(then.values())
        if not found:
            raise Problem(f"no job {job} belongs to {user}")
    elif not (found := [run for run in finished if run.user == user and app in (None, run.app)]):
        whose = f"{user} running {app}" if app else user
        raise Problem(f"{history.name} has no job of {whose} that ended from {clock.describe(period)}; see --user")

    adviser, subjects = Adviser(finished, devices, statuses, site.gres_types), []
    for usual in _usual_runs(found):
        advice = adviser.advise(usual)
        if not job and len(usual) < MIN_RUNS:
            advice = Advice([], ["Too little evidence: it ran only once like this. Ask about that job by its ID."])
        if any((run.job, run.user) in running for run in usual):
            advice.notes.append("It is still running: the times are for its work so far, and its memory may yet grow.")
        if advice.rows and advice.rows[0]["gpu_hours_saved"] <= 0:
            advice.notes.append("No choice saves GPU-hours: keep the request, unless another starts or ends sooner.")
        subjects.append(_described(usual) | advice._asdict())
    rows = [{"app": subject["app"]} | row for subject in subjects for row in subject["rows"]]
    simulated = any(device.simulated for device in devices)
    return {"period": clock.describe(period), "simulated": simulated, "subjects": subjects, "rows": rows}


def _usual_runs(found: list[runs.Run]) -> Iterator[list[runs.Run]]:
    """For each application, its runs with the request that it makes most often."""
    requests = Counter((run.user, run.app, run.kind, run.totals.gpus_allocated) for run in found)
    for request in {request[:2]: request for request, _ in reversed(requests.most_common())}.values():
        yield [run for run in found if (run.user, run.app, run.kind, run.totals.gpus_allocated) == request]


def _described(usual: list[runs.Run]) -> dict[str, Any]:
    first = usual[0]
    return {
        "user": first.user,
        "app": first.app,
        "jobs": [run.job for run in usual],
        "asked_for": f"{first.totals.gpus_allocated} x {' '.join(filter(None, first.kind))}",
        "run_seconds": median(run.seconds for run in usual),
        "peak_memory_bytes": max((max(run.peaks) for run in usual if run.peaks), default=None),
    }

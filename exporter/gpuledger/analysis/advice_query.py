"""Chooses the runs that advice is wanted for, and puts the advice into one document."""

from statistics import median
from typing import Any

from gpuledger.analysis import job_search, runs
from gpuledger.analysis.advice import Advice, Adviser
from gpuledger.analysis.advice_evidence import Evidence
from gpuledger.analysis.run_times import MIN_RUNS
from gpuledger.common import units
from gpuledger.common.errors import Problem
from gpuledger.history.base import EVERYTHING, History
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
    """For one job, or else for a user's applications."""
    evidence = Evidence(history, period)
    devices = evidence.devices
    if job:
        searched = Period(min(period.since, period.until - durations.seconds(job_search.SEARCHED)), period.until)
        books, jobs, then = job_search.find(history, job, searched, clock)
        found = [run for run in (runs.run_of(parts, then) for parts in jobs) if user in (None, run.user)]
        if not found:
            raise Problem(f"no job {job} belongs to {user}")
        devices = devices or list(then.values())
        owners = {"user": sorted({run.user for run in found})}
        found = [
            run._replace(is_whole=run.name not in books.running and not evidence.goes_on(run))
            for run in evidence.with_hosts(found, owners)
        ]
        own = evidence.latest(owners | {"app": sorted({run.app for run in found})})
    else:
        filters = {"user": [user or ""]} | ({"app": [app]} if app else {})
        own = evidence.with_hosts(list(evidence.each(filters)), filters)
        if not (found := [run for run in own if not evidence.is_running(run)]):
            whose = f"{user} running {app}" if app else user
            raise Problem(f"{history.name} has no job of {whose} that ended from {clock.describe(period)}; see --user")

    adviser = Adviser(own, devices, evidence.statuses, site.gres_types, lambda: evidence.latest(EVERYTHING))
    subjects = []
    for requests in _by_request(found):
        usual, *others = (_subject(alike, adviser, evidence, is_a_job=bool(job)) for alike in requests)
        subjects += [usual, *filter(_can_save, others)]
    _add_time_limits(subjects, found, history)
    notes = []
    if evidence.since > period.since:
        notes.append(f"The period has many jobs, so some were compared only from {clock.show(evidence.since)} on.")
    if any(row["resource"] == "time" and not row["had"] for subject in subjects for row in subject["requests"]):
        notes.append(
            "The ledger does not know the time limit that was asked for, so that advice is from run lengths alone."
        )
    return {
        "period": clock.describe(period),
        "simulated": any(device.simulated for device in devices),
        "subjects": subjects,
        "rows": [
            {"app": subject["app"]} | row | {"asked_for": subject["asked_for"]}
            for subject in subjects
            for row in subject["rows"]
        ],
        "notes": notes,
    }


def _add_time_limits(subjects: list[dict[str, Any]], found: list[runs.Run], history: History) -> None:
    """Of each one's latest job, where the source has Slurm's records."""
    by_name = {(run.job, run.user): run for run in found}
    for subject in subjects:
        for row in (row for row in subject["requests"] if row["resource"] == "time"):
            last = max((by_name[job, subject["user"]] for job in subject["jobs"]), key=lambda run: run.life.until)
            records = history.scheduled(last.life, [last.name[0]])
            own = (run for run in (records.runs if records else ()) if run.cluster == last.name[2])
            row["had"] = max(((run.submit, run.time_limit) for run in own), default=(0, None))[1]


def _subject(usual: list[runs.Run], adviser: Adviser, evidence: Evidence, is_a_job: bool) -> dict[str, Any]:
    # What lies in the period of a job that crosses its edge says little of the whole.
    judged = usual if is_a_job else [run for run in usual if run.is_whole] or usual
    if not is_a_job and len(usual) < MIN_RUNS:
        advice = Advice([], ["Too little evidence: it ran only once like this. Ask about that job by its ID."])
        requests = []
    else:
        advice, requests = adviser.advise(judged), adviser.requests(judged)
    if any(map(evidence.is_running, usual)):
        advice.notes.append("It is still running: the times are for its work so far, and its memory may yet grow.")
    if advice.rows and advice.rows[0]["gpu_hours_saved"] <= 0:
        advice.notes.append("No choice saves GPU-hours: keep the request, unless another starts or ends sooner.")
    waste = {}
    stuck, dormant = [run.totals.stuck for run in usual], [run.totals.dormant for run in usual]
    for kind, did, seconds in (("stuck", "got stuck", stuck), ("dormant", "left GPUs dormant", dormant)):
        waste[f"{kind}_gpu_hours"] = hours = sum(seconds) / 3600
        if hours:
            which = f"{sum(map(bool, seconds))} of its {len(usual)} runs" if usual[1:] else "It"
            advice.notes.append(f"{which} {did}, which wasted {units.amount(hours)} GPU-hours.")
    return _described(usual) | waste | advice._asdict() | {"requests": requests}


def _can_save(subject: dict[str, Any]) -> bool:
    is_wasteful = subject["stuck_gpu_hours"] or subject["dormant_gpu_hours"]
    return bool(is_wasteful) or any(row["gpu_hours_saved"] > 0 for row in subject["rows"])


def _by_request(found: list[runs.Run]) -> list[list[list[runs.Run]]]:
    """For each application, its runs with each request. The request that it makes most often comes first."""
    requests: dict[tuple[str, str], dict[tuple[runs.Kind, int], list[runs.Run]]] = {}
    for run in found:
        requests.setdefault((run.user, run.app), {}).setdefault((run.kind, run.totals.gpus_allocated), []).append(run)
    applications = (sorted(own.values(), key=len, reverse=True) for own in requests.values())
    return sorted(applications, key=lambda own: -sum(run.totals.held for listed in own for run in listed))


def _described(usual: list[runs.Run]) -> dict[str, Any]:
    first = usual[0]
    return {
        "user": first.user,
        "app": first.app,
        "jobs": [run.job for run in usual],
        "asked_for": f"{first.totals.gpus_allocated} x {first.kind.name}",
        "run_seconds": median(run.seconds for run in usual),
        "peak_memory_bytes": max((max(run.peaks) for run in usual if run.peaks), default=None),
    }

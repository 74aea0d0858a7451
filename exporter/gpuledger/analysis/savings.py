"""The whole site's savings, by user and application. No GPU-hour is in two rows."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from gpuledger.analysis import coverage, host_advice, report_notes
from gpuledger.analysis.advice import Adviser
from gpuledger.analysis.advice_evidence import Evidence
from gpuledger.analysis.costs import Costs
from gpuledger.analysis.prices import Tariff
from gpuledger.analysis.run_times import MIN_RUNS
from gpuledger.analysis.runs import Kind, Run
from gpuledger.common import units
from gpuledger.common.errors import Problem
from gpuledger.common.text import counted
from gpuledger.history.base import EVERYTHING, History
from gpuledger.inputs.times import Clock, Period
from gpuledger.settings.site import SiteSettings

Row = dict[str, Any]
_RUNS_KEPT, _JOBS_NAMED = 12, 3
ROW_FIELDS = ("user", "app", "kind", "gpu_hours_saved", "is_predicted", "advice", "evidence", "jobs")
_LEAST_SECONDS = 36
"""A saving that would be shown as 0.01 GPU-hours."""
_WASTE = {
    "no_gpu": ("Ask for no GPU", "ran no kernel"),
    "unused_gpus": ("Ask only for the GPUs that it uses", "never used some of the GPUs"),
    "dormant": ("End it when its work is done", "left GPUs dormant"),
    "stuck": ("End it when it gets stuck", "got stuck"),
}
"""What to do, and what the jobs did."""


@dataclass(slots=True)
class _Waste:
    seconds: float = 0.0
    jobs: int = 0
    worst: list[tuple[float, str]] = field(default_factory=list)

    def add(self, run: Run, seconds: float) -> None:
        self.seconds += seconds
        self.jobs += 1
        self.worst = sorted([*self.worst, (seconds, run.job)], reverse=True)[:_JOBS_NAMED]


@dataclass(slots=True)
class _Habit:
    """An application's runs on one request. Only the latest are kept, so that memory does not follow the jobs."""

    latest: list[Run] = field(default_factory=list)
    jobs: int = 0
    working: float = 0.0
    """GPU-seconds of whole runs that were paced by their work, less what is counted as waste."""
    peak: Run | None = None
    """The run that took the most GPU memory."""

    def add(self, run: Run) -> None:
        if run.totals.gpus_used and run.is_whole and run.is_sound and run.is_paced_by_its_work:
            self.jobs += 1
            self.working += run.working.held - run.working.dormant
            self.latest.append(run)
            if len(self.latest) > _RUNS_KEPT:
                self.latest.remove(min(self.latest, key=lambda run: run.life.until))
        if run.peaks and not (self.peak and max(self.peak.peaks or ()) >= max(run.peaks)):
            self.peak = run

    def kept(self) -> list[Run]:
        is_apart = self.peak and not any(run is self.peak for run in self.latest)
        return [*self.latest, self.peak] if self.peak and is_apart else self.latest


def document(
    history: History,
    period: Period,
    site: SiteSettings,
    clock: Clock,
    *,
    user: str | None,
    app: str | None,
    limit: int | None,
) -> dict[str, Any]:
    evidence = Evidence(history, period)
    waste: dict[tuple[str, str, str], _Waste] = {}
    habits: dict[tuple[str, str, Kind, int, int], _Habit] = {}
    held, is_asked_about = 0.0, False
    for run in evidence.each(EVERYTHING):
        if run.app:
            request = run.user, run.app, run.kind, run.totals.gpus_allocated, run.totals.gpus_used
            (habits.get(request) or habits.setdefault(request, _Habit())).add(run)
        if user in (None, run.user) and app in (None, run.app):
            held, is_asked_about = held + run.totals.held, True
            for kind, seconds in _waste_of(run, period):
                waste.setdefault((run.user, run.app, kind), _Waste()).add(run, seconds)
    if not is_asked_about:
        whose = "".join((f" of {user}" if user else "", f" running {app}" if app else ""))
        raise Problem(f"{history.name} has no job{whose} from {clock.describe(period)}")

    kept = evidence.with_hosts([run for habit in habits.values() for run in habit.kept()], EVERYTHING)
    adviser, by_name = Adviser(kept, evidence.devices, evidence.statuses, site.gres_types), {r.name: r for r in kept}
    rows = [_waste_row(*key, own) for key, own in waste.items()]
    for (owner, name, *_), habit in habits.items():
        if user in (None, owner) and app in (None, name) and len(habit.latest) >= MIN_RUNS:
            runs = sorted((by_name[run.name] for run in habit.latest), key=lambda run: run.life.until)
            rows += sorted(_other_requests(adviser, runs, habit), key=_rank)[:1]
    rows = sorted((row for row in rows if row["gpu_hours_saved"] >= _LEAST_SECONDS / 3600), key=_rank)
    saved, price = sum(row["gpu_hours_saved"] for row in rows), site.price_per_gpu_hour
    if site.prices:  # a saving is not of one GPU model, so it is taken at the period's mean price
        cost = Costs(history, Tariff.of(site), period, EVERYTHING, clock.zone).by([])[()]["cost"]
        price = cost and cost / (held / 3600)
    observed = coverage.of(history.capacity(period, 1), period, site.retired_nodes)
    return {
        "period": clock.describe(period),
        "simulated": any(device.simulated for device in evidence.devices),
        "allocated_gpu_hours": held / 3600,
        "gpu_hours_saved": saved,
        "predicted_gpu_hours": sum(row["gpu_hours_saved"] for row in rows if row["is_predicted"]),
        "cost": None if price is None else saved * price,
        "currency": site.currency,
        "rows": rows[:limit],
        "rows_left_out": len(rows) - len(rows[:limit]),
        "gpu_hours_left_out": sum(row["gpu_hours_saved"] for row in rows[len(rows[:limit]) :]),
        "notes": list(report_notes.on_coverage(observed, clock)),
    }


def _rank(row: Row) -> tuple[float, str, str, str]:
    return -row["gpu_hours_saved"], row["user"], row["app"], row["kind"]


def _waste_of(run: Run, period: Period) -> Iterator[tuple[str, float]]:
    """A job that began before the period, or only just now, may use a GPU that it has not been seen to use."""
    totals, working = run.totals, run.working
    is_known = run.is_measured and (run.is_whole or (run.is_sound and run.life.since > period.since))
    unused, dormant = 0.0, totals.dormant
    if is_known and totals.gpus_used < totals.gpus_allocated:
        by_count = totals.held * (1 - totals.gpus_used / totals.gpus_allocated)
        unused, dormant = min(by_count, totals.held - working.held), working.dormant
    parts = {"unused_gpus" if totals.gpus_used else "no_gpu": unused, "dormant": dormant, "stuck": run.totals.stuck}
    return ((kind, seconds) for kind, seconds in parts.items() if seconds > 0)


def _row(user: str, app: str, kind: str, seconds: float, advice: str, evidence: str, jobs: list[str]) -> Row:
    values = user, app, kind, seconds / 3600, kind not in _WASTE, advice, evidence, jobs
    return dict(zip(ROW_FIELDS, values, strict=True))


def _waste_row(user: str, app: str, kind: str, waste: _Waste) -> Row:
    advice, did = _WASTE[kind]
    jobs = [job for _, job in waste.worst]
    return _row(user, app, kind, waste.seconds, advice, f"{counted(waste.jobs, 'job')} {did}", jobs)


def _other_requests(adviser: Adviser, runs: list[Run], habit: _Habit) -> Iterator[Row]:
    """What the latest runs would have saved, as a share of their GPUs at work, is taken for all."""
    run, jobs = runs[-1], [run.job for run in runs[: -_JOBS_NAMED - 1 : -1]]
    used = run.totals.gpus_used
    ran = f"{counted(habit.jobs, 'job')} on {run.totals.gpus_allocated} x {run.kind.name}"
    choices = adviser.advise(runs).rows
    for row in (row for row in choices if (Kind(row["model"], row["profile"]), row["gpus"]) != (run.kind, used)):
        before = row["present_seconds"] * used * run.share
        share = 1 - row["predicted_seconds"] * row["gpus"] * row["share"] / before
        times = f"{units.duration(row['predicted_seconds'])} in place of {units.duration(row['present_seconds'])}"
        evidence = f"{ran} would take {times}, by {row['basis']}"
        yield _row(run.user, run.app, "other_gpus", share * habit.working, f"Ask for {row['choice']}", evidence, jobs)
    waited = fmean(1 - run.features.get("activity", 1) - run.working.dormant / run.working.held for run in runs)
    for kind, advice, basis in _host_shortages(runs):
        yield _row(run.user, run.app, kind, waited / 2 * habit.working, advice, f"{ran}: {basis}", jobs)


def _host_shortages(runs: list[Run]) -> Iterator[tuple[str, str, str]]:
    """Twice as much of what the GPUs waited for is taken to halve their wait."""
    if (cores := host_advice.cores(runs)) and cores["ask_for"] > cores["had"]:
        yield "more_cores", f"Ask for {cores['ask_for']:g} cores", cores["basis"]
    memory = host_advice.memory(runs, was_ever_killed=False)
    if memory and memory["had"] and host_advice.waits_for_memory(runs[-1]):
        yield "more_memory", f"Ask for {units.size(memory['ask_for'])} of host memory", memory["basis"]

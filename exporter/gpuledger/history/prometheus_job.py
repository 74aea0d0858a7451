"""One job's history from Prometheus, in short stretches."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

from gpuledger.common.promql import quoted
from gpuledger.history import series
from gpuledger.history.client import Client, Labels, pick
from gpuledger.history.records import Fault, HostRecord, JobHistory, JobName, UsageRecord
from gpuledger.history.window import Window
from gpuledger.inputs.durations import DAY
from gpuledger.inputs.times import Period
from gpuledger.jobs.records import HOST_COUNTERS
from gpuledger.outputs.families import FAMILIES
from gpuledger.outputs.samples import HOST_METRICS, THROTTLE_REASONS
from gpuledger.settings.site import pattern

_MAX_STEPS, _SHORTEST_STEP_SECONDS, _SHORTEST_HOST_STEP_SECONDS = 600, 30, 120
_IN_DETAIL = {
    "sm_active_seconds_total": "sm_active",
    "tensor_active_seconds_total": "tensor_active",
    "throttled_seconds_total": "",
}
"""More counters, which only one job's history needs."""
_ABSENT_AT_FIRST = ("stuck_seconds_total", "throttled_seconds_total")
_LONGEST_SEARCH_SECONDS = 800 * DAY
_LAST_SCRAPE_SECONDS = 600
"""A job's last seconds are scraped after its end."""


def fetch(client: Client, matchers: str, job_id: str, period: Period) -> JobHistory:
    search = Period(max(period.since, period.until - _LONGEST_SEARCH_SECONDS), period.until)
    names = quoted(pattern(tuple(job_id.replace("*", "?") + part for part in ("", "_*", "+*"))))
    tasks = Window(client, search, f"array_id=~{names}, {matchers}", period).last("job_info")
    ids = tuple({job_id.replace("*", "?"), *(labels["jobid"] for labels, _ in tasks)})
    own = f"jobid=~{quoted(pattern(ids))}, {matchers}"
    whole = Window(client, search, own, period)
    starts = series.values(whole.least("job_start_timestamp_seconds"), "jobid", "user")
    if not starts:
        return JobHistory([], [], set())
    ends = series.values(whole.last("job_end_timestamp_seconds"), "jobid", "user")
    present = series.values(client.instant(f"gpuledger_job_gpu_info{{{own}}}", period.until), "jobid", "user")
    ends = {job: period.until if job in present else ends.get(job, period.until) for job in starts}
    life = Period(max(period.since, min(starts.values())), min(period.until, max(ends.values()) + _LAST_SCRAPE_SECONDS))
    life = _as_scraped(client, own, life, search)
    if life.seconds <= 0:
        return JobHistory([], [], set())
    cards = Window(client, Period(max(life.since, life.until - DAY), life.until), matchers, period).last("gpu_info")
    builder = series.RecordBuilder({name: whole.last(name) for name in series.FOR_USES} | {"gpu_info": cards})

    by_run: dict[tuple[object, ...], dict[str, dict[str, float]]] = defaultdict(dict)
    for labels, steps in (
        _steps(client, "job_run", own, life, partial(_is_new_run, builder, period)) if builder.runs else ()
    ):
        for (_, until), amounts in steps.items():
            by_run[pick(labels, *series.HOLDING), until][labels["run"]] = amounts

    stretches: list[UsageRecord] = []
    new_jobs = {job for job, at in starts.items() if at >= period.since}
    for labels, steps in _steps(client, "job", own, life, lambda labels: pick(labels, "jobid", "user") in new_jobs):
        job = pick(labels, "jobid", "user")
        for (since, until), amounts in sorted(steps.items()):
            runs = by_run.get((pick(labels, *series.HOLDING), until), {})
            since, until = max(since, starts.get(job, 0)), min(until, ends.get(job, until))
            stretches += (use for use, _ in builder.uses(labels, Period(min(since, until), until), amounts, runs))
    return JobHistory(stretches, faults(whole), {(*job[2:], job[0]) for job in present})


def faults(window: Window) -> list[Fault]:
    return [
        Fault((labels["jobid"], labels["user"], labels.get("cluster", "")), labels["uuid"], int(labels["xid"]))
        for labels, _ in window.last("job_xid_errors_total")
    ]


def _as_scraped(client: Client, matchers: str, life: Period, search: Period) -> Period:
    """The node's clock gave the life, so it is widened until Prometheus has nothing of the job outside it."""

    def has_samples(since: float, until: float) -> bool:
        return since < until and bool(Window(client, Period(since, until), matchers, search).last("job_gpu_info"))

    since, until = (min(search.until, max(search.since, edge)) for edge in life)
    margin = _LAST_SCRAPE_SECONDS
    while (early := has_samples(search.since, since - 1)) | (late := has_samples(until, search.until)):
        since, until = max(search.since, since - margin * early), min(search.until, until + margin * late)
        margin *= 2
    return Period(since, until)


def _is_new_run(builder: series.RecordBuilder, period: Period, labels: Labels) -> bool:
    return any(run.number == labels["run"] and run.started >= period.since for run in builder.runs.of(labels))


def _steps(
    client: Client, kind: str, matchers: str, life: Period, is_new: Callable[[Labels], bool]
) -> list[tuple[Labels, dict[tuple[float, float], dict[str, float]]]]:
    """For each holding, what its counters gained between one value and the next."""
    start, step = _grid(life, _SHORTEST_STEP_SECONDS)
    holdings: dict[tuple[str, ...], tuple[Labels, dict[tuple[float, float], dict[str, float]]]] = {}
    for counter, field in (series.JOB_COUNTERS | _IN_DETAIL).items():
        query = f"last_over_time(gpuledger_{kind}_{counter}{{{matchers}}}[{step}s])"
        for own, samples in client.samples(query, start=start, end=life.until, step=step).items():
            labels = dict(own)
            steps = holdings.setdefault(pick(labels, *series.HOLDING, "run"), (labels, defaultdict(dict)))[1]
            if counter in _ABSENT_AT_FIRST and samples[0][0] > start + step:
                samples = [(samples[0][0] - step, 0.0), *samples]
            elif is_new(labels):
                samples = [(start - step, 0.0), *samples]
            for (since, before), (until, after) in pairwise(samples):
                name = field or labels.get("state") or THROTTLE_REASONS[labels["reason"]]
                steps[since, until][name] = after - before if after >= before else after
    return list(holdings.values())


def hosts(client: Client, matchers: str, life: Period) -> list[HostRecord]:
    """The daemon reads the host twice a minute, so shorter steps would show rates that come and go."""
    life = Period(life.since, life.until + _LAST_SCRAPE_SECONDS)
    start, step = _grid(life, _SHORTEST_HOST_STEP_SECONDS)
    found: dict[tuple[JobName, str], dict[Period, dict[str, float]]] = defaultdict(lambda: defaultdict(dict))
    fields = {(family, *own): field for field, (family, own, _) in HOST_METRICS.items()}
    # One query for all, since an array asks for each of its tasks.
    names = "|".join(sorted({family for family, *_ in fields}))
    query = f'last_over_time({{__name__=~"gpuledger_({names})", {matchers}}}[{step}s])'
    query = f'label_replace({query}, "family", "$1", "__name__", "gpuledger_(.*)")'
    # Steps hold different numbers of scrapes, so a rate takes the scrapes' own times.
    query += f" or max by (cluster, instance, user) (timestamp(gpuledger_job_info{{{matchers}}}))"
    answer = [(dict(own), got) for own, got in client.samples(query, start=start, end=life.until, step=step).items()]
    scraped = {pick(named, "user"): dict(times) for named, times in answer if "family" not in named}
    for named, stepped in answer:
        if not (family := named.get("family")):
            continue
        if field := fields.get((family,)) or fields.get((family, named.get(FAMILIES[family].labels[-1], ""))):
            times = scraped.get(pick(named, "user"), {})
            samples = list({times.get(at, at): value for at, value in stepped}.items())
            steps = found[(named["jobid"], named["user"], named.get("cluster", "")), series.node_of(named)]
            for (since, before), (until, after) in pairwise([(samples[0][0], 0.0), *samples]):
                is_gain = field in HOST_COUNTERS and after >= before
                steps[Period(since, until)][field] = after - before if is_gain else after
    return [
        HostRecord(job, node, at.since, at.until, **figures)
        for (job, node), steps in found.items()
        for at, figures in sorted(steps.items())
    ]


def host_totals(client: Client, matchers: str, period: Period) -> Iterator[HostRecord]:
    """A job's counters start from zero and outlast it, so the highest value is the total. A record has no length."""
    found: dict[tuple[JobName, str], dict[str, float]] = defaultdict(dict)
    for piece in Period(period.since, period.until + _SHORTEST_HOST_STEP_SECONDS).pieces(DAY):
        for field in HOST_METRICS:
            query = f"max_over_time({_host_series(field, matchers)}[{math.ceil(piece.seconds)}s])"
            for labels, value in client.instant(query, piece.until):
                figures = found[(labels["jobid"], labels["user"], labels.get("cluster", "")), series.node_of(labels)]
                figures[field] = max(value, figures.get(field, 0))
    return (HostRecord(job, node, period.until, period.until, **figures) for (job, node), figures in found.items())


def _host_series(field: str, matchers: str) -> str:
    family, own, _ = HOST_METRICS[field]
    chosen = "".join(f"{FAMILIES[family].labels[-1]}={quoted(value)}, " for value in own)
    return f"gpuledger_{family}{{{chosen}{matchers}}}"


def _grid(life: Period, shortest_step: int) -> tuple[float, int]:
    """The start and the step of a range query that ends with the life."""
    step = max(shortest_step, math.ceil(life.seconds / _MAX_STEPS))
    return life.until - math.ceil(life.seconds / step) * step, step

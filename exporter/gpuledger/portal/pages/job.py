"""One job: what it did on each GPU, why, what it cost, and what to ask for next time."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from fastapi import APIRouter, Response

from gpuledger.analysis import advice_query, job_search, status, stragglers
from gpuledger.analysis.bills.lines import is_outside_the_scheduler
from gpuledger.analysis.costs import Costs
from gpuledger.analysis.job_summary import Devices, JobSummary
from gpuledger.analysis.policy import record
from gpuledger.analysis.prices import Tariff
from gpuledger.common import units
from gpuledger.common.errors import Problem
from gpuledger.common.text import counted
from gpuledger.common.units import Column
from gpuledger.documents import advice_tables, charts, diagnosis_sentences, job_page, run_sentences
from gpuledger.history.records import UsageRecord
from gpuledger.hub.job_list import JobQuery
from gpuledger.inputs import durations
from gpuledger.inputs.times import Period
from gpuledger.portal.pages import jobs, policy, user
from gpuledger.portal.pages.listing import Listing
from gpuledger.portal.pages.owners_history import OwnersHistory
from gpuledger.portal.pages.page import TEN_MINUTES, Page, PageOf

router = APIRouter()
Row = dict[str, Any]
_STEPS, _MOST_CHARTS, _MOST_DECISIONS, _GIB = 48, 16, 30, 1 << 30
_RUN_COLUMNS = [
    Column("run", "Run", str),
    Column("period", "When"),
    Column("account", "Account"),
    Column("state", "Ended as"),
    Column("allocated_hours", "GPU-hours", units.amount),
    Column("efficiency", "Efficiency", units.percent),
]


@router.get("/jobs/{id:path}")
def job(id: str, page: PageOf) -> Response:
    now, history = page.clock.now, OwnersHistory(page, None)
    searched = Period(now - durations.seconds(job_search.SEARCHED), now)
    _, found, devices = job_search.find(history, id, searched, page.clock)
    if not (found := [parts for parts in found if page.asked.get("user") in (None, parts[0].user)]):
        raise Problem(f"the hub has no job {id!r:.100} of that user")
    if len(found) > 1:
        return _several(page, id, found, searched)
    (summary,) = job_search.summaries(history, id, found[0][0].user, searched, page.site, page.clock)
    life, rows = (
        Period(*(datetime.fromisoformat(summary[edge]).timestamp() for edge in Period._fields)),
        summary["rows"],
    )
    if len(summary["runs"]) > 1:
        rows = [row | {"gpu": f"{row['gpu']}, run {row['run']}"} for row in rows]
    need = _need_now(page, summary)
    return page.render(
        "portal_job.j2",
        f"Job {summary['job']}",
        job=summary,
        answer=_answer(summary, need),
        need=need,
        notices=list(policy.notices(page, decided := record.of_job(page.history, summary, life.since, page.clock))),
        decisions=list(policy.told(page, decided["rows"][-_MOST_DECISIONS:] if decided else [])),
        slurm=summary["state"] and diagnosis_sentences.slurm_sentence(summary),
        tiles=[*job_page.tiles(summary), *_cost(page, summary, life, found[0])],
        causes=[cause | {"text": diagnosis_sentences.headline(cause)} for cause in summary["diagnosis"]],
        findings=diagnosis_sentences.other_findings(summary),
        charts=list(_charts(page, summary, found[0], devices)),
        columns=[Column("gpu", "GPU"), Column("model", "Model"), *run_sentences.figures(rows)],
        rows=rows,
        run_columns=_RUN_COLUMNS,
        host=summary["host"] and diagnosis_sentences.host_sentence(summary["host"]),
        advice=page.own(("advice", *found[0][0][:3]), lambda: _advice(page, summary), TEN_MINUTES),
        advice_tables=advice_tables,
        tasks=summary["job"].partition("_")[0]
        if "_" in summary["job"] and summary["job"] != summary["jobid"]
        else None,
    )


def _several(page: Page, typed: str, found: list[list[UsageRecord]], searched: Period) -> Response:
    """An array's tasks, or jobs of several users or clusters that had one ID."""
    listing = Listing(page, "jobs", jobs.fields(page), "start")
    names = {parts[0][:3] for parts in found}
    query = JobQuery(searched, {"jobid": sorted({name[0] for name in names})}, limit=None)
    rows = (job for job in page.history.jobs(query).rows if (job.jobid, job.user, job.cluster) in names)
    listing.take_from(jobs.as_row(page, job) for job in rows)
    if listing.wants_csv:
        return listing.download()
    answer = f"{typed} names {counted(len(names), 'job')}. Choose one to see what it did."
    return page.render("jobs.j2", f"Job {typed}", answer=answer, listing=listing, filter_names=None)


def _need_now(page: Page, job: Row) -> Row | None:
    seats = (
        [seat for seat in page.history.seats_of(job["user"]) if seat.jobid == job["jobid"]] if job["running"] else []
    )
    return next(user.needing_a_look(status.document(seats, None)), None) if seats else None


def _answer(job: Row, need: Row | None) -> str:
    held = f"{run_sentences.hours(job['allocated_hours'])} of GPU time on {counted(job['gpus_allocated'], 'GPU')}"
    told = f"It is still running, and has had {held}." if job["running"] else f"It had {held}."
    if job["efficiency"] is None:
        return f"{told} None of that could be measured."
    told += f" It worked for {units.percent(job['efficiency'])} of the time that was measured."
    if need:
        return f"It {need['text']} {need['advice']} {told}"
    if job["diagnosis"]:
        return f"{told} {job['diagnosis'][0]['text']}"
    return f"{told} {job['findings'][0]['text'] if job['findings'] else 'Nothing stands out.'}"


def _cost(page: Page, job: Row, life: Period, uses: list[UsageRecord]) -> Iterator[tuple[str, str, str]]:
    if not (tariff := Tariff.of(page.site)).prices:
        return
    if all(is_outside_the_scheduler(use, tariff) for use in uses):
        yield "Cost", "Not charged", "work outside the scheduler is trespass"
    else:
        filters = {field: [job[field]] for field in ("jobid", "user", "cluster")}
        costs = Costs(page.history, tariff, Period(life.since - 1, life.until + 1), filters, page.clock.zone, True).by(
            []
        )[()]
        if costs["cost"] is None:
            yield "Cost", "No price", "the site has none for this GPU"
        else:
            yield (
                "Cost",
                f"{costs['cost']:,.2f} {tariff.currency}",
                f"{costs['wasted_cost']:,.2f} of it while dormant or stuck",
            )


def _charts(page: Page, job: Row, stretches: list[UsageRecord], devices: Devices) -> Iterator[Row]:
    """Of the least busy GPUs, if there are many."""
    summary = JobSummary(stretches, devices, page.site, page.clock)
    shown = sorted(summary.gpus, key=lambda name: sum(use.busy for use in summary.gpus[name]))[:_MOST_CHARTS]
    for name, uses in ((name, uses) for name, uses in summary.gpus.items() if name in shown):
        activity = job_page.activity(stragglers.activity(uses, summary.life, _STEPS), job, page.clock)
        stuck = stragglers.activity(
            [use._replace(busy=use.stuck, idle=use.idle + use.busy - use.stuck) for use in uses], summary.life, _STEPS
        )
        activity["columns"] = list(map(_with_stuck, activity["columns"], stuck))
        readings, device = _memory(uses, summary.life), devices.get((uses[0].uuid, uses[0].mig))
        top = max((device and device.memory_bytes) or 0, *(each or 0 for each in readings)) / _GIB
        columns = [{} if each is None else {"free": each / _GIB} for each in readings]
        memory = activity | {"axis": charts.axis(top or 1), "columns": columns}
        yield {"gpu": name, "activity": activity, "memory": memory if any(readings) else None, "is_read": any(columns)}


def _with_stuck(column: Row, share: float | None) -> Row:
    if not share:
        return column
    return {"busy": column["busy"] - 100 * share, "stuck": 100 * share, "idle": column["idle"]}


def _memory(uses: Sequence[UsageRecord], life: Period) -> list[float | None]:
    """The highest reading in each equal part of the job's life."""
    found: list[float | None] = [None] * _STEPS
    length = max(life.seconds, 1e-3) / _STEPS
    for use in (use for use in uses if use.memory_bytes is not None):
        first, last = (min(_STEPS - 1, int((at - life.since) / length)) for at in (use.since, use.until - 1e-3))
        for step in range(first, last + 1):
            found[step] = max(found[step] or 0, use.memory_bytes or 0)
    return found


def _advice(page: Page, job: Row) -> Row | None:
    period = Period(page.clock.now - 30 * durations.DAY, page.clock.now)
    asked = {"job": job["job"], "user": job["user"], "app": None}
    subjects = advice_query.document(OwnersHistory(page, job["user"]), period, page.site, page.clock, **asked)[
        "subjects"
    ]
    if not subjects:
        return None
    return dict(subjects[0]) | {"rows": [row for row in subjects[0]["rows"] if row["gpu_hours_saved"] > 0]}

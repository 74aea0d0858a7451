"""A page of a period's jobs. The database chooses and orders them, and only that page's records are read."""

from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Double, Row, and_, case, cast, false, func, or_, select, true

from gpuledger.definitions.wasted import wasted_seconds
from gpuledger.history.base import EVERYTHING, Filters
from gpuledger.history.records import UsageRecord
from gpuledger.history.totals import app_of, jobs_of, name_of, of_job
from gpuledger.hub import usage
from gpuledger.hub.schema import holding_spans, holdings, nodes, runs
from gpuledger.hub.slurm.reader import lots
from gpuledger.hub.stretches import Window
from gpuledger.hub.usage import Condition
from gpuledger.inputs.times import Period
from gpuledger.ledger.accounts import SECOND

SORTS = ("start", "allocated", "idle", "wasted", "efficiency")
_TIMES = ("busy", "idle", "unmeasured", "dormant", "stuck")
_SEARCHED = ("jobid", "array_id", "user", "account", "app")
_JOBS_AT_ONCE = 2000


class JobQuery(NamedTuple):
    period: Period
    filters: Filters = EVERYTHING
    running: bool | None = None
    search: str = ""
    """A part of the job's ID, user, account or application, in either case."""
    sort: str = "start"
    """One of SORTS."""
    descending: bool = True
    limit: int | None = 50
    offset: int = 0


class JobRow(NamedTuple):
    """Hours are those within the period and the filters, as in a report."""

    job: str
    jobid: str
    user: str
    account: str
    partition: str
    app: str
    cluster: str
    since: float
    until: float
    """In Unix seconds, and not cut at the period's edges."""
    running: bool
    gpus: int
    allocated_hours: float
    busy_hours: float
    idle_hours: float
    unmeasured_hours: float
    dormant_hours: float
    stuck_hours: float
    wasted_hours: float
    efficiency: float | None


class JobPage(NamedTuple):
    rows: list[JobRow]
    total: int
    """Of all pages."""


def page(db: Connection, chosen: Condition, allowed: Condition, window: Window, query: JobQuery) -> JobPage:
    """`chosen` finds the period's runs. `allowed` limits runs that were found by their IDs."""
    if query.running:  # a running job is in no summary, which an index finds
        chosen = and_(chosen, runs.c.summary == 0)
    jobs = _jobs(chosen, window, query)
    found = db.execute(
        jobs.add_columns(func.count().over().label("total")).limit(query.limit).offset(query.offset)
    ).all()
    if not found:
        return JobPage([], db.scalar(select(func.count()).select_from(jobs.subquery())) or 0 if query.offset else 0)
    rows = []
    for lot in lots(found, _JOBS_AT_ONCE):
        # The filters are kept from the indexes, so that the job's ID is what finds it.
        passing = (
            (usage.FIELDS[field] + "").in_(filter(str.isprintable, values)) for field, values in query.filters.items()
        )
        own = and_(runs.c.jobid.in_({job.jobid for job in lot}), allowed, *passing)
        parts = {uses[0][:3]: uses for uses in jobs_of(usage.records(db, own, window))}
        rows += [_row(job, parts[job[:3]]) for job in lot]
    return JobPage(rows, found[0].total)


def _jobs(chosen: Condition, window: Window, query: JobQuery) -> Any:
    """In order. The holdings are those that `usage.records` gives."""
    is_whole = and_(holdings.c.since > window[0], holdings.c.until <= window[1])
    spans = holding_spans.c.holding == holdings.c.id, usage.meets(holding_spans, window)
    has_time = holdings.c.busy + holdings.c.idle + holdings.c.unmeasured > 0
    is_inside = is_whole | select(holding_spans.c.holding).where(*spans).exists()

    def time(*states: str) -> ColumnElement[float]:
        whole, part = (sum(table.c[state] for state in states) for table in (holdings, holding_spans))
        cut = select(func.sum(usage.share_in(holding_spans, window) * part)).where(*spans).scalar_subquery()
        return func.sum(case((is_whole, cast(whole, Double)), else_=cut))

    name = runs.c.jobid + "", runs.c.user + "", nodes.c.cluster
    since, is_running = func.min(runs.c.started), _any(runs.c.is_running)
    key = {
        "start": since,
        "allocated": time("busy", "idle", "unmeasured"),
        "idle": time("idle"),
        "wasted": time("dormant", "stuck"),
        "efficiency": (time("busy") - time("stuck")) / func.nullif(time("busy", "idle"), 0.0, type_=Double),
    }[query.sort]
    columns = name[0].label("jobid"), *name[1:], since.label("since"), func.max(holdings.c.until).label("until")
    jobs = select(*columns, is_running.label("running")).select_from(usage.JOINED).group_by(*name)
    jobs = jobs.where(chosen, has_time, usage.overlapping(window), is_inside)
    if query.running is not None:
        jobs = jobs.having(is_running if query.running else ~is_running)
    if text := query.search.strip():
        matches = (runs.c[field].icontains(text, autoescape=True) for field in _SEARCHED)
        jobs = jobs.having(_any(or_(*matches) if text.isprintable() else false()))
    return jobs.order_by((key.desc() if query.descending else key.asc()).nulls_last(), since.desc(), *name)


def _any(condition: Condition) -> Condition:
    return func.max(case((condition == true(), 1), else_=0)) == 1


def _row(job: Row[Any], uses: list[UsageRecord]) -> JobRow:
    totals, last = of_job(uses), max(uses, key=lambda use: use.run_started)
    return JobRow(
        *(name_of(uses), last.jobid, last.user, last.account, last.partition, app_of(uses), last.cluster),
        since=job.since / SECOND,
        until=job.until / SECOND,
        running=bool(job.running),
        gpus=totals.gpus_allocated,
        allocated_hours=totals.held / 3600,
        **{f"{state}_hours": getattr(totals, state) / 3600 for state in _TIMES},
        wasted_hours=wasted_seconds(totals) / 3600,
        efficiency=totals.efficiency,
    )

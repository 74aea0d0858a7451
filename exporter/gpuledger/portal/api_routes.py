"""The documents of the commands, for scripts."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Path, Query, status
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from gpuledger.analysis import missing_nodes, visibility_notes
from gpuledger.analysis.bills.draft import month_named
from gpuledger.analysis.report import BY
from gpuledger.common.errors import UsageError
from gpuledger.common.text import listed
from gpuledger.history.base import FILTER_FIELDS
from gpuledger.hub import node_list
from gpuledger.hub.job_list import JobQuery
from gpuledger.inputs.times import Clock
from gpuledger.portal import answers
from gpuledger.portal.access import Viewer

router = APIRouter(prefix="/api/v1", responses=answers.FAILURES)
MOST_JOBS_ON_A_PAGE, MOST_ROWS = 1000, 10**9
_Text = Annotated[str, Field(max_length=256)]
_Names = Annotated[list[_Text], Field(max_length=200)]
_TIME = "Such as 7d, 2026-03 or 2026-03-01T14:00"


def _zone(name: str) -> str:
    try:
        Clock.in_zone(name or None)
    except UsageError as error:
        raise ValueError(str(error)) from error
    return name


class InCluster(BaseModel):
    model_config = ConfigDict(extra="forbid")

    cluster: _Text | None = None


class InPeriod(InCluster):
    since: _Text | None = Field(None, description=_TIME, examples=["7d"])
    until: _Text = Field("now", description=_TIME, examples=["now"])
    timezone: Annotated[_Text, AfterValidator(_zone)] | None = Field(None, examples=["UTC"])


class Filtered(InPeriod):
    user: _Names | None = None
    account: _Names | None = None
    partition: _Names | None = None
    app: _Names | None = None
    model: _Names | None = None
    node: _Names | None = None


class ReportFlags(Filtered):
    by: _Text = Field("user", description=f"{', '.join(BY)}, or several with commas", examples=["account,model"])
    compare: bool = False
    split: _Text | None = Field(None, description=_TIME)
    limit: int | None = Field(None, ge=1, le=MOST_ROWS)


class JobListFlags(Filtered):
    running: bool | None = None
    search: _Text = Field("", description="A part of the job's ID, user, account or application")
    sort: Literal["start", "allocated", "idle", "wasted", "efficiency"] = "start"
    order: Literal["asc", "desc"] = "desc"
    limit: int = Field(100, ge=1, le=MOST_JOBS_ON_A_PAGE)
    offset: int = Field(0, ge=0, le=MOST_ROWS)


class JobFlags(InPeriod):
    user: _Text | None = None


class BillFlags(InCluster):
    month: _Text | None = Field(None, description="By default, the last that is over", examples=["this month"])
    account: _Names | None = None


@router.get("/me", summary="Who the hub takes the caller for")
def me(view: Viewer) -> answers.Me:
    return answers.Me(user=view.user, is_admin=view.is_admin, accounts=list(view.accounts))


@router.get(
    "/report",
    summary="The JSON of `gpuledger report`",
    response_model=answers.Report,
    response_model_exclude_unset=True,
)
def report(flags: Annotated[ReportFlags, Query()], view: Viewer) -> dict[str, Any]:
    return view.books(flags.cluster, flags.timezone).report(**flags.model_dump(exclude={"timezone", "cluster"}))


@router.get(
    "/jobs", summary="A page of the period's jobs", response_model=answers.JobList, response_model_exclude_unset=True
)
def jobs(flags: Annotated[JobListFlags, Query()], view: Viewer) -> dict[str, Any]:
    clock, history = view.books(timezone=flags.timezone).clock(), view.history(flags.cluster)
    period = clock.period(flags.since, flags.until, "30d")
    filters = {field: names for field in FILTER_FIELDS if (names := getattr(flags, field)) is not None}
    order = flags.sort, flags.order == "desc"
    rows, total = history.jobs(
        JobQuery(period, filters, flags.running, flags.search, *order, flags.limit, flags.offset)
    )
    document = {
        "since": clock.iso(period.since),
        "until": clock.iso(period.until),
        "rows": [row._asdict() | {"since": clock.iso(row.since), "until": clock.iso(row.until)} for row in rows],
        "total": total,
        "next_offset": end if (end := flags.offset + flags.limit) < total else None,
    }
    return missing_nodes.named_in(lambda: visibility_notes.told_in(lambda: document, history), history, period, clock)


@router.get(
    "/jobs/{id:path}",
    summary="The JSON of `gpuledger job`",
    response_model=answers.Job,
    response_model_exclude_unset=True,
)
def job(id: Annotated[str, Path(max_length=256)], flags: Annotated[JobFlags, Query()], view: Viewer) -> dict[str, Any]:
    found = view.books(flags.cluster, flags.timezone).job(id, user=flags.user, since=flags.since, until=flags.until)
    if several := found.get("jobs"):
        names = [f"{each['job']} of {each['user']}{each['cluster'] and ' in '}{each['cluster']}" for each in several]
        advice = "give `cluster`, `user`, or the ID of one task"
        raise HTTPException(status.HTTP_409_CONFLICT, f"{id!r:.80} names {listed(names)}: {advice}")
    return found


@router.get(
    "/bill", summary="The JSON of `gpuledger bill`", response_model=answers.Bill, response_model_exclude_unset=True
)
def bill(flags: Annotated[BillFlags, Query()], view: Viewer) -> dict[str, Any]:
    view.history(flags.cluster)  # which refuses an unknown one
    bills = view.bills()
    return bills.document(bills.of(month_named(flags.month, view.books().clock())), flags.account, flags.cluster)


@router.get("/nodes", summary="Each node, and how fresh its records are", response_model=answers.NodeList)
def nodes(flags: Annotated[InCluster, Query()], view: Viewer) -> dict[str, Any]:
    return node_list.document(view.history(flags.cluster).nodes(), view.books().clock())

"""The list of jobs, which every figure on the other pages leads to."""

from typing import Any

from fastapi import APIRouter, Response

from gpuledger.common import units
from gpuledger.common.errors import UsageError
from gpuledger.common.text import counted, listed
from gpuledger.common.units import hours
from gpuledger.history.base import FILTER_FIELDS, Filters
from gpuledger.hub.job_list import JobQuery, JobRow
from gpuledger.portal.pages import owners_history
from gpuledger.portal.pages.listing import ROWS_ON_A_PAGE, Field, Listing, download
from gpuledger.portal.pages.page import Page, PageOf

router = APIRouter()
MOST_IN_A_DOWNLOAD = 100_000
NO_NAME = "(none)"
"""Stands in a URL for an empty account, partition or application."""
FILTER_NAMES = {name: name.capitalize() for name in FILTER_FIELDS} | {"app": "Application", "model": "GPU model"}
_COLUMNS = [*(name for name in JobRow._fields if name != "running"), "state"]
_STATES = {"": None, "running": True, "ended": False}


def fields(page: Page) -> list[Field]:
    """What matters most comes first, since a phone shows only those."""
    period = page.typed_period
    return [
        Field("job", "Job", link=lambda row: page.job_url(row["job"], row["user"], row["cluster"]), sort=None),
        Field("allocated_hours", "Held, h", hours, sort="allocated"),
        Field("wasted_hours", "Wasted, h", hours, sort="wasted"),
        Field("efficiency", "Efficiency", units.percent),
        Field("idle_hours", "Idle, h", hours, sort="idle"),
        Field("busy_hours", "Busy, h", hours, sort=None),
        Field("gpus", "GPUs", str, sort=None),
        Field("user", "User", link=lambda row: page.url("users", row["user"], **period), sort=None),
        Field("account", "Account", link=lambda row: page.url("accounts", row["account"], **period), sort=None),
        Field("app", "Application", sort=None),
        Field("state", "State", sort=None),
        Field("since", "Started", lambda at: at[:16].replace("T", " "), sort="start"),
    ]


def as_row(page: Page, job: JobRow) -> dict[str, Any]:
    row = job._asdict() | {"since": page.clock.iso(job.since), "until": page.clock.iso(job.until)}
    return row | {"state": "running" if row.pop("running") else "ended"}


@router.get("/jobs")
def jobs(page: PageOf) -> Response:
    period, listing = page.use_period("7d"), Listing(page, "jobs", fields(page), "start")
    filters: Filters = {
        name: ["" if page.asked[name] == NO_NAME else page.asked[name]] for name in FILTER_FIELDS if name in page.asked
    }
    if (state := page.asked.get("state", "")) not in _STATES:
        raise UsageError(f"`state` must be running or ended, not {state!r:.40}")
    limit, offset = (MOST_IN_A_DOWNLOAD, 0) if listing.wants_csv else (ROWS_ON_A_PAGE, listing.offset)
    query = JobQuery(period, filters, _STATES[state], listing.search, listing.sort, listing.descending, limit, offset)
    if listing.wants_csv and (total := page.history.jobs(query._replace(limit=1)).total) > limit:
        raise UsageError(f"a download has at most {limit:,} jobs, and these are {total:,}: shorten the period")
    found = page.history.jobs(query) if listing.wants_csv else page.own(page.here(), lambda: page.history.jobs(query))
    listing.rows, listing.total = [as_row(page, job) for job in found.rows], found.total
    if listing.wants_csv:
        return download("jobs", listing.rows, _COLUMNS)
    conditions = [f"{FILTER_NAMES[name].lower().replace('gpu', 'GPU')} {page.asked[name]}" for name in filters]
    conditions += [f"“{listing.search}” in a name"] * bool(listing.search)
    what = f"{state} job".strip()
    answer = f"{counted(found.total, what) if found.total else f'No {what}'}"
    answer += f" with {listed(conditions)}" if conditions else ""
    answer += f" held a GPU from {page.clock.describe(period)}."
    models = sorted({device.model for device in owners_history.devices(page, period)})
    return page.render("jobs.j2", "Jobs", answer=answer, listing=listing, filter_names=FILTER_NAMES, models=models)

"""The policy: which jobs it has warned, what it has done, and the buttons to keep a job and to pause it all."""

from collections.abc import Iterator
from typing import Any

from fastapi import APIRouter, Response, status
from fastapi.responses import RedirectResponse

from gpuledger.analysis.policy import record
from gpuledger.common import units
from gpuledger.common.errors import UsageError
from gpuledger.documents import policy_sentences
from gpuledger.inputs import durations
from gpuledger.inputs.times import Period
from gpuledger.portal.browser_routes import Form
from gpuledger.portal.pages.listing import Field, Listing
from gpuledger.portal.pages.page import Page, PageOf

router = APIRouter()
Row = dict[str, Any]
_LENGTHS = (900, 3600, 2 * 3600, 4 * 3600, 8 * 3600, 86400)
_MOST_PENDING = 50


def notices(page: Page, found: Row | None) -> Iterator[Row]:
    """Of the jobs that are warned or kept, each with the lengths for which this reader may keep it."""
    policy = page.site.policy
    longest = _LENGTHS[-1] if page.view.is_admin else min(policy.keep_at_once, policy.keep_in_all)
    lengths = sorted({*(length for length in _LENGTHS if length <= longest), int(longest)} - {0})
    for each in found["pending"] if found else ():
        may_keep = each["deadline"] and (page.view.is_admin or each["user"] == page.view.user)
        choices = {length: units.duration(length) for length in lengths} if may_keep else {}
        yield each | {
            "text": policy_sentences.of_pending(each, page.clock, (found or {})["paused"]),
            "choices": choices,
        }


def notices_of(page: Page, user: str) -> list[Row]:
    now = page.clock.now
    found = page.history.policy_record(Period(now, now), {"user": [user]})
    return list(notices(page, found and record.document(found, page.clock)))


def told(page: Page, rows: list[Row]) -> Iterator[Row]:
    for row in rows:
        when, text = policy_sentences.shown(row["at"], page.clock), policy_sentences.of_entry(record.as_entry(row))
        yield {name: value for name, value in row.items() if name != "evidence"} | {"when": when, "text": text}


@router.get("/policy")
def policy(page: PageOf) -> Response:
    period = page.use_period("7d")
    found = record.log(page.history, period, {}, page.clock)
    fields = [
        Field("at", "When", lambda at: policy_sentences.shown(at, page.clock)),
        Field("job", "Job", link=lambda row: page.job_url(row["job"], row["user"], row["cluster"])),
        Field("text", "What", sort=None),
    ]
    listing = Listing(page, "decisions", fields, "at")
    listing.take_from(told(page, found["rows"][::-1]))
    if listing.wants_csv:
        return listing.download()
    pending = sorted(notices(page, found), key=lambda each: (not each["deadline"], each["deadline"] or ""))
    return page.render(
        "policy.j2",
        "Idle jobs",
        found=found,
        answer=policy_sentences.of_state(found),
        notices=pending[:_MOST_PENDING],
        more_notices=len(pending[_MOST_PENDING:]),
        summary=list(policy_sentences.of_summary(found["summary"])),
        when=page.clock.describe(period),
        listing=listing,
    )


@router.post("/keep")
def keep(form: Form, page: PageOf) -> Response:
    try:
        seconds = durations.seconds(form.get("for", ""))
    except ValueError as error:
        raise UsageError(f"`for` must be {error}") from error
    if not 1 <= seconds <= 366 * durations.DAY:
        raise UsageError("`for` must lie between a second and a year")
    kept = page.view.keep(form.get("job", ""), form.get("cluster") or None, seconds)["rows"][0]
    return RedirectResponse(page.job_url(kept["job"], kept["user"], kept["cluster"]), status.HTTP_303_SEE_OTHER)


@router.post("/policy/pause")
def pause(page: PageOf) -> Response:
    page.view.pause_policy("")
    return RedirectResponse(page.url("policy"), status.HTTP_303_SEE_OTHER)


@router.post("/policy/resume")
def resume(page: PageOf) -> Response:
    page.view.resume_policy()
    return RedirectResponse(page.url("policy"), status.HTTP_303_SEE_OTHER)

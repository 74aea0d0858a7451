"""My GPUs: one user's jobs now, their weeks, and what would save them the most."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from fastapi import APIRouter, Response

from gpuledger.analysis import savings, status
from gpuledger.common import units
from gpuledger.common.errors import Problem
from gpuledger.common.text import counted
from gpuledger.definitions import idle
from gpuledger.devices.xid_catalogue import HARDWARE_XIDS
from gpuledger.inputs.times import Period
from gpuledger.portal.pages import policy, weeks
from gpuledger.portal.pages.listing import Field
from gpuledger.portal.pages.owners_history import OwnersHistory
from gpuledger.portal.pages.page import TEN_MINUTES, Page, PageOf

router = APIRouter()
Row = dict[str, Any]
MOST_SHOWN = 20


@router.get("/")
def mine(page: PageOf) -> Response:
    return _of(page, page.view.user)


@router.get("/users/{name:path}")
def anothers(name: str, page: PageOf) -> Response:
    """It has only those of their jobs that the reader may see. So it looks the same for a user who does not exist."""
    return _of(page, name or page.view.user)


def _of(page: Page, user: str) -> Response:
    period, is_mine = page.use_period("30d"), user == page.view.user
    seats = page.history.seats_of(user)
    now = status.document(seats, user) if seats else {"rows": [], "wasteful_jobs": []}
    running, needs = _running(now["rows"]), [*_faults(page, user, now["rows"]), *needing_a_look(now)]
    notices = policy.notices_of(page, user) if running and page.has_policy else []
    warned = [each for each in notices if each["reason"]]
    needs = [need for need in needs if need["job"] not in {each["job"] for each in warned}]
    total = page.own(
        ("total", user, *page.typed_period.items()), lambda: page.history.totals(period, {"user": [user]}).total()
    )
    fields = [
        Field("job", "Job", link=lambda row: page.job_url(row["job"], user)),
        Field("app", "Application"),
        Field("now", "Its GPUs now"),
        Field("held_seconds", "Running for", units.duration),
        Field("memory_bytes", "GPU memory", units.size),
        Field("efficiency", "Efficiency", units.percent),
    ]
    who = "You have" if is_mine else f"{'' if page.view.is_admin else 'Among the jobs that you may see, '}{user} has"
    return page.render(
        "user.j2",
        "My GPUs" if is_mine else f"GPUs of {user}",
        user=user,
        is_mine=is_mine,
        answer=_answer(who, running, [*warned, *needs], any(node.is_missing for node in page.nodes_here)),
        notices=notices[:MOST_SHOWN],
        needs=needs[:MOST_SHOWN],
        running=running[:MOST_SHOWN],
        more_running=len(running[MOST_SHOWN:]),
        running_fields=fields,
        when=page.clock.describe(period),
        total=weeks.as_row(page, total),
        saving=_saving(page, user, period) if total.held else None,
        weeks=weeks.of(page, period.until, "user", user),
    )


def _answer(who: str, running: list[Row], needs: list[Row], may_lack_some: bool) -> str:
    where = " on the nodes that answer" if may_lack_some else ""
    if not running:
        return f"{who} no job on a GPU now{where}."
    gpus, count = sum(job["gpus"] for job in running), len({need["job"] for need in needs})
    told = f"{who} {counted(len(running), 'job')} on {counted(gpus, 'GPU')} now{where}."
    if count:
        return f"{told} {'It needs' if len(running) == 1 else 'One needs' if count == 1 else f'{count} need'} a look."
    if any(job["is_unjudged"] for job in running):
        return f"{told} Not all of them can be measured."
    return f"{told} Nothing needs a look."


def _running(rows: list[Row]) -> list[Row]:
    jobs: dict[str, list[Row]] = {}
    for row in rows:
        jobs.setdefault(row["job"], []).append(row)
    found = []
    for job, own in jobs.items():
        states, known = (
            Counter(row["state"] for row in own),
            [r["efficiency"] for r in own if r["efficiency"] is not None],
        )
        found.append(
            {
                "job": job,
                "app": own[0]["app"],
                "gpus": len(own),
                "now": ", ".join(f"{count} {state}" for state, count in states.most_common()),
                "held_seconds": max(row["held_seconds"] or 0 for row in own),
                "memory_bytes": max(
                    (r["memory_used_bytes"] for r in own if r["memory_used_bytes"] is not None), default=None
                ),
                "efficiency": sum(known) / len(known) if known else None,
                "is_unjudged": "unmeasured" in states,
            }
        )
    return sorted(found, key=lambda job: -job["held_seconds"])


def needing_a_look(now: Row) -> Iterator[Row]:
    """The costliest first. A short pause is passed over, as it is in a job's findings."""
    for job in now["wasteful_jobs"]:
        length = units.duration(job["longest_seconds"])
        if job["stuck_gpus"]:
            advice = "If its output has stopped, end it: it may be waiting for a rank that has died."
            yield job | {
                "text": f"has looked stuck for {length}: busy, with little power and no memory traffic.",
                "advice": advice,
            }
        elif idle.is_idle(job["longest_seconds"], idle.FINDING_AFTER_SECONDS):
            is_whole = job["idle_gpus"] > job["gpus"] - 1e-6
            which = (
                "its GPU" + "s" * (job["gpus"] > 1)
                if is_whole
                else f"{job['idle_gpus']:.3g} of its {job['gpus']:.3g} GPUs"
            )
            advice = "If its work is done, end it." if is_whole else "Ask only for the GPUs that it uses."
            yield job | {"text": f"has left {which} idle for {length}.", "advice": advice}


def _faults(page: Page, user: str, rows: list[Row]) -> Iterator[Row]:
    names = {(row["jobid"], row["uuid"]): row for row in rows}
    for fault in page.history.faults(Period(page.clock.now - 3600, page.clock.now), {"user": [user]}) if rows else ():
        if fault.xid in HARDWARE_XIDS and (row := names.get((fault.job[0], fault.uuid))):
            text = f"is on a GPU that had a hardware fault: Xid {fault.xid}, {HARDWARE_XIDS[fault.xid]}."
            yield {"job": row["job"], "text": text, "advice": "Check its results, and tell the admins."}


def _saving(page: Page, user: str, period: Period) -> Row | None:
    def largest() -> Row | None:
        site = page.site._replace(prices=())  # the page does not show its cost
        try:
            rows = savings.document(OwnersHistory(page, user), period, site, page.clock, user=user, app=None, limit=1)[
                "rows"
            ]
        except Problem as problem:
            if type(problem) is not Problem:
                raise
            return None
        return rows[0] if rows else None

    return page.own(("saving", user, *page.typed_period.items()), largest, TEN_MINUTES)

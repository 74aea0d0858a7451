"""The weekly mail: to each user above the threshold their own jobs, and to the admins the summary."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from gpuledger.analysis.report import ReportBuilder, ReportQuery
from gpuledger.common.text import label
from gpuledger.common.units import amount, percent
from gpuledger.definitions import wasted
from gpuledger.definitions.exempt import is_exempt
from gpuledger.documents.report_columns import capacity_sentence
from gpuledger.history.base import History
from gpuledger.history.grouping import GroupedTotals
from gpuledger.inputs.times import Clock, Period
from gpuledger.settings.site import SiteSettings

_MOST_LINES = 20


class Message(NamedTuple):
    reader: str
    """What the log of sent mail knows it by."""
    address: str
    subject: str
    text: str


def messages(history: History, site: SiteSettings, clock: Clock, period: Period) -> Iterator[Message]:
    report = ReportBuilder(history, site, clock).report(ReportQuery(period))
    uses = defaultdict(list)
    for use in history.uses(period):
        if wasted.is_for_its_owner(use.source) and not is_exempt(use, site):
            uses[use.user].append(use)
    week = f"{clock.local(period.since):%Y-%m-%d}"
    outcomes = {}
    for user, own in uses.items():
        grouped = GroupedTotals(own, keep_jobs=_MOST_LINES)
        hours = wasted.wasted_seconds(grouped.total()) / 3600
        if hours and hours >= site.digest_dormant_hours:
            address = site.address_of(user)
            outcomes[user] = "has a digest" if address else "has no address in site.yml"
            if address:
                subject = f"Your jobs left GPUs unused for {amount(hours)} GPU-hours in the week from {week}"
                yield Message(f"user {user}", address, subject, _to_user(user, grouped, report["period"]))

    total = report["total"]
    lines = [
        f"From {report['period']}, jobs held {amount(total['allocated_hours'])} GPU-hours. They were "
        f"{percent(total['efficiency'])} busy, and {amount(total['dormant_hours'])} GPU-hours were dormant.",
        capacity_sentence(report["capacity"]),
        *report["notes"],
        "\nThe users with the most dormant hours:\n",
        *(
            f"- {label(row['user'])}: {amount(row['dormant_hours'])} of {amount(row['allocated_hours'])} GPU-hours"
            + (f"; {outcomes[row['user']]}" if row["user"] in outcomes else "")
            for row in report["rows"][:_MOST_LINES]
            if row["dormant_hours"]
        ),
        f"\nTo see more:\n\n    gpuledger report --since {week} --compare",
    ]
    for address in site.admin_addresses:
        yield Message(f"admin {address}", address, f"GPU use in the week from {week}", "\n".join(lines) + "\n")


def _to_user(user: str, grouped: GroupedTotals, when: str) -> str:
    total = grouped.total()
    jobs = [(names, totals) for names, totals in grouped.worst_jobs() if wasted.wasted_seconds(totals)]
    listed = "\n".join(
        f"- Job {label(names['job'])} ({label(names['app']) or 'no application'}): {amount(totals.dormant / 3600)} of "
        f"{amount(totals.held / 3600)} GPU-hours dormant; that week it used {totals.gpus_used} of "
        f"{totals.gpus_allocated} GPUs"
        for names, totals in jobs
    )
    return f"""Hello {label(user)},

From {when}, your jobs held {amount(total.held / 3600)} GPU-hours.
Of those, {amount(total.dormant / 3600)} were dormant: the GPU was yours, and had long run nothing.

{listed}

Others wait for these GPUs. It helps to end a job when its work is done, and to ask only for the
GPUs that it uses. To see when a job was idle, and what to ask for next time:

    gpuledger job {label(jobs[0][0]["job"])}
    gpuledger advise {label(jobs[0][0]["job"])}

This is an automatic notice. If the idle time is intended, tell the cluster's admins.
"""

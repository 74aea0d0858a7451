"""The weekly letters: to each user above the threshold their own jobs, and to the admins the summary."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from gpuledger.analysis.report import Question, Reporter
from gpuledger.analysis.tally import Tally
from gpuledger.documents.report_columns import capacity_sentence
from gpuledger.history.records import History, Use
from gpuledger.site_settings import SiteSettings, pattern
from gpuledger.text import label
from gpuledger.times import Clock, Period
from gpuledger.units import amount, percent

_MOST_LINES = 20


class Letter(NamedTuple):
    reader: str
    """What the record of sent letters knows it by."""
    address: str
    subject: str
    text: str


def _is_exempt(use: Use, site: SiteSettings) -> bool:
    tasks = tuple(f"{job}_*" for job in site.exempt_jobs)
    return any(
        names and re.fullmatch(pattern(names), value)
        for names, value in (
            (site.exempt_users, use.user),
            (site.exempt_partitions, use.partition),
            (site.exempt_jobs, use.jobid),
            (site.exempt_jobs + tasks, use.array_id),
        )
    )


def letters(history: History, site: SiteSettings, clock: Clock, period: Period) -> Iterator[Letter]:
    report = Reporter(history, site, clock).report(Question(period))
    uses = defaultdict(list)
    for use in history.uses(period):
        # As with alerts, a grant known only from the environment is for the admins to judge.
        if use.source != "environment" and not _is_exempt(use, site):
            uses[use.user].append(use)
    week = f"{clock.local(period.since):%Y-%m-%d}"
    outcomes = {}
    for user, own in uses.items():
        tally = Tally(own, keep_jobs=_MOST_LINES)
        dormant = tally.total().dormant / 3600
        if dormant and dormant >= site.digest_dormant_hours:
            address = site.address_of(user)
            outcomes[user] = "has a digest" if address else "has no address in site.yml"
            if address:
                subject = f"Your jobs left GPUs unused for {amount(dormant)} GPU-hours in the week from {week}"
                yield Letter(f"user {user}", address, subject, _to_user(user, tally, report["period"]))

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
        yield Letter(f"admin {address}", address, f"GPU use in the week from {week}", "\n".join(lines) + "\n")


def _to_user(user: str, tally: Tally, when: str) -> str:
    total = tally.total()
    jobs = [(names, totals) for names, totals in tally.worst_jobs() if totals.dormant]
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

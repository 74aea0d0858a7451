"""The mail on a broken card."""

import shlex
from collections.abc import Iterator, Sequence

from gpuledger.analysis import faults
from gpuledger.analysis.faults import Incident
from gpuledger.analysis.reconcile_pairs import short_name
from gpuledger.common.text import listed
from gpuledger.documents.plain_text import bullets, joined, paragraph
from gpuledger.documents.policy_letters import SIMULATED, Letter, link, local_time
from gpuledger.history.policy_records import FAULT, Entry
from gpuledger.settings.site import SiteSettings


def _card(incident: Incident) -> str:
    return f"{incident.node} GPU {incident.gpu}"


def _jobs(entries: Sequence[Entry], site: SiteSettings) -> str:
    told = {True: "whose owner is being told", False: "whose owner has no address in site.yml"}
    return bullets(f"job {entry.job} of {entry.user}, {told[bool(site.address_of(entry.user))]}" for entry in entries)


def steps(incident: Incident, site: SiteSettings, entries: Sequence[Entry] = ()) -> Iterator[tuple[str, list[str]]]:
    """Slurm's commands are left out where the card's jobs were another scheduler's."""
    schedulers = {(entry.evidence or {}).get("scheduler") for entry in entries}
    has_slurm = "slurm" in schedulers or not (schedulers or "*" in site.unscheduled_nodes)
    host = short_name(incident.node.partition(" ")[0])  # a namesake has its address added
    names = {"node": shlex.quote(host.lstrip("-")), "uuid": shlex.quote(incident.uuid)}
    for text, commands in faults.commands(incident, has_slurm):
        yield text, [command.format(**names) for command in commands]


def _steps(incident: Incident, entries: Sequence[Entry], site: SiteSettings) -> Iterator[str]:
    for number, (text, commands) in enumerate(steps(incident, site, entries), 1):
        yield "\n".join([paragraph(text, f"{number}. ", "   "), *(f"     {command}" for command in commands)])


def to_admins(incident: Incident, entries: Sequence[Entry], site: SiteSettings, is_simulated: bool) -> Letter:
    hit, placed = ([entry for entry in entries if (entry.action == FAULT) == was_hit] for was_hit in (True, False))
    where = f"{_card(incident)}{incident.cluster and f' in {incident.cluster}'}"
    text = joined(
        SIMULATED * is_simulated,
        paragraph(f"{where} has a fault since {local_time(incident.since, site)}: {listed(incident.signs)}."),
        paragraph(f"The card: {incident.model}, {incident.uuid}"),
        f"It hit:\n{_jobs(hit, site)}" if hit else "No job was on it.",
        f"Placed on it afterwards:\n{_jobs(placed, site)}" if placed else "",
        "What to do, in this order:",
        *_steps(incident, entries, site),
        link(site, "nodes"),
    )
    return Letter(f"[gpuledger] {where} {faults.NEEDS[incident.remedy]}: {incident.signs[0]}", text)


def still_in_use(incident: Incident, placed: Sequence[Entry], site: SiteSettings) -> Letter:
    text = joined(
        paragraph(
            f"{_card(incident)} ({incident.uuid}) still {faults.NEEDS[incident.remedy]}, and is given to new jobs:"
        ),
        _jobs(placed, site),
        paragraph("Later ones are listed by `gpuledger policy log`, with no further mail to you."),
        *_steps(incident, placed, site),
    )
    return Letter(f"[gpuledger] Jobs are placed on {_card(incident)}, which has a fault", text)


def to_owner(incident: Incident, entries: Sequence[Entry], site: SiteSettings, is_simulated: bool) -> Letter:
    entry, others = entries[0], [each.job for each in entries[1:]]
    was_hit = entry.action == FAULT
    what = "was on a GPU that had" if was_hit else "was placed on a GPU that had had"
    text = joined(
        SIMULATED * is_simulated,
        paragraph(
            f"Your job {entry.job} {what} a hardware fault at {local_time(incident.since, site)}. "
            "This is not your fault."
        ),
        paragraph(f"The card is {incident.describe()}. The admins have been told."),
        paragraph(f"The same goes for {listed(others)}.") if others else "",
        paragraph(
            "If the job has failed or hangs, submit it again. If it went on, check its results, or go back to a "
            "checkpoint from before that time. It will not be cancelled for being idle on a card that has a fault."
        ),
        paragraph("If more of your jobs land on it, `gpuledger policy log` lists them, with no further mail."),
        link(site, "jobs", entry.job, cluster=entry.cluster),
    )
    return Letter(f"Your job {entry.job} {'was hit by' if was_hit else 'is on'} a broken GPU", text)

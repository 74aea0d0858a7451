"""The policy's mail."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote, urlencode

from gpuledger.analysis.policy.decision import LAST_WARNING, Step
from gpuledger.analysis.policy.evidence import JobEvidence
from gpuledger.common import units
from gpuledger.common.text import counted, printable
from gpuledger.documents.plain_text import bullets, joined, paragraph
from gpuledger.documents.policy_sentences import DONE_TO, of_entry, past
from gpuledger.history.policy_records import BREAKER, Entry
from gpuledger.inputs.times import Clock
from gpuledger.settings.policy import IDLE, LOW_USE, REQUEUE, STUCK, UNUSED_GPUS, USUAL_KEEP_SECONDS
from gpuledger.settings.site import SiteSettings

_MOST_JOBS = 50
SIMULATED = "This is simulated data: these GPUs and jobs do not exist."
_STATES = {IDLE: "idle", STUCK: "probably stuck", UNUSED_GPUS: "leaving GPUs unused", LOW_USE: "hardly using its GPUs"}
_ADVICE = {
    IDLE: "If the work is done, please end the job, so that others can have the GPUs.",
    STUCK: "If the output has stopped, please end the job: it may be waiting for a rank that has died.",
    UNUSED_GPUS: "Please ask only for the GPUs that the program uses.",
    LOW_USE: "Please do the parts that need no GPU in a job that has none.",
}


class Letter(NamedTuple):
    subject: str
    text: str


def link(site: SiteSettings, *path: str, cluster: str = "") -> str:
    query = f"?{urlencode({'cluster': cluster})}" if cluster else ""
    return site.hub_url and f"{site.hub_url.rstrip('/')}/{'/'.join(quote(part, safe='') for part in path)}{query}"


def local_time(at: float, site: SiteSettings) -> str:
    return Clock.in_zone(site.timezone or None).show(at)


def _command(name: str, job: str, cluster: str, *more: str) -> str:
    words = ["gpuledger", name, job, *more, *(["--cluster", cluster] if cluster else [])]
    return f"    {printable(shlex.join(words))}"


def _item(job: JobEvidence, step: Step, site: SiteSettings) -> str:
    more = " and more" * (len(job.nodes) > 3)
    told = f"Job {job.job}{job.app and f' ({job.app})'} on {', '.join(job.nodes[:3])}{more} {step.reason}."
    if not (step.case.action and step.rule):
        return told
    when = local_time(step.case.deadline, site)
    if step.rule.terms.only_while_jobs_wait:
        when += ", or later if no other job waits for its GPUs by then"
    return f"{told} Unless that changes, it will be {DONE_TO[step.case.action]} at {when}."


def _how_to_keep(jobs: Sequence[JobEvidence], site: SiteSettings) -> list[str]:
    policy = site.policy
    if not (longest := min(policy.keep_at_once, policy.keep_in_all)):
        return [paragraph("If a job has a good reason to wait, ask the admins to keep it.")]
    seconds = int(min(longest, USUAL_KEEP_SECONDS))
    length = next(f"{seconds // unit}{name}" for name, unit in (("h", 3600), ("m", 60), ("s", 1)) if not seconds % unit)
    limits = f"{units.duration(policy.keep_at_once)} at once, and {units.duration(policy.keep_in_all)} in all"
    return [
        paragraph(f"If a job has a good reason to wait, you can keep it, for up to {limits}:"),
        "\n".join(_command("keep", job.job, job.cluster, "--for", length) for job in jobs),
    ]


def warning(steps: Sequence[tuple[JobEvidence, Step]], site: SiteSettings) -> Letter:
    """For one user's jobs, all with a first warning or all with a last one."""
    steps = sorted(steps, key=lambda pair: (not pair[1].case.action, pair[1].case.deadline, pair[0].job))
    (job, first), count = steps[0], len(steps)
    subject = f"Your job {job.job} is {_STATES[first.case.rule]}"
    if first.case.action:
        subject += f", and will be {DONE_TO[first.case.action]} at {local_time(first.case.deadline, site)}"
    subject += f", with {counted(count - 1, 'more job')}" * (count > 1)
    items = [_item(*pair, site) for pair in steps[:_MOST_JOBS]]
    if rest := steps[_MOST_JOBS:]:
        items.append(f"The same goes for {', '.join(each.job for each, _ in rest)}.")
    advice = " ".join(dict.fromkeys(_ADVICE[step.case.rule] for _, step in steps))
    if first.case.action:
        then = (
            ""
            if first.kind == LAST_WARNING or not (first.rule and first.rule.last_notice)
            else " A last warning comes first."
        )
        closing = [paragraph(f"{advice} When a job goes back to work, its warning ends.{then}")]
        closing += _how_to_keep([each for each, step in steps[:_MOST_JOBS] if step.case.action], site)
    else:
        closing = [paragraph(f"{advice} This is only a warning, and nothing will be done to the job for it.")]
    text = joined(
        SIMULATED * job.simulated,
        bullets(items) if count > 1 else paragraph(items[0]),
        *closing,
        f"To see what was measured:\n\n{_command('job', job.job, job.cluster)}",
        link(site, "jobs", job.job, cluster=job.cluster),
    )
    return Letter(printable(f"Last warning: y{subject[1:]}" if first.kind == LAST_WARNING else subject), text)


def ended(entry: Entry, site: SiteSettings) -> Letter:
    done, warned_at = DONE_TO[entry.action], (entry.evidence or {})["warned_at"]
    then = "It is back in the queue, and will start from its beginning." if entry.action == REQUEUE else ""
    text = joined(
        SIMULATED * bool((entry.evidence or {}).get("simulated")),
        paragraph(
            f"Your job {entry.job} was {done} at {local_time(entry.at, site)}, because it {past(entry.reason)}. {then}"
        ),
        paragraph(
            f"You were warned at {local_time(warned_at, site)}. If a job has a good reason to wait, "
            "`gpuledger keep` leaves it alone for a while. "
            "If you think that this was a mistake, please tell the admins."
        ),
        f"To see what was measured:\n\n{_command('job', entry.job, entry.cluster)}",
        link(site, "jobs", entry.job, cluster=entry.cluster),
    )
    return Letter(printable(f"Your job {entry.job} was {done}: it was {_STATES[entry.rule]}"), text)


def not_ended(entry: Entry, site: SiteSettings) -> Letter:
    text = joined(
        paragraph(of_entry(entry)),
        paragraph("It was to be ended, and the policy will not try again. Please look at the job yourself."),
        link(site, "jobs", entry.job, cluster=entry.cluster),
    )
    return Letter(printable(f"[gpuledger] Job {entry.job} may still run, though it was to be ended"), text)


def paused(entry: Entry, site: SiteSettings) -> Letter:
    if entry.action == BREAKER:
        advice = "That is more often a file system, a licence server or a network that hangs than the users' doing."
    else:
        advice = "It may have forgotten keeps, and what was already done. Tell users who had kept a job to do so again."
    text = joined(
        paragraph(f"{of_entry(entry)} {advice}"),
        paragraph("Until you resume it, nobody is warned and no job is ended. To look, and then to go on:"),
        "    gpuledger top --idle --stuck\n    gpuledger policy resume",
        link(site, "policy"),
    )
    return Letter(printable(f"[gpuledger] The policy is paused: {entry.reason}"), text)

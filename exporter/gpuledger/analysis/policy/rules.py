"""Which rules apply to a job, on what terms, and whether one holds."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from gpuledger.analysis.policy.evidence import NO_SCHEDULER, SLURM, JobEvidence
from gpuledger.common import units
from gpuledger.common.text import counted, listed
from gpuledger.definitions import idle
from gpuledger.definitions.exempt import is_exempt
from gpuledger.settings.policy import (
    CANCEL,
    COMMAND,
    IDLE,
    LOW_USE,
    OBSERVE,
    OFF,
    REQUEUE,
    RULES,
    STUCK,
    UNUSED_GPUS,
    WARN,
    Conditions,
    PolicySettings,
    Values,
)
from gpuledger.settings.site import SiteSettings, pattern


class Terms(NamedTuple):
    mode: str = CANCEL
    warn_after: float = 3600
    cancel_after: float = 2 * 3600
    last_warning: float | None = None
    interactive_extra: float = 0
    action: str = CANCEL
    only_while_jobs_wait: bool = False
    share: float = 0

    def changed(self, values: Values) -> "Terms":
        """Where one of the two times is given and the other no longer fits, that becomes its half or its double."""
        new = self._replace(**{name: values[name] for name in self._fields if name in values})
        if new.warn_after < new.cancel_after:
            return new
        if "warn_after" in values:
            return new._replace(cancel_after=2 * new.warn_after)
        return new._replace(warn_after=new.cancel_after / 2)


class Rule(NamedTuple):
    """As it applies to one job."""

    name: str
    terms: Terms
    is_observed: bool
    action: str
    """Empty if it only warns."""
    no_action: str
    """Why it only warns, though the site would have it act."""

    @property
    def notice(self) -> float:
        return self.terms.cancel_after - self.terms.warn_after

    @property
    def last_notice(self) -> float:
        given = self.terms.last_warning
        return self.notice / 4 if given is None else min(given, self.notice / 2)

    @property
    def weight(self) -> tuple[bool, bool]:
        return not self.is_observed, bool(self.action)

    def holds(self, job: JobEvidence, seconds: float) -> bool:
        """Over the last so many seconds."""
        silent = [idle.is_idle(gpu.quiet, seconds) for gpu in job.gpus]
        if self.name == IDLE:
            return idle.is_idle(job.quiet, seconds)
        if self.name == UNUSED_GPUS:
            return any(silent) and not all(silent)
        if self.name == STUCK:
            stuck = [gpu.stuck_for > 0 and gpu.stuck_for >= seconds for gpu in job.gpus]
            return any(stuck) and all(map(max, stuck, silent)) and job.quiet_elsewhere >= seconds
        share = job.busy_share(seconds)
        return share is not None and share < self.terms.share and job.measured_for >= seconds

    def finding(self, job: JobEvidence) -> str:
        """To follow the job's name."""
        count = len(job.gpus)
        whole = "its GPU" if count == 1 else f"its {count} GPUs"
        if self.name == IDLE:
            return f"has done no work on {whole} for {units.duration(job.quiet)}"
        if self.name == STUCK:
            length = units.duration(min(gpu.stuck_for for gpu in job.gpus if gpu.stuck_for))
            return f"has looked stuck on {whole} for {length}: busy, with little power and no memory traffic"
        if self.name == UNUSED_GPUS:
            unused = [gpu for gpu in job.gpus if gpu.quiet >= self.terms.warn_after]
            places = listed([f"{gpu.node} {gpu.name}" for gpu in unused])
            length = units.duration(min(gpu.quiet for gpu in unused))
            return f"has done no work on {len(unused)} of {counted(count, 'GPU')} for {length} ({places})"
        share, length = job.busy_share(self.terms.warn_after) or 0, units.duration(self.terms.warn_after)
        return f"kept {whole} busy for {share:.1%} of the last {length}, and the site asks for {self.terms.share:.1%}"


@lru_cache(maxsize=20_000)
def _compiled(names: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile(pattern(names))


def _matches(conditions: Conditions, job: JobEvidence) -> bool:
    def values(field: str) -> tuple[str, ...]:
        """A job stands for its tasks and parts."""
        return (job.jobid, job.job, re.split("[_+]", job.job)[0]) if field == "job" else (getattr(job, field),)

    return all(any(map(_compiled(names).fullmatch, values(field))) for field, names in conditions.items())


def _is_exempt(job: JobEvidence, site: SiteSettings, now: float) -> bool:
    in_force = (each for each in site.policy.exemptions if each.until is None or now < each.until)
    return is_exempt(job, site) or any(_matches(each.conditions, job) for each in in_force)


def of(job: JobEvidence, site: SiteSettings, now: float) -> dict[str, Rule]:
    """By name, those that do most first."""
    if site.policy.mode == OFF or _is_exempt(job, site, now):
        return {}
    found = sorted(_rules(job, site.policy), key=lambda rule: rule.weight, reverse=True)
    return {rule.name: rule for rule in found}


def _rules(job: JobEvidence, policy: PolicySettings) -> Iterator[Rule]:
    """A rule does no more than its own mode, the job's and the site's allow."""
    layers = [policy.values, *(each.values for each in policy.overrides if _matches(each.conditions, job))]
    jobs_mode = next((layer["mode"] for layer in reversed(layers) if "mode" in layer), CANCEL)
    for name in RULES:
        terms = Terms(mode=CANCEL if name == IDLE else WARN)
        for layer in layers:
            terms = terms.changed({**layer, "mode": terms.mode}).changed(layer.get(name, {}))
        modes = {policy.mode, jobs_mode, terms.mode}
        if OFF in modes or (name == LOW_USE and not terms.share):
            continue
        if job.is_interactive:
            extra = terms.interactive_extra
            terms = terms._replace(warn_after=terms.warn_after + extra, cancel_after=terms.cancel_after + extra)
        action, no_action = ("", "") if WARN in modes else _action(job, terms, policy)
        yield Rule(name, terms, OBSERVE in modes, action, no_action)


def _action(job: JobEvidence, terms: Terms, policy: PolicySettings) -> tuple[str, str]:
    if not job.is_verified:
        return "", "the connection to one of its nodes is not verified"
    if job.scheduler != NO_SCHEDULER and not any(gpu.is_granted for gpu in job.gpus):
        return "", "it is not known which GPUs it was granted"
    if job.scheduler != SLURM:
        return (COMMAND, "") if policy.command else ("", "it is no job of Slurm's, and the policy has no `command`")
    if "+" in job.array_id:
        return "", "it is a part of a heterogeneous job, whose other parts would end with it"
    return CANCEL if terms.action == REQUEUE and not job.can_requeue else terms.action, ""

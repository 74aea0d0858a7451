"""The next step for one job. Doubt goes to the user: whatever is not known holds the job's case where it is."""

from collections.abc import Mapping
from typing import NamedTuple

from gpuledger.analysis.policy.evidence import JobEvidence
from gpuledger.analysis.policy.rules import Rule
from gpuledger.settings.policy import IDLE, LOW_USE

WARNED, LAST_WARNED, DUE, ACTING, DONE = "warned", "last_warned", "due", "acting", "done"
"""The stages of a case."""
WARNING, LAST_WARNING, CLEAR, HOLD = "warn", "last_warning", "clear", "hold"
"""The kinds of step, beside DUE. A warning's step counts only once the mail server has accepted it."""
PAUSED, CHANGED = "the policy is paused", "the site's rules for it have changed, so that warning no longer counts"
NO_ADDRESS, NO_MAIL = "its owner has no address in site.yml", "the mail server has not accepted its warning"
STILL_RUNS = "it still runs, and the policy never acts twice on one run"
_LEAST_GRACE_SECONDS, _RECENT_SECONDS, _LATEST_SPAN_SECONDS = 600, 600, 1
_WARNINGS_APART = 24
"""Times `warn_after`, between two mails on a rule that comes and goes, and only warns."""


class Case(NamedTuple):
    """Where the policy stands with one run."""

    stage: str = ""
    rule: str = ""
    action: str = ""
    is_observed: bool = False
    seen_at: float = 0
    """The end of the evidence for its first warning."""
    warned_at: float = 0
    deadline: float = 0
    """The latest warning promised that nothing happens before this."""
    due_at: float = 0
    """When it was last found due."""
    held: str = ""
    told_at: Mapping[str, float] = {}
    """By rule, its last first warning."""

    def cleared(self) -> "Case":
        return Case(told_at=self.told_at)


class Step(NamedTuple):
    kind: str
    """Empty for a change that is not worth a record."""
    case: Case
    """As it is afterwards."""
    reason: str = ""
    rule: Rule | None = None

    def delayed(self, seconds: float) -> "Step":
        """For a warning that was accepted so long after it was decided. Its notice begins only then."""
        return self._replace(case=self.case._replace(deadline=self.case.deadline and self.case.deadline + seconds))


def next_step(
    case: Case, job: JobEvidence, rules: Mapping[str, Rule], now: float, kept_until: float = 0, is_paused: bool = False
) -> Step | None:
    if case.stage in (ACTING, DONE) and not case.is_observed:
        has_survived = case.stage == DONE and not job.doubt and job.reported_at > case.due_at + _LEAST_GRACE_SECONDS
        return held(case, STILL_RUNS, None) if has_survived else None
    obstacle = job.doubt or (PAUSED if is_paused else "")
    if not case.stage:
        return _first(case, job, _broken(case, job, rules, now), now, kept_until, obstacle)
    rule = rules.get(case.rule)
    if not rule or (rule.action, rule.is_observed) != (case.action, case.is_observed):
        return Step(CLEAR, Case(), CHANGED)
    # The second window finds work that was done while the hub was away.
    windows = rule.terms.warn_after, max(rule.terms.warn_after, 0 if job.doubt else job.until - case.seen_at)
    if not all(rule.holds(job, seconds) for seconds in windows):
        return Step(CLEAR, case.cleared(), "the rule no longer holds", rule)
    if (other := _broken(case, job, rules, now)) and _outranks(other, rule, case, now):
        return _first(case, job, other, now, kept_until, obstacle)
    return _toward_action(case, job, rule, now, kept_until, obstacle) if rule.action and case.stage != DONE else None


def _outranks(other: Rule, rule: Rule, case: Case, now: float) -> bool:
    is_sooner = other.name == IDLE != rule.name and now + other.notice < case.deadline
    return other.weight > rule.weight or (other.weight == rule.weight and is_sooner)


def _broken(case: Case, job: JobEvidence, rules: Mapping[str, Rule], now: float) -> Rule | None:
    """The first that holds, and that the owner has not just heard of."""
    main = rules.get(IDLE)
    for rule in rules.values():
        after = rule.terms.warn_after
        apart = after if rule.action or rule is main else _WARNINGS_APART * after
        # A job that has fallen silent soon breaks the main rule, and needs no second mail.
        gives_way = main and rule is not main and rule.weight <= main.weight and main.holds(job, after / 2)
        if rule.holds(job, after) and not gives_way and now >= case.told_at.get(rule.name, -apart) + apart:
            return rule
    return None


def _first(
    case: Case, job: JobEvidence, rule: Rule | None, now: float, kept_until: float, obstacle: str
) -> Step | None:
    if not rule or now < kept_until:
        return Step("", case._replace(held="")) if case.held else None
    if obstacle:
        return held(case, obstacle, rule)
    deadline, told = now + rule.notice if rule.action else 0, {**case.told_at, rule.name: now}
    new = Case(WARNED, rule.name, rule.action, rule.is_observed, job.until, now, deadline, told_at=told)
    return Step(WARNING, new, rule.finding(job), rule)


def held(case: Case, reason: str, rule: Rule | None) -> Step | None:
    """Only a new reason is a step."""
    new = case._replace(held=reason, stage=LAST_WARNED if case.stage == DUE else case.stage)
    return None if new == case else Step(HOLD if reason != case.held else "", new, reason, rule)


def _toward_action(
    case: Case, job: JobEvidence, rule: Rule, now: float, kept_until: float, obstacle: str
) -> Step | None:
    window, last = rule.terms.cancel_after, rule.last_notice
    promised = max(case.deadline, kept_until)
    deadline = max(promised, job.until + window - job.measured_for)
    if not obstacle and now < promised - last:
        return _waiting(case)
    if not obstacle and rule.terms.only_while_jobs_wait and not job.jobs_wait:
        obstacle = "the hub does not know whether jobs wait" if job.jobs_wait is None else "no job waits for its GPUs"
    if obstacle:
        return held(case, obstacle, rule)
    # A last warning whose time is long past no longer prepares anyone.
    grace = max(last, _LEAST_GRACE_SECONDS, 4 * job.poll_interval, window * rule.terms.only_while_jobs_wait)
    is_outdated = max(deadline, now) > max(case.deadline, case.due_at) + grace
    if last and (case.stage == WARNED or is_outdated):
        if now >= deadline - last:
            new = case._replace(stage=LAST_WARNED, deadline=max(deadline, now + last / 2), held="")
            return Step(LAST_WARNING, new, rule.finding(job), rule)
    elif job.reported_at >= promised and _is_proven(job, rule):
        by_the_enforcer = case.held if case.stage == DUE else ""
        return Step(DUE, case._replace(stage=DUE, due_at=now, held=by_the_enforcer), rule.finding(job), rule)
    if now >= promised + job.poll_interval and job.measured_for < window:
        return held(case, "its GPUs were not measured for all of the time that the rule asks", rule)
    return _waiting(case)


def _waiting(case: Case) -> Step | None:
    new = case._replace(stage=LAST_WARNED if case.stage == DUE else case.stage, held="")
    return None if new == case else Step("", new)


def _is_proven(job: JobEvidence, rule: Rule) -> bool:
    """A job that has only just taken up its work is still below a share of the whole window."""
    window = rule.terms.cancel_after
    lately = (min(_RECENT_SECONDS, rule.notice), _LATEST_SPAN_SECONDS) if rule.name == LOW_USE else ()
    return job.measured_for >= window and all(rule.holds(job, seconds) for seconds in (window, *lately))

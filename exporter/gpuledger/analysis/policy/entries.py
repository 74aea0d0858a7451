"""A step, as the record keeps it."""

from gpuledger.analysis.policy.decision import DONE, HOLD, LAST_WARNING, WARNING, Case, Step
from gpuledger.analysis.policy.evidence import JobEvidence
from gpuledger.analysis.policy.limits import CAPPED
from gpuledger.history.policy_records import OBSERVED, Entry

_NAMES = ("cluster", "jobid", "job", "user", "account", "partition")


def carried_out(due: Step) -> Step:
    return due._replace(kind=due.case.action, case=due.case._replace(stage=DONE, held=""))


def capped(due: Step) -> Step:
    """It stays due."""
    return Step("" if due.case.held == CAPPED else HOLD, due.case._replace(held=CAPPED), CAPPED, due.rule)


def of_step(job: JobEvidence, before: Case, step: Step, now: float) -> Entry:
    rule, evidence = step.rule, job.as_plain()
    if rule:
        terms = {f"{name}_seconds": getattr(rule.terms, name) for name in ("warn_after", "cancel_after")}
        evidence |= terms | {"action": rule.action, "no_action": rule.no_action}
        evidence |= {"busy_share": job.busy_share(rule.terms.warn_after), "warned_at": step.case.warned_at or None}
    return Entry(
        now,
        step.kind,
        step.reason,
        OBSERVED if (rule.is_observed if rule else before.is_observed) else "",
        **{name: getattr(job, name) for name in _NAMES},
        rule=rule.name if rule else before.rule,
        deadline=step.case.deadline or None if step.kind in (WARNING, LAST_WARNING) else None,
        evidence=evidence,
    )

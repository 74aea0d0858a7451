"""What keeps a fault of the cluster from ending many jobs: the breaker, and the cap."""

from collections.abc import Mapping

from gpuledger.analysis.policy.decision import Case
from gpuledger.analysis.policy.evidence import JobEvidence
from gpuledger.analysis.policy.rules import Rule
from gpuledger.settings.policy import IDLE, STUCK, PolicySettings

CAP_SECONDS = 3600
CAPPED = "max_cancellations_per_hour is reached"


def counts(rules: Mapping[str, Rule]) -> bool:
    """A job that can never look idle must not water down the share of those that do."""
    return IDLE in rules or STUCK in rules


def is_suspect(case: Case, job: JobEvidence, rules: Mapping[str, Rule], now: float, resumed_at: float) -> bool:
    """It is halfway to a warning, so the breaker comes before the mail. One that is known to be idle is no news."""
    return not job.doubt and any(
        rule.holds(job, rule.terms.warn_after / 2)
        and not rule.holds(job, job.until - resumed_at)
        and not (case.stage and now > case.warned_at + rule.terms.cancel_after)
        for rule in (rules[name] for name in (IDLE, STUCK) if name in rules)
    )


def tripped(suspects: int, running: int, cluster: str, policy: PolicySettings) -> str:
    """Why the breaker trips, or nothing."""
    if not policy.breaker_jobs or suspects < policy.breaker_jobs or suspects < policy.breaker_share * running:
        return ""
    return f"{suspects:,} of {running:,} watched jobs{cluster and f' in {cluster}'} look idle or stuck at once"

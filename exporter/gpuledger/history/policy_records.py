"""What a hub's policy has decided. Times are Unix seconds."""

from typing import Any, NamedTuple

KEEP, PAUSE, RESUME, BREAKER, FAULT, FAULTY_CARD = "keep", "pause", "resume", "breaker", "fault", "faulty_card"
"""Actions, beside a decision's steps and what is done to a job."""
OBSERVED, INTENDED, SUCCEEDED, FAILED, UNCERTAIN = "observed", "intended", "done", "failed", "unknown"
"""Results."""


class Entry(NamedTuple):
    at: float
    action: str
    reason: str = ""
    result: str = ""
    cluster: str = ""
    jobid: str = ""
    """Empty, as are the next four, where it is about the whole policy."""
    job: str = ""
    user: str = ""
    account: str = ""
    partition: str = ""
    rule: str = ""
    by: str = ""
    """Who kept the job, or paused the policy."""
    deadline: float | None = None
    """What a warning promised, or the end of a keep."""
    won: float | None = None
    """The GPU-seconds from an action to the job's time limit."""
    evidence: dict[str, Any] | None = None


class Pending(NamedTuple):
    """A running job that has been warned or kept."""

    cluster: str
    jobid: str
    job: str
    user: str
    reason: str
    action: str
    deadline: float | None
    kept_until: float | None
    held: str


class PolicyRecord(NamedTuple):
    mode: str
    paused: str
    """Why, or nothing."""
    entries: list[Entry]
    """The oldest first."""
    pending: list[Pending]
    trouble: str = ""
    """For admins: why nothing is carried out."""

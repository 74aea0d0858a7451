"""Waste is dormant time and stuck time. A job at 85% is idle between its kernels, and wastes nothing."""

from typing import Protocol

COUNTER, STUCK_COUNTER = "dormant_seconds", "stuck_seconds"
"""Their names in the jobs' and users' metrics, and in the recording rules. Where the second is absent, it is 0."""
UNPROVEN_SOURCE = "environment"
"""A user can forge it, so waste on a grant known only from there is for the admins to judge."""


class IdleTime(Protocol):
    @property
    def idle(self) -> float: ...
    @property
    def dormant(self) -> float: ...
    @property
    def stuck(self) -> float: ...


def wasted_seconds(time: IdleTime) -> float:
    return time.dormant + time.stuck


def rank(time: IdleTime) -> tuple[float, float]:
    """The greater is the worse."""
    return wasted_seconds(time), time.idle


def is_for_its_owner(source: str) -> bool:
    return source != UNPROVEN_SOURCE


def for_its_owner_matcher() -> str:
    return f'source!="{UNPROVEN_SOURCE}"'

"""Waste is dormant time. A job at 85% is idle between its kernels, and wastes nothing."""

from typing import Protocol

COUNTER = "dormant_seconds"
"""Its name in the jobs' and users' metrics, and in the recording rules."""
UNPROVEN_SOURCE = "environment"
"""A user can forge it, so waste on a grant known only from there is for the admins to judge."""


class IdleTime(Protocol):
    @property
    def idle(self) -> float: ...
    @property
    def dormant(self) -> float: ...


def wasted_seconds(time: IdleTime) -> float:
    return time.dormant


def rank(time: IdleTime) -> tuple[float, float]:
    """The greater is the worse."""
    return wasted_seconds(time), time.idle


def is_for_its_owner(source: str) -> bool:
    return source != UNPROVEN_SOURCE


def for_its_owner_matcher() -> str:
    return f'source!="{UNPROVEN_SOURCE}"'

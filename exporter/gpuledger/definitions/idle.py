"""A job's GPU is idle while it is measured and does no work. Its quiet time is how long that has lasted."""

from typing import Protocol

SHOWN_AFTER_SECONDS = 60
"""`top` and the status page pass over a shorter pause."""
FINDING_AFTER_SECONDS = 600
"""`job` passes over a shorter one."""
MEASURED_STATES = "busy|idle"
"""Efficiency is the first, less its stuck part, as a share of both. Time that was not measured counts for neither."""


class HeldTime(Protocol):
    @property
    def busy(self) -> float: ...
    @property
    def idle(self) -> float: ...
    @property
    def unmeasured(self) -> float: ...
    @property
    def other_work_at(self) -> float | None: ...


def efficiency(busy: float, idle: float, stuck: float = 0.0) -> float | None:
    """`stuck` is a part of `busy`, and no work."""
    return max(0.0, busy - stuck) / (busy + idle) if busy + idle else None


def efficiency_promql(busy: str, measured: str, stuck: str) -> str:
    """Of three sums that have the same labels. `measured` must have no zero, and `stuck` may be absent."""
    return f"(clamp_min({busy} - {stuck}, 0) or {busy}) / {measured}"


def was_used(time: HeldTime) -> bool:
    """Work that may be the job's counts, though it is not booked as its busy time."""
    return bool(time.busy) or time.other_work_at is not None


def was_never_used(time: HeldTime) -> bool:
    """It takes a measurement: a GPU that mostly could not be read may have worked."""
    return not was_used(time) and time.idle > time.unmeasured


def dormant_part(quiet: int, elapsed: int, dormant_after: int) -> int:
    """How much of an idle interval is dormant, if the quiet time is `quiet` at its end."""
    return min(elapsed, max(0, quiet - dormant_after))


def is_idle(quiet_seconds: float | None, after: float) -> bool:
    return quiet_seconds is not None and quiet_seconds >= after


def idle_promql(after: float) -> str:
    """Quiet time stands still while the GPU is unmeasured or faulty, or the job is suspended."""
    return f"(gpuledger_job_quiet_seconds >= {after:.0f} and delta(gpuledger_job_quiet_seconds[5m]) > 0)"

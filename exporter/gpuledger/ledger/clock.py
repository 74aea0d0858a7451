"""What a step of the wall clock does to the recorded times. Durations are on the monotonic clock, and stay."""

from typing import NamedTuple, TypeVar

from gpuledger.ledger.accounts import SECOND, Account, GpuAccount, Holding, JobAccount, Moment, UserAccount

_LEAST_STEP_SECONDS = 2
MOST_MOVED_SECONDS = 2 * 86400
"""Of history. A clock that contradicts more than this is likelier to be wrong itself."""

A = TypeVar("A", bound=Account)


def step_between(earlier: Moment, now: Moment) -> float:
    """The seconds by which the clock was set forward, or back if negative. Over a reboot only the latter shows."""
    step = now.wall - earlier.wall - now.since(earlier)[0] / SECOND
    return step if abs(step) >= _LEAST_STEP_SECONDS else 0.0


class TimeShift(NamedTuple):
    """Moves the times from `start` on by `step`, and squeezes those between `fixed` and `start` to make room."""

    fixed: float
    start: float
    step: float

    def __call__(self, at: float) -> float:
        if at >= self.start:
            return at + self.step
        if at <= self.fixed:
            return at
        return at + self.step * (at - self.fixed) / (self.start - self.fixed)

    @classmethod
    def out_of_the_future(cls, last: float, step: float, before: float | None, after: float) -> "TimeShift | None":
        """After a step back from `last`. `before` and `after` are the recorded times around the clock's new one.

        None if the clock contradicts too much.
        """
        lands_at = after + step
        if before is not None and before <= lands_at + _LEAST_STEP_SECONDS:
            return cls(min(before, lands_at), after, step)  # into the hole that a jump ahead had left
        moved_seconds = last - after if before is None else -step
        return None if moved_seconds > MOST_MOVED_SECONDS else cls(lands_at + step, after, step)


def shifted(account: A, shift: TimeShift) -> A:
    """A `first_seen` stays, since a new one tells Prometheus that the counters began again."""
    changes: dict[str, object] = {
        name: shift(at) for name in _TIMES.get(type(account), ()) if (at := getattr(account, name)) is not None
    }
    if isinstance(account, JobAccount) and (run := account.previous):
        changes["previous"] = run._replace(started=shift(run.started), ended=shift(run.ended))
    return account._replace(**changes)  # type: ignore[arg-type, return-value]


_TIMES = {
    GpuAccount: ("until",),
    UserAccount: ("until",),
    JobAccount: ("started", "ended", "restarted", "host_until"),
    Holding: ("since", "until", "other_work_at"),
}

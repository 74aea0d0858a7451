"""What a step of the wall clock does to the recorded times. Durations are on the monotonic clock, and stay."""

from typing import NamedTuple, TypeVar

from gpuledger.ledger.accounts import SECOND, Account, GpuAccount, Holding, JobAccount, Moment, UserAccount

_LEAST_STEP_SECONDS = 2
_MOST_MOVED_SECONDS = 2 * 86400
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
        """After a step back from `last`. `before` and `after` are the recorded times around the clock's new one."""
        if before is not None and before <= after + step + _LEAST_STEP_SECONDS:
            return cls(min(before, after + step), after, step)  # there is room, as when it had jumped ahead
        if last - after > _MOST_MOVED_SECONDS or (before is not None and -step > _MOST_MOVED_SECONDS):
            return None
        return cls(after + 2 * step, after, step)


def shifted(account: A, shift: TimeShift) -> A:
    """A `first_seen` stays, since a new one tells Prometheus that the counters began again."""
    changes: dict[str, object] = {
        name: shift(at) for name in _TIMES.get(type(account), ()) if (at := getattr(account, name)) is not None
    }
    if isinstance(account, JobAccount) and (run := account.previous):
        changes["previous"] = run._replace(started=shift(run.started), ended=shift(run.ended))
    return account._replace(**changes)  # type: ignore[arg-type, return-value]


def resumed_at(account: A, at: float) -> A:
    """An open account whose next span begins at that time, wherever its last one ended."""
    if isinstance(account, JobAccount):
        restarted = None if account.restarted is None else min(at, account.restarted)
        return account._replace(started=min(at, account.started), restarted=restarted)
    if isinstance(account, Holding):
        return account._replace(since=min(at, account.since), until=at)
    return account._replace(until=at) if isinstance(account, GpuAccount) else account


_TIMES = {
    GpuAccount: ("until",),
    UserAccount: ("until",),
    JobAccount: ("started", "ended", "restarted"),
    Holding: ("since", "until", "other_work_at"),
}

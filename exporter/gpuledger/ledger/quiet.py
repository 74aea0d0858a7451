"""How long a job has done nothing on a device. Any work there that may be its own speaks for it."""

from collections.abc import Mapping

from gpuledger.definitions.idle import dormant_part
from gpuledger.devices.records import Activity
from gpuledger.jobs.records import JobKey
from gpuledger.ledger.accounts import Holding, States
from gpuledger.ledger.holders import Claim
from gpuledger.ledger.shares import Share


def has_other_work(
    activity: Activity, claim: Claim, holding: Holding, part: Share, charged: Mapping[JobKey, Share]
) -> bool:
    """Whether work that may be the job's was done unmeasured, on another engine, or in somebody else's name."""
    if activity.busy is None:
        # A process that was measured to be quiet is on a device that has figures, and one of them is merely missing.
        lacks_one_figure = holding.pid is not None and holding.quiet > 0
        return activity.processes is not None and not lacks_one_figure and (claim.may_work or holding.pid is not None)
    if part.busy:
        return bool(activity.engine_busy)
    others = charged if claim.has_unknown_neighbour else claim.unattributed
    return any(other in charged and charged[other].busy for other in others)


class QuietTimes:
    def __init__(self, dormant_after: int) -> None:
        self._dormant_after = dormant_after
        self._blind: dict[int, int] = {}
        """By a quiet holding's serial: the time in which it could not be measured, since its quiet time began."""

    def advance(
        self, holding: Holding, part: Share, entry: States, elapsed: int, other_work: bool, excused: bool
    ) -> tuple[int, int]:
        """The job's new quiet time on the device, and how much of its idle share is dormant."""
        if part.busy or other_work:
            self.forget(holding)
            return 0, 0
        if entry.unmeasured or entry.unknown:
            # A restart of the daemon does not excuse a hoarder, but long or many blind spells prove nothing.
            self._blind[holding.serial] = blind = self._blind.get(holding.serial, 0) + elapsed
            if holding.quiet and blind < self._dormant_after:
                return holding.quiet, 0
            self.forget(holding)
            return 0, 0
        if excused or not elapsed:
            return holding.quiet, 0
        quiet = holding.quiet + elapsed
        return quiet, part.idle * dormant_part(quiet, elapsed, self._dormant_after) // elapsed

    def forget(self, holding: Holding) -> None:
        self._blind.pop(holding.serial, None)

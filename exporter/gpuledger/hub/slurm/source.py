"""What the hub asks a scheduler. Slurm's commands answer it, and so does the demo."""

from collections.abc import Collection, Iterable
from typing import Protocol

from gpuledger.history.scheduler_records import Downtime, ScheduledRun, SchedulerNode
from gpuledger.hub.stretches import Window


class Source(Protocol):
    """Times are seconds. A call that fails raises Problem."""

    def name(self) -> str: ...

    def hidden(self) -> dict[str, str]:
        """By subject, why the hub cannot know it."""

    def nodes(self) -> dict[str, SchedulerNode]: ...

    def coordinators(self) -> dict[str, list[str]]:
        """By user, the accounts that they coordinate, with those below them. What is hidden is left out."""

    def runs(self, window: Window) -> Iterable[ScheduledRun]:
        """Those that ran in it, or were eligible to."""

    def runs_of(self, jobids: Collection[str]) -> Iterable[ScheduledRun]: ...

    def events(self, window: Window) -> Iterable[Downtime]: ...

    def reservations(self, window: Window, nodes: dict[str, SchedulerNode]) -> Iterable[Downtime]:
        """Those of whole nodes."""

"""What a card without MIG did in an interval. Engines and processes' use are costly, and read where they matter."""

import time
from typing import Any

from gpuledger.devices.nvidia.engines import Engines
from gpuledger.devices.nvidia.gpm import Monitor
from gpuledger.devices.nvidia.processes import Processes
from gpuledger.devices.nvidia.utilization import Utilization
from gpuledger.devices.range_check import RangeCheck
from gpuledger.devices.records import Activity, Process, busiest

_PLAINLY_BUSY = 0.1
"""Kernels that run this much show their one job to be at work, whatever the other engines do."""
_SHORT_PAUSE = 2
"""Intervals between such kernels in which that still holds."""
_WATCH_NEW_PROCESS, _WATCH_USED_ENGINE = 10, 60
"""Intervals for which the engines are read all the same, since those are the times at which they begin to work."""


class WholeCard:
    def __init__(self, handle: Any, check: RangeCheck, monitor: Monitor | None) -> None:
        self._handle, self._monitor = handle, monitor
        self._utilization, self._engines = Utilization(check), Engines(handle, check)
        self._processes = Processes(check)
        self._listed: tuple[Process, ...] | None = ()
        self._engine_busy: float | None = None
        self._read_at = self._engines_read_at = 0.0
        self._watch = 0
        self._pause = _SHORT_PAUSE
        self.deferred: list[float] = []
        """The ends of the intervals whose samples `settle` is still to fetch."""
        self._owes_engines = self._has_used_engine = self._has_lost_process = False

    @property
    def is_idle(self) -> bool:
        """It has run few kernels or none, for more than a short pause."""
        return self._pause > _SHORT_PAUSE

    def read(self, is_shared: bool, is_held: bool, in_full: bool, may_defer: bool = False) -> Activity:
        """`in_full` reads the engines even where nothing suggests that they work."""
        now, before = time.monotonic(), self._listed
        seconds, self._read_at = now - self._read_at, now
        # Each process's use has to be read together with the card's.
        can_wait = self._utilization.has_samples and not (is_shared or self._processes.has_graphics)
        self.deferred = [*self.deferred, now] if may_defer and (self.deferred or can_wait) else []
        busy = None if self.deferred else self._note_pause(self._utilization.of_card(self._handle))
        listed = self._listed = self._processes.read(self._handle)
        needs_owner = is_shared or self._processes.has_graphics
        in_use = is_held or listed != () or before != ()
        is_plainly_busy = not (needs_owner or self.is_idle)
        self._watch = max(self._watch - 1, _WATCH_NEW_PROCESS if len(listed or ()) > len(before or ()) else 0)
        self._has_used_engine &= listed != ()
        self._has_lost_process = len(listed or ()) < len(before or ())
        self._engine_busy = None
        if in_full or self._watch or self._engines.postponed or (in_use and not is_plainly_busy):
            monitored = self._monitor.engines() if self._monitor else {}
            if is_plainly_busy:  # or bursts could hide in the intervals that were left out
                seconds = now - self._engines_read_at
            self._engine_busy = self._engines.busiest(seconds, monitored, with_samples=not self.deferred)
            self._engines_read_at, self._owes_engines = now, bool(self.deferred)
            self._note_engine(self._engine_busy)
        if listed and needs_owner and not self.deferred:
            listed = self._with_use(listed, before or (), busy)
        return Activity(busy, listed, engine_busy=self._engine_busy)

    def settle(self) -> list[Activity]:
        """The kernels' and the engines' shares of each deferred interval."""
        ends, self.deferred = self.deferred, []
        if not ends:
            return []
        shares = list(map(self._note_pause, self._utilization.of_intervals(self._handle, ends)))
        has_paused = self._listed != () and self.is_idle
        engines: list[float | None] = [None] * len(ends)
        if (self._owes_engines or has_paused) and not (self._engines_can_wait and self._engines.postpone(ends)):
            engines = self._engines.of_intervals(ends)
        self._owes_engines = False
        self._note_engine(busiest(*engines))
        return [Activity(busy, engine_busy=engine) for busy, engine in zip(shares, engines, strict=True)]

    @property
    def _engines_can_wait(self) -> bool:
        """Its processes have never used them. One that has left must get its last work now."""
        return self.is_idle and not (self._watch or self._has_used_engine or self._has_lost_process)

    def _note_engine(self, busy: float | None) -> None:
        if busy:
            self._watch, self._has_used_engine = _WATCH_USED_ENGINE, True

    def _note_pause(self, busy: float | None) -> float | None:
        self._pause = 0 if (busy or 0) >= _PLAINLY_BUSY else self._pause + 1
        return busy

    def _with_use(
        self, listed: tuple[Process, ...], before: tuple[Process, ...], busy: float | None
    ) -> tuple[Process, ...]:
        """The driver has rows only for processes that worked. A missing row means 0 if the others explain the work."""
        if busy == 0 and not self._engine_busy:
            return tuple(process._replace(use=0.0) for process in listed)
        rows = self._utilization.by_process_and_engine(self._handle, all_engines=bool(self._engine_busy))
        clients = self._processes.mps_clients
        if clients and clients.isdisjoint(rows):  # the MPS server has been given its clients' work
            return listed
        active = {pid: uses for pid, uses in rows.items() if any(uses)}
        is_explained = (
            rows
            and (not busy or not active or any(uses[0] for uses in active.values()))
            and (not self._engine_busy or any(any(uses[1:]) for uses in active.values()))
            # Some drivers list a thread's id, so an unlisted pid's work may be a listed process's.
            and active.keys() <= {process.pid for process in (*listed, *before)}
        )
        no_row = [0.0] if is_explained else []
        return tuple(process._replace(use=max(rows.get(process.pid, no_row), default=None)) for process in listed)

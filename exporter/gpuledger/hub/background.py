"""What the hub does beside polling its nodes."""

import os
import time
from collections.abc import Iterator

from gpuledger.hub import maintenance
from gpuledger.hub.billing import copies
from gpuledger.hub.database import Database
from gpuledger.hub.figures import Figures
from gpuledger.hub.periodic import Periodic
from gpuledger.hub.policy import rounds
from gpuledger.hub.slurm.reader import Reader
from gpuledger.hub.slurm.source import Source
from gpuledger.settings.site import SiteSettings

_LEAST_CATCHING_UP_SECONDS = 10


class Background:
    def __init__(
        self, database: Database, site: SiteSettings, state_dir: str, source: Source | None, poll_interval: float
    ) -> None:
        interval, name = maintenance.interval(poll_interval), f"{os.uname().nodename}:{os.path.abspath(state_dir)}"
        self._database, self._state_dir, self._interval = database, state_dir, interval
        self.figures = Figures(database, site.retired_nodes)
        self.parts = [Periodic("figures", self.figures.refresh, interval), Periodic("bills", self._copy, interval)]
        policy = rounds.Rounds(database, site, state_dir, name, rounds.interval(poll_interval))
        self.parts.append(Periodic("policy", policy.steps, rounds.interval(poll_interval)))
        if source:
            self._reader = Reader(database, source, name, interval, site.personal_data_retention)
            self.parts.append(Periodic("slurm", self._read, interval))

    def copy_closed_months(self) -> None:
        copies.synchronize(self._database, self._state_dir)

    def _copy(self) -> Iterator[None]:
        self.copy_closed_months()
        yield

    def _read(self) -> Iterator[float]:
        """While it catches up, it leaves Slurm alone for as long as each day's reading took."""
        began = last = time.monotonic()
        for _ in self._reader.steps():
            if (now := time.monotonic()) - began > max(_LEAST_CATCHING_UP_SECONDS, self._interval / 2):
                return
            yield now - last
            last = time.monotonic()

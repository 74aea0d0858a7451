"""One interval's way through the ledger: book it, commit it, and only then publish it."""

import time
from collections.abc import Mapping

from gpuledger.config import Config
from gpuledger.devices.readings import Survey
from gpuledger.jobs.census import Census
from gpuledger.ledger.accounts import SECOND, Accounts, Moment, Opening, States
from gpuledger.ledger.books import Books
from gpuledger.ledger.store import Store
from gpuledger.outputs.snapshot import Collector, Snapshot

_RECENT_STEP, _RECENT_STEPS = 5 * SECOND, 180
_SLACK_SECONDS = 11
"""Beyond its interval, a cycle may wait this long for its two workers."""


class Bookkeeper:
    def __init__(
        self, node: str, config: Config, interval: float, store: Store | None, simulated: bool = False
    ) -> None:
        self._node = node
        self._store = store
        self._simulated = simulated
        self._lifetime = interval + _SLACK_SECONDS
        if store:
            self.books = Books(store.load(), config, self._lifetime, store.recall)
        else:
            self.books = Books(Opening(Accounts.empty()), config, self._lifetime)
        self._recent: dict[str, tuple[States, ...]] = {}
        self._recent_step = -1

    def book(self, now: Moment, survey: Survey, census: Census | None) -> None:
        """An interval that is committed and published with the next one entered."""
        changes = self.books.book(now, survey, census)
        if self._store:
            self._store.add(changes)

    def enter(
        self, now: Moment, survey: Survey, census: Census | None, collectors: Mapping[str, Collector]
    ) -> Snapshot:
        self.book(now, survey, census)
        if self._store:
            started = time.monotonic()
            error = self._store.commit(self.books.accounts)
            collectors = {**collectors, "store": Collector(error, time.monotonic() - started)}
        if now.monotonic // _RECENT_STEP != self._recent_step:
            self._recent_step = now.monotonic // _RECENT_STEP
            self._recent = {
                uuid: (*self._recent.get(uuid, ())[-_RECENT_STEPS:], gpu.states)
                for uuid, gpu in self.books.accounts.gpus.items()
            }
        return self.snapshot(now.wall, survey, census, collectors)

    def snapshot(
        self, wall: float, survey: Survey, census: Census | None, collectors: Mapping[str, Collector]
    ) -> Snapshot:
        return Snapshot(
            node=self._node,
            wall=wall,
            accounts=self.books.accounts.copy(),
            readings={reading.card.uuid: reading for reading in survey.readings},
            unreadable=survey.unreadable,
            collectors=collectors,
            owners=census.owners if census else None,
            suspended=frozenset(key for key, job in census.jobs.items() if job.suspended) if census else frozenset(),
            blind_spots=census.blind_spots if census else (),
            dropped=dict(self.books.dropped),
            recent=self._recent,
            expires=time.monotonic() + self._lifetime,
            simulated=self._simulated,
        )

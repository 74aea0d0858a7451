"""One interval's way through the ledger: it is booked, then committed, and only then published."""

import logging
import time
from collections.abc import Mapping, Set

from gpuledger.devices.records import DeviceSample
from gpuledger.jobs.records import Hosts, JobKey, JobSample
from gpuledger.ledger import clock
from gpuledger.ledger.account_table import SavedJob
from gpuledger.ledger.accounts import SECOND, Accounts, Changes, Moment, SavedState, States
from gpuledger.ledger.booking import Ledger
from gpuledger.ledger.store import Store
from gpuledger.outputs.snapshot import CollectorStatus, Counters, Snapshot
from gpuledger.settings.config import Config

_RECENT_STEP, _RECENT_STEPS = 5 * SECOND, 180
_SLACK_SECONDS = 11
"""Beyond its interval, a cycle may wait this long for its two workers."""

log = logging.getLogger(__name__)


class Pipeline:
    def __init__(
        self, node: str, config: Config, interval: float, store: Store | None, simulated: bool = False
    ) -> None:
        self._node = node
        self._store = store
        self._simulated = simulated
        self._lifetime = interval + _SLACK_SECONDS
        self.books = Ledger(store.load() if store else SavedState(Accounts.empty()), config, self._lifetime)
        self._recent: dict[str, tuple[States, ...]] = {}
        self._recent_step = -1
        self._suspended_at: dict[JobKey, float] = {}
        self._clock_is_wrong = False
        self._publishable = Accounts.empty() if self.books.is_behind else self.books.accounts.copy()

    def book(self, now: Moment, survey: DeviceSample, census: JobSample | None, hosts: Hosts | None = None) -> None:
        """An interval that is committed and published with the next one entered."""
        now = self._follow_clock(now)
        changes = self.books.book(now, survey, census, self._saved_jobs(census, now), hosts)
        if census and (self._suspended_at or any(job.suspended for job in census.jobs.values())):
            earlier = {key: at for key, at in self._suspended_at.items() if key in self.books.accounts.jobs}
            self._suspended_at = earlier | {key: now.wall for key, job in census.jobs.items() if job.suspended}
        if self._store:
            self._store.add(changes)
        if self.books.is_behind:
            self._add_adjustment(self.books.start_from_zero())

    def retire(self, uuids: Set[str], devices: DeviceSample) -> None:
        """Only cards that are missing, and none because the whole driver is. It takes effect with the next `enter`."""
        if last := self.books.moment:
            gpus, read = self.books.accounts.gpus, {reading.card.uuid for reading in devices.readings}
            missing = (uuid for uuid in (gpus.keys() & uuids) - read if read or gpus[uuid].boot != last.boot)
            self._add_adjustment(self.books.retire(set(missing)))

    def _follow_clock(self, now: Moment) -> Moment:
        """Before an interval is booked, the books are brought into line with a clock that has stepped."""
        last = self.books.moment
        step = clock.step_between(last, now) if last else 0
        if last and step and not (self._clock_is_wrong and -step > clock.MOST_MOVED_SECONDS):
            log.warning("the clock was set %s by %.0f s", "back" if step < 0 else "forward", abs(step))
            shift = self._store.step_back(last.wall, step) if self._store and step < 0 else None
            self._clock_is_wrong = bool(self._store) and step < 0 and shift is None
            if self._clock_is_wrong:
                log.warning("that contradicts days of history, so the books keep their own time until it is set right")
            else:
                self._add_adjustment(self.books.follow_clock(step, shift))
        elif not step:
            self._clock_is_wrong = False
        return now._replace(wall=now.wall - step) if self._clock_is_wrong else now

    def _add_adjustment(self, changes: Changes) -> None:
        if self._store:
            self._store.add(changes)
            self._store.end_span()

    def _saved_jobs(self, jobs: JobSample | None, now: Moment) -> dict[JobKey, SavedJob]:
        """A job that is new to the ledger may be an old one that was requeued."""
        if not (self._store and jobs):
            return {}
        new = jobs.jobs.keys() - self.books.accounts.jobs.keys()
        return {key: saved for key in new if (saved := self._store.recall(key, now.wall))}

    def enter(
        self,
        now: Moment,
        survey: DeviceSample,
        census: JobSample | None,
        collectors: Mapping[str, CollectorStatus],
        hosts: Hosts | None = None,
    ) -> Snapshot:
        """Books an interval, commits all that is booked, and returns what may now be published."""
        before = Counters.of(self._publishable if self.books.is_behind else self.books.accounts)
        self.book(now, survey, census, hosts)
        if self._store:
            started = time.monotonic()
            error = self._store.commit(self.books.accounts)
            collectors = {**collectors, "store": CollectorStatus(error, time.monotonic() - started)}
        if not self._store or self._store.may_publish:
            self._publishable = self.books.accounts.copy()
        if now.monotonic // _RECENT_STEP != self._recent_step:
            self._recent_step = now.monotonic // _RECENT_STEP
            self._recent = {
                uuid: (*self._recent.get(uuid, ())[-_RECENT_STEPS:], gpu.states)
                for uuid, gpu in self.books.accounts.gpus.items()
            }
        return self.snapshot(now.wall, survey, census, collectors)._replace(before=before, boot=now.boot)

    def snapshot(
        self, wall: float, survey: DeviceSample, census: JobSample | None, collectors: Mapping[str, CollectorStatus]
    ) -> Snapshot:
        return Snapshot(
            node=self._node,
            wall=wall,
            accounts=self._publishable,
            readings={reading.card.uuid: reading for reading in survey.readings},
            unreadable=survey.unreadable,
            collectors=collectors,
            owners=census.owners if census else None,
            suspended=frozenset(key for key, job in census.jobs.items() if job.suspended) if census else frozenset(),
            suspended_at=self._suspended_at,
            blind_spots=tuple(sorted({*survey.blind_spots, *(census.blind_spots if census else ())})),
            dropped=dict(self.books.dropped),
            recent=self._recent,
            expires=time.monotonic() + self._lifetime,
            simulated=self._simulated,
            unnamed=census.unnamed if census else frozenset(),
        )

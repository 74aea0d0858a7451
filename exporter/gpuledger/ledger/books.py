"""The books: surveys and censuses in, grown accounts out. No clock, file or driver is touched here."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from gpuledger.config import Config
from gpuledger.devices.readings import Activity, Device, Gauges, Reading, Survey
from gpuledger.devices.xid_catalogue import HARDWARE_XIDS
from gpuledger.jobs.census import Census, JobKey
from gpuledger.ledger import energy
from gpuledger.ledger.accounts import SECOND, Changes, GpuAccount, Holding, Moment, Opening, States, Usage
from gpuledger.ledger.entries import Holder, Share, apportion, split
from gpuledger.ledger.holders import Claim, claims_on
from gpuledger.ledger.register import Recalled, Register

PATIENCE_FOR_CENSUS = 60 * SECOND
"""How long the last known holders stand while the jobs cannot be read."""

_DEPARTED = Holder(granted=False, working=True, present=False)


class _Interval(NamedTuple):
    now: Moment
    elapsed: int
    observed: bool
    began: float
    """When whatever is first seen now is booked from."""
    rebooted: bool
    census: Census | None
    grantees: dict[Device, list[JobKey]]


class Books:
    def __init__(
        self,
        opening: Opening,
        config: Config,
        longest_interval: float,
        recall: Callable[[JobKey, float], Recalled | None] = lambda key, now: None,
    ) -> None:
        """A pause above `longest_interval` seconds counts as downtime.

        `recall` finds a job that is no longer published, in case it was requeued.
        """
        self._register = Register(opening, config.keep_finished_jobs, recall)
        self.accounts = self._register.accounts
        self.dropped: Counter[str] = Counter()
        self._dormant_after = round(config.dormant_after * SECOND)
        self._longest_interval = longest_interval * SECOND
        self._last = opening.moment
        self._watching = False
        self._without_census = 0
        self._counters: dict[str, Gauges] = {}
        self._last_claims: dict[Device, tuple[object, dict[JobKey, Claim]]] = {}
        """With the evidence that they were drawn from, which seldom changes."""
        self._held: dict[Device, dict[JobKey, Holding]] = {}
        for (key, device), holding in self.accounts.holdings.items():
            if holding.held:
                self._held.setdefault(device, {})[key] = holding

    def held(self, device: Device) -> dict[JobKey, Holding]:
        return self._held.get(device, {})

    def book(self, now: Moment, survey: Survey, census: Census | None) -> Changes:
        """Book the time since the last call. `census` is None where the jobs could not be read."""
        last = self._last or now
        elapsed, rebooted = now.since(last)
        observed = self._watching and not rebooted and elapsed <= self._longest_interval
        self._last, self._watching = now, True
        self._without_census = 0 if census else self._without_census + elapsed
        self.dropped.update(survey.dropped)
        grantees: dict[Device, list[JobKey]] = {}
        for key, presence in census.jobs.items() if census else ():
            for device in presence.granted:
                grantees.setdefault(device, []).append(key)
        began = now.wall - elapsed / SECOND if observed else now.wall
        interval = _Interval(now, elapsed, observed, began, rebooted, census, grantees)

        register = self._register
        register.begin(elapsed)
        new_cards = register.admit_cards([reading.card for reading in survey.readings], now)
        readings = {reading.card.uuid: reading for reading in survey.readings}
        before, self._held = self._held, {}
        for uuid, gpu in list(self.accounts.gpus.items()):
            span = interval._replace(elapsed=0, observed=False, began=now.wall) if uuid in new_cards else interval
            self._book_card(gpu, readings.get(uuid), span, before)
        self._book_health(survey, before, now.wall)
        for device, holdings in before.items():
            for key in holdings.keys() - self.held(device).keys():
                register.release(key, device)
        holding_jobs = {key for holdings in self._held.values() for key in holdings}
        present = holding_jobs | census.jobs.keys() if census else holding_jobs
        register.end_jobs_except(present, now.wall if observed else last.wall)
        return Changes(now, register.finish(), observed)

    def _book_health(self, survey: Survey, before: dict[Device, dict[JobKey, Holding]], at: float) -> None:
        codes: dict[str, list[int]] = {}
        for xid in survey.xids:
            if gpu := self.accounts.gpus.get(xid.uuid):
                codes.setdefault(xid.uuid, []).append(xid.code)
                devices = [device for device in gpu.card.devices() if not xid.mig or device[1] in ("", xid.mig)]
                # An Xid often ends the process that it is about.
                for key in {key for device in devices for key in (*self.held(device), *before.get(device, ()))}:
                    self._register.note_xid(key, xid, at)
        counters = {r.card.uuid: r.counters for r in survey.readings if r.counters != self._counters.get(r.card.uuid)}
        self._counters |= counters
        for uuid in sorted(counters.keys() | codes.keys()):
            self._register.note_health(uuid, counters.get(uuid, {}), codes.get(uuid, []), at)

    def _book_card(
        self, gpu: GpuAccount, reading: Reading | None, interval: _Interval, before: dict[Device, dict[JobKey, Holding]]
    ) -> None:
        card, elapsed = gpu.card, interval.elapsed
        meter = gpu.meter._replace(counter=None) if interval.rebooted else gpu.meter
        meter, millijoules, credible = energy.advance(meter, reading, elapsed, interval.observed)
        if not credible:
            self.dropped["energy"] += 1
        states = gpu.states
        spans, shares = [elapsed], [1.0]
        if card.slices:
            slices = [instance.slices for instance in card.instances]
            *spans, spare = apportion(elapsed, [*slices, card.slices - sum(slices)])
            shares = [count / card.slices for count in slices]
            states = states.plus(States(free=spare) if reading and interval.observed else States(unknown=spare))

        for device, span, share in zip(card.devices(), spans, shares, strict=True):
            activity = reading.activity.get(device[1]) if reading else None
            previous = {} if interval.rebooted else before.get(device, {})
            claims = self._claims(device, activity, previous, interval)
            entry, parts = self._split(device, span, activity, claims, previous, interval)
            states = states.plus(entry)
            for (key, claim), part in zip(claims.items(), parts, strict=True):
                presence = interval.census.jobs.get(key) if interval.census else None
                holding = self._register.take(key, presence, gpu, device, share, interval.began)
                excused = bool(presence and presence.suspended) or self._met_a_fault(key, reading)
                quiet, dormant = self._dormancy(holding.quiet, part, entry, interval, excused)
                usage = Usage(
                    *part,
                    dormant,
                    millijoules * sum(part) // elapsed if elapsed else 0,
                    *_efficiency(activity, span, part, entry),
                )
                holding = self._register.charge(key, device, holding, claim, usage, quiet, interval.now.wall)
                if claim.holder.present:
                    self._held.setdefault(device, {})[key] = holding
        self._register.put_gpu(GpuAccount(*gpu[:4], interval.now.wall, states, meter))

    def _claims(
        self, device: Device, activity: Activity | None, previous: dict[JobKey, Holding], interval: _Interval
    ) -> dict[JobKey, Claim]:
        if interval.census is None:
            if self._without_census > PATIENCE_FOR_CENSUS:
                return {}
            return {
                key: Claim(Holder(held.source != "process", held.pid is not None), held.source, held.pid)
                for key, held in previous.items()
            }
        last_pids = {key: held.pid for key, held in previous.items() if held.pid is not None}
        evidence = interval.census, activity and activity.processes, last_pids
        if device not in self._last_claims or self._last_claims[device][0] != evidence:
            found = claims_on(activity, interval.grantees.get(device, []), interval.census, last_pids)
            self._last_claims[device] = evidence, found
        claims = self._last_claims[device][1].copy()
        if interval.observed and activity and not any(p.compute for p in activity.processes or ()):
            # The kernels of this interval belong to whoever has just left.
            for key in last_pids:
                claims.setdefault(key, Claim(_DEPARTED, previous[key].source))
        return claims

    @staticmethod
    def _split(
        device: Device,
        span: int,
        activity: Activity | None,
        claims: dict[JobKey, Claim],
        previous: dict[JobKey, Holding],
        interval: _Interval,
    ) -> tuple[States, list[Share]]:
        holders = [claim.holder for claim in claims.values()]
        if not interval.observed:
            absent = Holder(granted=False, working=False, present=False)
            return split(span, None, [c.holder if key in previous else absent for key, c in claims.items()])
        if interval.census is None or (device in interval.census.unnamed and not claims):
            return split(span, None, holders)
        return split(span, activity, holders)

    def _met_a_fault(self, key: JobKey, reading: Reading | None) -> bool:
        if reading is None:
            return False
        xids = self.accounts.jobs[key].xids
        return reading.faulty or any(xid.uuid == reading.card.uuid and xid.code in HARDWARE_XIDS for xid in xids)

    def _dormancy(self, quiet: int, part: Share, entry: States, interval: _Interval, excused: bool) -> tuple[int, int]:
        """The job's new quiet time on the device, and how much of its idle share is dormant."""
        if part.busy:
            return 0, 0
        if entry.unmeasured or entry.unknown:
            # A restart of the daemon does not excuse a hoarder, but a long blind spell proves nothing.
            return 0 if interval.elapsed >= self._dormant_after else quiet, 0
        if excused or not interval.elapsed:
            return quiet, 0
        quiet += interval.elapsed
        overdue = min(interval.elapsed, max(0, quiet - self._dormant_after))
        return quiet, part.idle * overdue // interval.elapsed


def _efficiency(activity: Activity | None, span: int, part: Share, entry: States) -> tuple[int, int]:
    """A job's microseconds of SM and of memory activity, which follow its busy time."""
    if activity is None or not part.busy:
        return 0, 0
    own = span * part.busy / entry.busy
    return round(own * (activity.sm_active or 0)), round(own * (activity.memory_active or 0))

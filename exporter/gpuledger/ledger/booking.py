"""Books each interval: device and job samples in, grown accounts out. No clock, file or driver is touched here."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gpuledger.devices.records import Activity, DeviceKey, DeviceSample, Reading
from gpuledger.devices.sensors import SensorValues
from gpuledger.devices.xid_catalogue import HARDWARE_XIDS
from gpuledger.jobs.records import Hosts, JobKey, JobSample
from gpuledger.ledger import energy, graphics, work
from gpuledger.ledger.account_table import AccountTable, SavedJob
from gpuledger.ledger.accounts import SECOND, Changes, GpuAccount, Holders, Holding, Moment, SavedState, States, Usage
from gpuledger.ledger.clock import TimeShift
from gpuledger.ledger.health import named
from gpuledger.ledger.holders import Claim, claims_on, without_ended
from gpuledger.ledger.quiet import QuietTimes, has_other_work
from gpuledger.ledger.shares import Holder, Share, apportion, split
from gpuledger.ledger.stuck import StuckTimes
from gpuledger.settings.config import Config

KEEP_HOLDERS_FOR = 60 * SECOND
"""How long the last known holders stand while the jobs cannot be read."""

_DEPARTED = Holder(granted=False, working=True, present=False)


class _Interval(NamedTuple):
    now: Moment
    elapsed: int
    observed: bool
    began: float
    """When whatever is first seen now is booked from."""
    rebooted: bool
    jobs: JobSample | None
    grantees: dict[DeviceKey, list[JobKey]]


class Ledger:
    def __init__(self, opening: SavedState, config: Config, longest_interval: float) -> None:
        """A pause above `longest_interval` seconds counts as downtime."""
        self._table = AccountTable(opening, config.keep_finished_jobs, config.keep_past_users)
        self.accounts = self._table.accounts
        self.dropped: Counter[str] = Counter()
        self._quiet = QuietTimes(round(config.dormant_after * SECOND))
        self._stuck = StuckTimes(config)
        self._longest_interval = longest_interval * SECOND
        self.moment = opening.moment
        """The end of the last interval."""
        self.is_behind = opening.is_behind
        """While true, the accounts are lower than what was once published under the same `first_seen`."""
        self._watching = False
        self._without_jobs = 0
        self._last_jobs: JobSample | None = None
        self._totals: dict[str, SensorValues] = {}
        self._last_claims: dict[DeviceKey, tuple[object, dict[JobKey, Claim]]] = {}
        """With the evidence that they were drawn from, which seldom changes."""
        self._held = self.accounts.holders()

    def held(self, device: DeviceKey) -> dict[JobKey, Holding]:
        return self._held.get(device, {})

    def book(
        self,
        now: Moment,
        survey: DeviceSample,
        census: JobSample | None,
        saved: Mapping[JobKey, SavedJob] | None = None,
        hosts: Hosts | None = None,
    ) -> Changes:
        """Book the time since the last call. `census` is None where the jobs could not be read.

        `saved` has what the store knows of those of its jobs that are not in `accounts`. `hosts` has the new
        readings of the jobs' use of the host.
        """
        if census == self._last_jobs:  # the same object, so that each device's comparison with it is quick
            census = self._last_jobs
        last = self.moment or now
        elapsed, rebooted = now.since(last)
        observed = self._watching and not rebooted and elapsed <= self._longest_interval
        self.moment, self._watching = now, True
        self._without_jobs = 0 if census else self._without_jobs + elapsed
        self.dropped.update(survey.dropped)
        grantees: dict[DeviceKey, list[JobKey]] = {}
        for key, running in census.jobs.items() if census else ():
            for device in running.granted:
                grantees.setdefault(device, []).append(key)
        began = now.wall - elapsed / SECOND if observed else now.wall
        interval = _Interval(now, elapsed, observed, began, rebooted, census, grantees)

        table = self._table
        table.begin(elapsed, saved)
        if rebooted:
            table.end_jobs_except(set(), last.wall)
        readings = {reading.card.uuid: reading for reading in survey.readings}
        if rebooted or (census and census is not self._last_jobs):
            if census and self._last_jobs:
                readings = without_ended(readings, self._last_jobs, census)
            for key, running in census.jobs.items() if census else ():
                table.end_run_if_over(key, running, last.wall)
            self._held, self._last_jobs = self.accounts.holders(), census
        new_cards = table.admit_cards([reading.card for reading in survey.readings], now)
        before, self._held = self._held, {}
        for uuid, gpu in list(self.accounts.gpus.items()):
            span = interval._replace(elapsed=0, observed=False, began=now.wall) if uuid in new_cards else interval
            self._book_card(gpu, readings.get(uuid), span, before)
        self._book_health(survey, before, now.wall)
        for key, reading in hosts.items() if hosts else ():
            table.note_host(key, reading, now.wall)
        for device, holdings in before.items():
            for key in holdings.keys() - self.held(device).keys():
                table.release(key, device)
                self._quiet.forget(holdings[key])
                self._stuck.forget(holdings[key])
        holding_jobs = {key for holdings in self._held.values() for key in holdings}
        present = holding_jobs | census.jobs.keys() if census else holding_jobs
        table.end_jobs_except(present, now.wall if observed else last.wall)
        if table.rename_jobs(now.wall):
            self._held = self.accounts.holders()
        return Changes(now, table.finish(), observed)

    def start_from_zero(self) -> Changes:
        """Gives every counter a new `first_seen`, at the end of the last interval."""
        assert self.moment
        self.is_behind = False
        self._table.begin(0)
        self._table.start_from_zero(self.moment.wall)
        return self._between_intervals()

    def follow_clock(self, step: float, shift: TimeShift | None) -> Changes:
        """The clock has stepped since the last interval. `shift` says what becomes of the times before that."""
        assert self.moment
        self.moment = self.moment._replace(wall=self.moment.wall + step)
        self._table.begin(0)
        if shift:
            self._table.shift_times(shift)
        self._table.resume_at(self.moment.wall)
        return self._between_intervals()

    def retire(self, uuids: Iterable[str]) -> Changes:
        self._table.begin(0)
        for uuid in self.accounts.gpus.keys() & uuids:
            for device in self.accounts.gpus[uuid].card.devices():
                for key in self.held(device):
                    self._table.release(key, device)
            self._table.retire(uuid)
            self._totals.pop(uuid, None)
        return self._between_intervals()

    def _between_intervals(self) -> Changes:
        assert self.moment
        self._held = self.accounts.holders()
        return Changes(self.moment, self._table.finish(), observed=False)

    def _book_health(self, survey: DeviceSample, before: Holders, at: float) -> None:
        codes: dict[str, list[int]] = {}
        for xid in survey.xids:
            if gpu := self.accounts.gpus.get(xid.uuid):
                codes.setdefault(xid.uuid, []).append(xid.code)
                devices = [device for device in gpu.card.devices() if not xid.mig or device[1] in ("", xid.mig)]
                # An Xid often ends the process that it is about.
                for key in {key for device in devices for key in (*self.held(device), *before.get(device, ()))}:
                    self._table.note_xid(key, xid, at)
        counters = {r.card.uuid: r.totals for r in survey.readings if r.totals != self._totals.get(r.card.uuid)}
        self._totals |= counters
        for uuid in sorted(counters.keys() | codes.keys()):
            self._table.note_health(uuid, named(counters.get(uuid, {})), codes.get(uuid, []), at)

    def _book_card(
        self,
        gpu: GpuAccount,
        reading: Reading | None,
        interval: _Interval,
        before: Holders,
    ) -> None:
        card, elapsed = gpu.card, interval.elapsed
        meter = gpu.meter._replace(counter=None) if interval.rebooted else gpu.meter
        meter, millijoules, credible = energy.advance(meter, reading, elapsed, interval.observed)
        if not credible:
            self.dropped["energy"] += 1
        power_share, (is_hot, is_braked) = work.power_share(reading, millijoules, elapsed), work.slowdowns(reading)
        states = gpu.states
        spans, shares = [elapsed], [1.0]
        if card.slices:
            slices = [instance.slices for instance in card.instances]
            *spans, spare = apportion(elapsed, [*slices, card.slices - sum(slices)])
            shares = [count / card.slices for count in slices]
            is_free = reading and interval.observed and reading.shows_all_instances
            states = states.plus(States(free=spare) if is_free else States(unknown=spare))

        for device, span, share in zip(card.devices(), spans, shares, strict=True):
            activity = reading.activity.get(device[1]) if reading else None
            previous = before.get(device, {})
            claims = self._claims(device, activity, previous, interval)
            entry, parts = self._split(device, span, activity, claims, previous, interval)
            states = states.plus(entry)
            charged = dict(zip(claims, parts, strict=True))
            for (key, claim), part in zip(claims.items(), parts, strict=True):
                running = interval.jobs.jobs.get(key) if interval.jobs else None
                holding = self._table.take(key, running, gpu, device, share, interval.began)
                excused = bool(running and running.suspended) or self._met_a_fault(key, reading)
                seen = activity if interval.observed else None
                if other_work := bool(seen and has_other_work(seen, claim, holding, part, charged)):
                    holding = holding._replace(other_work_at=interval.now.wall)
                quiet, dormant = self._quiet.advance(holding, part, entry, elapsed, other_work, excused)
                suspect_for = stuck_for = stuck = 0
                if not self._stuck.is_ruled_out(holding, power_share):
                    signs = None if excused else work.signs(seen, part, other_work, power_share)
                    suspect_for, stuck_for, stuck = self._stuck.advance(holding, signs, elapsed, part.busy)
                sm, memory, tensor = work.activities(activity, span, part, entry)
                own_energy = millijoules * sum(part) // elapsed if elapsed else 0
                usage = Usage(
                    *part, dormant, own_energy, sm, memory, stuck, is_hot * part.busy, is_braked * part.busy, tensor
                )
                holding = self._table.charge(
                    key, device, holding, claim, usage, quiet, interval.now.wall, (suspect_for, stuck_for)
                )
                if claim.holder.present:
                    self._held.setdefault(device, {})[key] = holding
        self._table.put_gpu(GpuAccount(*gpu[:4], interval.now.wall, states, meter))

    def _claims(
        self, device: DeviceKey, activity: Activity | None, previous: dict[JobKey, Holding], interval: _Interval
    ) -> dict[JobKey, Claim]:
        if interval.jobs is None:
            if self._without_jobs > KEEP_HOLDERS_FOR:
                return {}
            return {
                key: Claim(Holder(held.source != "process", held.pid is not None), held.source, held.pid)
                for key, held in previous.items()
            }
        last_pids = {key: held.pid for key, held in previous.items() if held.pid is not None}
        grantees = interval.grantees.get(device, [])
        evidence = interval.jobs, activity and activity.processes, last_pids
        if device not in self._last_claims or self._last_claims[device][0] != evidence:
            self._last_claims[device] = evidence, claims_on(activity, grantees, interval.jobs, last_pids)
        claims = self._last_claims[device][1].copy()
        if activity is None:
            return claims
        kinds = {process.compute for process in activity.processes or ()}
        if False in kinds:
            claims |= graphics.graphics_claims(activity, grantees, interval.jobs, claims, previous)
        if interval.observed and True not in kinds:
            # The kernels of this interval belong to whoever has just left.
            for key in last_pids:
                claims.setdefault(key, Claim(_DEPARTED, previous[key].source))
        return claims

    @staticmethod
    def _split(
        device: DeviceKey,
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
        if interval.jobs is None or (device in interval.jobs.unnamed and not claims):
            return split(span, None, holders)
        if not (holders and activity and graphics.is_only_the_display(activity, interval.jobs)):
            return split(span, activity, holders)
        if any(held.pid and not (key in claims and claims[key].pid) for key, held in previous.items()):
            return split(span, activity, holders)  # a process that has just left may have done the work
        if any(holder.granted or holder.working for holder in holders):
            return split(span, Activity(0.0), holders)
        return split(span, activity, [])[0], [Share()] * len(holders)

    def _met_a_fault(self, key: JobKey, reading: Reading | None) -> bool:
        if reading is None:
            return False
        account = self.accounts.jobs[key]
        return reading.faulty or any(
            xid.uuid == reading.card.uuid and xid.code in HARDWARE_XIDS and xid.last >= account.run_started
            for xid in account.xids
        )

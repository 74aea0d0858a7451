"""Opens, grows and closes accounts, and keeps their number bounded."""

from collections.abc import Mapping, Set
from typing import NamedTuple

from gpuledger.devices.records import Card, DeviceKey, Xid
from gpuledger.jobs.records import HostUsage, Job, JobKey, RunningJob
from gpuledger.ledger import clock, host
from gpuledger.ledger.accounts import (
    SECOND,
    Account,
    GpuAccount,
    HealthAccount,
    Holding,
    JobAccount,
    Moment,
    SavedState,
    Usage,
    UserAccount,
    UserKey,
)
from gpuledger.ledger.health import carried, counted
from gpuledger.ledger.holders import Claim
from gpuledger.ledger.requeues import is_another_run
from gpuledger.settings.config import Config

KEEP_USERS_SECONDS = Config().keep_past_users
KEEP_MISSING_CARDS_SECONDS = 7 * 86400
MAX_FINISHED_JOBS = 1000
MAX_SELF_DECLARED_ACCOUNTS = 8
"""Per user: pairs of account and partition that come from environments. Further ones are `other`."""


class SavedJob(NamedTuple):
    """A finished job that is no longer published. If it was requeued, its counters go on from here."""

    account: JobAccount
    holdings: dict[DeviceKey, Holding]


class AccountTable:
    def __init__(
        self, opening: SavedState, keep_finished_jobs: float, keep_past_users: float = KEEP_USERS_SECONDS
    ) -> None:
        self.accounts = accounts = opening.accounts
        self._serial = opening.last_serial
        self._keep_finished_jobs, self._keep_past_users = keep_finished_jobs, keep_past_users
        self._saved: Mapping[JobKey, SavedJob] = {}
        self._changed: dict[int, Account] = {}
        # Expiry runs on booked time, which no step of the wall clock disturbs.
        self._age = 0.0
        wall = opening.moment.wall if opening.moment else 0.0
        self._running = {key for key, job in accounts.jobs.items() if job.ended is None}
        self._finished = {key: 0.0 for key in accounts.jobs if key not in self._running}
        users = sorted(accounts.users.values(), key=lambda user: user.until)
        self._users_charged = {user.key: min(0.0, user.until - wall) for user in users}
        self._missing: dict[str, float] = {}
        self._named_late: dict[JobKey, str] = {}
        self._host_readings: dict[JobKey, tuple[int, HostUsage]] = {}
        """The last one, and the run that it was of."""
        self._devices: dict[JobKey, set[DeviceKey]] = {key: set() for key in accounts.jobs}
        for key, device in accounts.holdings:
            self._devices[key].add(device)

    def begin(self, elapsed: int, saved: Mapping[JobKey, SavedJob] | None = None) -> None:
        self._changed, self._saved = {}, saved or {}
        self._age += elapsed / SECOND

    def finish(self) -> dict[int, Account]:
        """Stop publishing what has expired. Returns the accounts changed since `begin`."""
        while self._finished:
            key, ended = next(iter(self._finished.items()))
            if self._age - ended < self._keep_finished_jobs and len(self._finished) <= MAX_FINISHED_JOBS:
                break
            self._forget(key)
        while self._users_charged:
            user, charged = next(iter(self._users_charged.items()))
            if self._age - charged < self._keep_past_users:
                break
            del self._users_charged[user], self.accounts.users[user]
        return self._changed

    def admit_cards(self, cards: list[Card], now: Moment) -> set[str]:
        """Returns the UUIDs never seen before."""
        gpus = self.accounts.gpus
        new = {card.uuid for card in cards if card.uuid not in gpus}
        # A card keeps its number until a reboot, unless another maker's driver starts late and needs it.
        arrived = {card.vendor for card in cards if card.uuid in new or gpus[card.uuid].boot != now.boot}
        for card in cards:
            gpu = gpus.get(card.uuid) or GpuAccount(self._next_serial(), card, now.boot, now.wall, now.wall)
            if gpu.boot == now.boot and card.gpu != gpu.card.gpu and arrived <= {card.vendor}:
                card = card._replace(gpu=gpu.card.gpu)
            if card.uuid in new or card != gpu.card or gpu.boot != now.boot:
                self.put_gpu(gpu._replace(card=card, boot=now.boot))
        # A card that a reboot did not bring back is down, until another takes its place.
        absent = [gpu for gpu in gpus.values() if gpu.boot != now.boot] if cards else []
        self._missing = {gpu.card.uuid: self._missing.get(gpu.card.uuid, self._age) for gpu in absent}
        for position, gpu in enumerate(absent):
            if position < len(new) or self._age - self._missing[gpu.card.uuid] > KEEP_MISSING_CARDS_SECONDS:
                self.retire(gpu.card.uuid)
        return new

    def retire(self, uuid: str) -> None:
        gpu = self.accounts.gpus.pop(uuid)
        self._changed[gpu.serial] = gpu._replace(retired=True)
        self.accounts.health.pop(uuid, None)

    def put_gpu(self, gpu: GpuAccount) -> None:
        self.accounts.gpus[gpu.card.uuid] = self._changed[gpu.serial] = gpu

    def note_health(self, uuid: str, counters: Mapping[tuple[str, ...], float], xids: list[int], at: float) -> None:
        before = self.accounts.health.get(uuid)
        account = before or HealthAccount(self._next_serial(), uuid)
        account = account._replace(
            tallies=carried(account.tallies, counters), xids=counted(account.xids, uuid, xids, at)
        )
        if account != before:
            self.accounts.health[uuid] = self._changed[account.serial] = account

    def note_xid(self, key: JobKey, xid: Xid, at: float) -> None:
        account = self.accounts.jobs[key]
        self._put_job(key, account._replace(xids=counted(account.xids, xid.uuid, [xid.code], at)))

    def note_host(self, key: JobKey, reading: HostUsage, at: float) -> None:
        if account := self.accounts.jobs.get(key):
            run, last = self._host_readings.get(key, (0, None))
            last = last if run == account.run else None
            self._host_readings[key] = account.run, reading.filled_from(last or reading)
            self._put_job(key, account._replace(host=host.grown(account.host, last, reading), host_until=at))

    def take(
        self, key: JobKey, presence: RunningJob | None, gpu: GpuAccount, device: DeviceKey, share: float, at: float
    ) -> Holding:
        """The job's holding of the device, opened if need be."""
        if presence:
            self._admit_job(key, presence, at)
        holding = self.accounts.holdings.get((key, device))
        job_serial = self.accounts.jobs[key].serial
        if holding and holding.job_serial == job_serial:
            return (
                holding
                if holding.held
                else holding._replace(since=at, quiet=0, share=share, suspect_for=0, stuck_for=0)
            )
        self._devices[key].add(device)
        opened = Holding(self._next_serial(), job_serial, gpu.serial, device[1], share, "", True, at, at)
        if holding is None:
            return opened
        return opened._replace(usage=holding.usage, carried=holding.usage, memory_peak_bytes=holding.memory_peak_bytes)

    def charge(
        self,
        key: JobKey,
        device: DeviceKey,
        holding: Holding,
        claim: Claim,
        usage: Usage,
        quiet: int,
        at: float,
        stuck_for: tuple[int, int] = (0, 0),
    ) -> Holding:
        """`stuck_for` has the holding's last two fields."""
        peak = holding.memory_peak_bytes
        if claim.memory_bytes is not None:
            peak = max(peak or 0, claim.memory_bytes)
        holding = Holding(
            *holding[:5],
            claim.source,
            True,
            holding.since,
            at,
            holding.usage.plus(usage),
            quiet,
            claim.pid,
            claim.memory_bytes,
            peak,
            holding.other_work_at,
            holding.carried,
            *stuck_for,
        )
        self._put_holding(key, device, holding)

        job = self.accounts.jobs[key].job
        name = UserKey(job.user, job.account, job.partition, self.accounts.gpus[device[0]].card.model)
        user = self.accounts.users.get(name) or UserAccount(self._next_serial(), name, at, at)
        user = UserAccount(user.serial, name, user.first_seen, at, user.usage.plus(usage))
        self.accounts.users[name] = self._changed[user.serial] = user
        self._users_charged.pop(name, None)
        self._users_charged[name] = self._age
        return holding

    def release(self, key: JobKey, device: DeviceKey) -> None:
        holding = self.accounts.holdings[key, device]
        self._put_holding(key, device, holding._replace(held=False, pid=None, memory_bytes=None))

    def end_jobs_except(self, present: Set[JobKey], at: float) -> None:
        for key in sorted(self._running - present):
            self._end(key, at)

    def end_run_if_over(self, key: JobKey, running: RunningJob, at: float) -> None:
        """For a job that was there an interval ago too. It may have been requeued in between."""
        if key in self._running and self._is_another_run(key, running, 0):
            self._end(key, at)

    def rename_jobs(self, at: float) -> bool:
        """Gives their users' names to the jobs that were booked under a number. Returns whether there were any."""
        named, self._named_late = self._named_late, {}
        for key, name in named.items():
            account = self.accounts.jobs[key]
            self.accounts.jobs[key] = account._replace(job=account.job._replace(user=name))
            self._reopen(key, at)  # or Prometheus would find its first seconds under both
        return bool(named)

    def start_from_zero(self, at: float) -> None:
        """Closes every account and opens it again, with a new `first_seen`. History keeps what it had."""
        for gpu in list(self.accounts.gpus.values()):
            self._changed[gpu.serial] = gpu._replace(retired=True)
            meter = gpu.meter._replace(energy=None if gpu.meter.energy is None else 0)
            self.put_gpu(GpuAccount(self._next_serial(), gpu.card, gpu.boot, at, at, meter=meter))
        for name in self.accounts.users:
            user = UserAccount(self._next_serial(), name, at, at)
            self.accounts.users[name] = self._changed[user.serial] = user
        for key in list(self._finished):
            self._forget(key)
        for key in sorted(self._running):
            self._reopen(key, at)

    def shift_times(self, shift: clock.TimeShift) -> None:
        for kind in self.accounts:
            kind.update({key: clock.shifted(account, shift) for key, account in kind.items()})  # type: ignore

    def resume_at(self, at: float) -> None:
        """The next spans of history begin at that time, wherever the last ones ended."""
        for gpu in list(self.accounts.gpus.values()):
            self.put_gpu(gpu._replace(until=at))
        for key in sorted(self._running):
            for device, holding in self._held_by(key).items():
                self._put_holding(key, device, holding._replace(until=at))

    def _held_by(self, key: JobKey) -> dict[DeviceKey, Holding]:
        holdings = {device: self.accounts.holdings[key, device] for device in sorted(self._devices[key])}
        return {device: holding for device, holding in holdings.items() if holding.held}

    def _end(self, key: JobKey, at: float) -> None:
        for device in self._held_by(key):
            self.release(key, device)
        self._running.remove(key)
        self._finished[key] = self._age
        self._put_job(key, self.accounts.jobs[key]._replace(ended=at))

    def _forget(self, key: JobKey) -> None:
        self._finished.pop(key, None)
        self._host_readings.pop(key, None)
        del self.accounts.jobs[key]
        for device in self._devices.pop(key):
            del self.accounts.holdings[key, device]

    def _reopen(self, key: JobKey, at: float) -> None:
        """The run goes on in new accounts, which count from zero."""
        account, held = self.accounts.jobs[key], self._held_by(key)
        for device in held:
            self.release(key, device)
        self._put_job(key, account._replace(ended=at))
        _, host_reading = self._host_readings.get(key, (0, account.host))
        self._forget(key)
        if host_reading:
            self._host_readings[key] = 1, host_reading
        serial = self._next_serial()
        self._put_job(key, JobAccount(serial, account.job, at, xids=account.xids))
        self._devices[key] = set(held)
        for device, holding in held.items():
            gpu = self.accounts.gpus[device[0]]
            holding = holding._replace(serial=self._next_serial(), job_serial=serial, gpu_serial=gpu.serial)
            self._put_holding(key, device, holding._replace(since=at, until=at, usage=Usage(), carried=None))

    def _admit_job(self, key: JobKey, running: RunningJob, at: float) -> None:
        job = running.job
        if key not in self._running:
            self._start_job(key, running, at)
        account = self.accounts.jobs[key]
        # These two label no counter, so they may be learnt late.
        app, array_id = job.app or account.job.app, job.array_id or account.job.array_id
        if (app, array_id) != (account.job.app, account.job.array_id):
            self._put_job(key, account._replace(job=account.job._replace(app=app, array_id=array_id)))
        if job.user != account.job.user == str(job.uid):
            self._named_late[key] = job.user

    def _start_job(self, key: JobKey, running: RunningJob, at: float) -> None:
        if key not in self.accounts.jobs:
            saved = self._saved.get(key) or SavedJob(JobAccount(self._next_serial(), self._capped(running.job), at), {})
            self.accounts.jobs[key], holdings = saved
            self.accounts.holdings.update({(key, device): held for device, held in holdings.items()})
            self._devices[key] = set(holdings)
        account = self.accounts.jobs[key]
        if account.ended is not None and self._is_another_run(key, running, at - account.ended):
            job = self._capped(running.job)._replace(user=account.job.user)
            account = account.followed_by(self._next_serial(), job, at)
        self._running.add(key)
        self._finished.pop(key, None)
        self._put_job(key, account._replace(ended=None))

    def _is_another_run(self, key: JobKey, running: RunningJob, absent_seconds: float) -> bool:
        account, holdings = self.accounts.jobs[key], self.accounts.holdings
        of_its_run = (device for device in self._devices[key] if holdings[key, device].job_serial == account.serial)
        granted = {device for device in of_its_run if holdings[key, device].source != "process"}
        return is_another_run(account.job, granted, running._replace(job=self._capped(running.job)), absent_seconds)

    def _capped(self, job: Job) -> Job:
        if job.account_source != "environment":
            return job
        known = {(user.account, user.partition) for user in self.accounts.users if user.user == job.user}
        if (job.account, job.partition) in known or len(known) < MAX_SELF_DECLARED_ACCOUNTS:
            return job
        return job._replace(account="other", partition="other")

    def _put_job(self, key: JobKey, account: JobAccount) -> None:
        self.accounts.jobs[key] = self._changed[account.serial] = account

    def _put_holding(self, key: JobKey, device: DeviceKey, holding: Holding) -> None:
        self.accounts.holdings[key, device] = self._changed[holding.serial] = holding

    def _next_serial(self) -> int:
        self._serial += 1
        return self._serial

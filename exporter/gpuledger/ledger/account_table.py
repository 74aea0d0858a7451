"""Opens, grows and closes accounts, and keeps their number bounded."""

from collections.abc import Mapping, Set
from typing import NamedTuple

from gpuledger.devices.records import Card, DeviceKey, Xid
from gpuledger.jobs.records import Job, JobKey, RunningJob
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

KEEP_USERS_SECONDS = 25 * 3600
KEEP_MISSING_CARDS_SECONDS = 7 * 86400
MAX_FINISHED_JOBS = 1000
MAX_SELF_DECLARED_ACCOUNTS = 8
"""Per user: pairs of account and partition that come from environments. Further ones are `other`."""


class SavedJob(NamedTuple):
    """A finished job that is no longer published. If it was requeued, its counters go on from here."""

    account: JobAccount
    holdings: dict[DeviceKey, Holding]


class AccountTable:
    def __init__(self, opening: SavedState, keep_finished_jobs: float) -> None:
        self.accounts = accounts = opening.accounts
        self._serial = opening.last_serial
        self._keep_finished_jobs = keep_finished_jobs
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
            del self._finished[key], self.accounts.jobs[key]
            for device in self._devices.pop(key):
                del self.accounts.holdings[key, device]
        while self._users_charged:
            user, charged = next(iter(self._users_charged.items()))
            if self._age - charged < KEEP_USERS_SECONDS:
                break
            del self._users_charged[user], self.accounts.users[user]
        return self._changed

    def admit_cards(self, cards: list[Card], now: Moment) -> set[str]:
        """Returns the UUIDs never seen before."""
        gpus = self.accounts.gpus
        new = {card.uuid for card in cards if card.uuid not in gpus}
        for card in cards:
            gpu = gpus.get(card.uuid) or GpuAccount(self._next_serial(), card, now.boot, now.wall, now.wall)
            if gpu.boot == now.boot and card.gpu != gpu.card.gpu:
                card = card._replace(gpu=gpu.card.gpu)
            if card.uuid in new or card != gpu.card or gpu.boot != now.boot:
                self.put_gpu(gpu._replace(card=card, boot=now.boot))
        # A card that a reboot did not bring back is down, until another takes its place.
        absent = [gpu for gpu in gpus.values() if gpu.boot != now.boot] if cards else []
        self._missing = {gpu.card.uuid: self._missing.get(gpu.card.uuid, self._age) for gpu in absent}
        for position, gpu in enumerate(absent):
            if position < len(new) or self._age - self._missing[gpu.card.uuid] > KEEP_MISSING_CARDS_SECONDS:
                self._changed[gpu.serial] = gpu._replace(retired=True)
                del gpus[gpu.card.uuid]
                self.accounts.health.pop(gpu.card.uuid, None)
        return new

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

    def take(
        self, key: JobKey, presence: RunningJob | None, gpu: GpuAccount, device: DeviceKey, share: float, at: float
    ) -> Holding:
        """The job's holding of the device, opened if need be."""
        if presence:
            self._admit_job(key, presence.job, at)
        holding = self.accounts.holdings.get((key, device))
        if holding is None:
            self._devices[key].add(device)
            job_serial = self.accounts.jobs[key].serial
            return Holding(self._next_serial(), job_serial, gpu.serial, device[1], share, "", True, at, at)
        return holding if holding.held else holding._replace(since=at, quiet=0, share=share)

    def charge(
        self, key: JobKey, device: DeviceKey, holding: Holding, claim: Claim, usage: Usage, quiet: int, at: float
    ) -> Holding:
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
        )
        self.accounts.holdings[key, device] = self._changed[holding.serial] = holding

        job = self.accounts.jobs[key].job
        name = UserKey(job.user, job.account, job.partition, self.accounts.gpus[device[0]].card.model)
        user = self.accounts.users.get(name) or UserAccount(self._next_serial(), name, at, at)
        user = UserAccount(user.serial, name, user.first_seen, at, user.usage.plus(usage))
        self.accounts.users[name] = self._changed[user.serial] = user
        self._users_charged.pop(name, None)
        self._users_charged[name] = self._age
        return holding

    def release(self, key: JobKey, device: DeviceKey) -> None:
        holding = self.accounts.holdings[key, device]._replace(held=False, pid=None, memory_bytes=None)
        self.accounts.holdings[key, device] = self._changed[holding.serial] = holding

    def end_jobs_except(self, present: Set[JobKey], at: float) -> None:
        for key in sorted(self._running - present):
            self._running.remove(key)
            self._finished[key] = self._age
            self._put_job(key, self.accounts.jobs[key]._replace(ended=at))

    def _admit_job(self, key: JobKey, job: Job, at: float) -> None:
        if key not in self.accounts.jobs:
            account, holdings = self._saved.get(key) or SavedJob(
                JobAccount(self._next_serial(), self._capped(job), at), {}
            )
            self.accounts.jobs[key] = account
            self.accounts.holdings.update({(key, device): held for device, held in holdings.items()})
            self._devices[key] = set(holdings)
        account = self.accounts.jobs[key]
        # These two label no counter, so they may be learnt late.
        app, array_id = job.app or account.job.app, job.array_id or account.job.array_id
        if key not in self._running or (app, array_id) != (account.job.app, account.job.array_id):
            self._running.add(key)
            self._finished.pop(key, None)
            self._put_job(key, account._replace(job=account.job._replace(app=app, array_id=array_id), ended=None))

    def _capped(self, job: Job) -> Job:
        if job.account_source != "environment":
            return job
        known = {(user.account, user.partition) for user in self.accounts.users if user.user == job.user}
        if (job.account, job.partition) in known or len(known) < MAX_SELF_DECLARED_ACCOUNTS:
            return job
        return job._replace(account="other", partition="other")

    def _put_job(self, key: JobKey, account: JobAccount) -> None:
        self.accounts.jobs[key] = self._changed[account.serial] = account

    def _next_serial(self) -> int:
        self._serial += 1
        return self._serial

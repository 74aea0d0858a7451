"""A snapshot with pseudonyms, so that no output can name a user."""

from typing import TypeVar

from gpuledger.jobs.records import Job, JobKey
from gpuledger.ledger.accounts import JobAccount, UserKey
from gpuledger.outputs.logins import BackgroundLogins
from gpuledger.outputs.name_mask import NameMask, is_chosen
from gpuledger.outputs.snapshot import Snapshot
from gpuledger.settings.pseudonyms import Pseudonyms

HIDDEN_UID = -1
_Record = TypeVar("_Record", Job, UserKey)


def masked(snapshot: Snapshot, names: Pseudonyms) -> Snapshot:
    return SnapshotMask(names)(snapshot)


class SnapshotMask:
    """Keeps the logins that it has learnt from one snapshot to the next."""

    def __init__(self, names: Pseudonyms) -> None:
        self._logins = BackgroundLogins()
        self._mask = NameMask(names, self._logins.are_in)
        self._masks_accounts_and_pods = names.masks_accounts_and_pods
        self._searched: set[str] = set()
        """The names that are masked only if they hold a login."""
        self._jobs: dict[Job, Job] = {}
        self._users: dict[UserKey, UserKey] = {}
        self._login_count: int | None = None
        """How many were known when those two were worked out."""

    def __call__(self, snapshot: Snapshot) -> Snapshot:
        accounts, owners = snapshot.accounts, snapshot.owners
        runs = (run for entry in accounts.jobs.values() for run in (entry, entry.previous) if run)
        self._prepare({run.job for run in runs}, set(accounts.users))
        jobs = {key: self._masked(entry) for key, entry in accounts.jobs.items()}

        def renamed(key: JobKey) -> JobKey:
            """Outputs take a job's ID from its key too."""
            return (jobs[key].job.id if key in jobs else self._mask.jobid(key[0]), *key[1:])

        return snapshot._replace(
            accounts=accounts._replace(
                jobs={renamed(key): entry for key, entry in jobs.items()},
                holdings={(renamed(key), device): held for (key, device), held in accounts.holdings.items()},
                users={self._users[key]: entry._replace(key=self._users[key]) for key, entry in accounts.users.items()},
            ),
            before=snapshot.before._replace(
                holdings={(renamed(key), device): held for (key, device), held in snapshot.before.holdings.items()}
            ),
            owners=owners and {pid: key and renamed(key) for pid, key in owners.items()},
            suspended=frozenset(map(renamed, snapshot.suspended)),
        )

    def _masked(self, entry: JobAccount) -> JobAccount:
        previous = entry.previous and entry.previous._replace(job=self._jobs[entry.previous.job])
        return entry._replace(job=self._jobs[entry.job], previous=previous)

    def _prepare(self, jobs: set[Job], users: set[UserKey]) -> None:
        """On a steady node there is nothing to work out again."""
        mask, logins = self._mask, self._logins
        if jobs != self._jobs.keys() or users != self._users.keys():
            everyone: list[Job | UserKey] = [*jobs, *users]
            logins.add(each.user for each in everyone)
            self._searched = {each.partition for each in everyone} | {job.app for job in jobs}
            if not self._masks_accounts_and_pods:
                self._searched |= {each.account for each in everyone}
                self._searched |= {part for job in jobs if is_chosen(job.id) for part in job.id.split("/")}
            self._login_count = None
        logins.look_up(self._searched)
        if self._login_count == (count := logins.count):
            return
        self._login_count = count
        self._jobs = {
            job: _with_masked_payer(job, mask)._replace(
                id=mask.jobid(job.id), uid=HIDDEN_UID, app=mask.app(job.app), array_id=mask.jobid(job.array_id)
            )
            for job in jobs
        }
        self._users = {key: _with_masked_payer(key, mask) for key in users}


def _with_masked_payer(record: _Record, mask: NameMask) -> _Record:
    return record._replace(
        user=mask.user(record.user), account=mask.account(record.account), partition=mask.partition(record.partition)
    )

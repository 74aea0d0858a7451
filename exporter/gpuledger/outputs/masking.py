"""A snapshot with pseudonyms for its users, so that no output can name one."""

from gpuledger.outputs.snapshot import Snapshot
from gpuledger.settings.pseudonyms import Pseudonyms

HIDDEN_UID = -1


def masked(snapshot: Snapshot, names: Pseudonyms) -> Snapshot:
    jobs = {
        key: entry._replace(job=entry.job._replace(uid=HIDDEN_UID, user=user, account=account))
        for key, entry in snapshot.accounts.jobs.items()
        for user, account in [names.of_both(entry.job.user, entry.job.account)]
    }
    users = {
        key._replace(user=user, account=account): entry
        for key, entry in snapshot.accounts.users.items()
        for user, account in [names.of_both(key.user, key.account)]
    }
    return snapshot._replace(accounts=snapshot.accounts._replace(jobs=jobs, users=users))

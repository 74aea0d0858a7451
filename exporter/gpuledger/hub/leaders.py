"""Who leads which account: those named in site.yml, and Slurm's coordinators."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from sqlalchemy import Connection, select, true

from gpuledger.hub.database import Database, now
from gpuledger.hub.schema import coordinators
from gpuledger.hub.scope import Led
from gpuledger.ledger.accounts import SECOND
from gpuledger.settings.site import SiteSettings

_MISSED_READINGS, _SLACK_SECONDS = 3, 300


def keep(database: Database, cluster: str, found: Mapping[str, Iterable[str]], interval: int) -> None:
    """They replace that cluster's coordinators. `interval` is the seconds until Slurm is read again."""
    shared = {"cluster": cluster, "valid_until": now() + (_MISSED_READINGS * interval + _SLACK_SECONDS) * SECOND}
    rows = [{"user": user, "account": name} | shared for user, names in found.items() for name in set(names) if name]
    with database.writing(()) as db:
        db.execute(coordinators.delete().where(coordinators.c.cluster == cluster))
        if rows:
            db.execute(coordinators.insert(), rows)


def by_user(db: Connection, site: SiteSettings, only: str | None = None) -> dict[str, set[Led]]:
    found = defaultdict(set)
    for account, users in site.account_leaders.items():
        for user in (user for user in users if only in (None, user)):
            found[user].add(Led(account))
    chosen = coordinators.c.valid_until > now(), true() if only is None else coordinators.c.user == only
    for row in db.execute(select(coordinators).where(*chosen)):
        found[row.user].add(Led(row.account, row.cluster))
    return dict(found)

"""The hub's own chores. Each step is a short transaction that any hub may take, and that none takes twice."""

from collections.abc import Iterator

from gpuledger.hub import compaction, erasure, summaries
from gpuledger.hub.database import Database
from gpuledger.hub.slurm import free_time, matching, reconciliation, schedulers
from gpuledger.inputs.times import Clock
from gpuledger.ledger.accounts import SECOND
from gpuledger.settings.site import SiteSettings

_LONGEST_REST_SECONDS = 300


def interval(poll_interval: float) -> float:
    """Of all that is done less often than polling."""
    return min(_LONGEST_REST_SECONDS, 5 * poll_interval)


def steps(database: Database, site: SiteSettings, now: int) -> Iterator[None]:
    """It yields after each, so that the caller can let others write, or stop."""
    while erasure.erase_older(database, now - round(site.personal_data_retention * SECOND)):
        database.flush_log()
        yield
    yield from summing(database, now)
    with database.reading() as db:
        cards, in_use = compaction.due(db, now), schedulers.in_use(db)
    for scheduler in in_use:
        matching.match_all(database, scheduler)
        yield from reconciliation.steps(database, scheduler)
        yield from free_time.steps(database, scheduler.id)
    zone = Clock.in_zone(site.timezone or None).zone
    for card, uuid in cards:
        while compaction.compact(database, card, uuid, now, zone):
            yield
        yield


def summing(database: Database, now: int) -> Iterator[None]:
    """The chores that need none of the site's settings."""
    with database.reading() as db:
        lots = summaries.waiting(db)
    for jobids in lots or [[]]:
        with database.writing() as db:
            erased = erasure.erase_again(db, now)
            summaries.add(db, jobids)
        if erased:
            database.flush_log()
        yield

"""The hub's own chores. Each step is a short transaction that any hub may take, and that none takes twice."""

from collections.abc import Iterator

from gpuledger.hub import compaction, erasure, summaries
from gpuledger.hub.database import Database
from gpuledger.inputs.times import Clock
from gpuledger.ledger.accounts import SECOND
from gpuledger.settings.site import SiteSettings


def steps(database: Database, site: SiteSettings, now: int) -> Iterator[None]:
    """It yields after each, so that the caller can let others write, or stop."""
    while erasure.erase_older(database, now - round(site.personal_data_retention * SECOND)):
        database.flush_log()
        yield
    yield from summing(database, now)
    with database.reading() as db:
        cards = compaction.due(db, now)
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

"""What jobs are charged for the new parts of a page."""

from collections.abc import Iterator, Mapping, Sequence
from operator import sub
from typing import NamedTuple

from sqlalchemy import Connection, select

from gpuledger.feed.records import FeedHost, Page
from gpuledger.hub.ingest.overlaps import NewPart
from gpuledger.hub.schema import holdings
from gpuledger.hub.stretches import Stretch, Window, is_within
from gpuledger.ledger.live_record import USAGE_COLUMNS

_UNMEASURED = USAGE_COLUMNS.index("unmeasured")


class Charge(NamedTuple):
    holding: int
    part: NewPart
    piece: Stretch
    memory_bytes: int | None

    @property
    def is_unmeasured(self) -> bool:
        """In part, at least."""
        return bool(self.piece.amounts[_UNMEASURED])


def of(parts: Sequence[NewPart]) -> list[Charge]:
    uses = ((use, part) for part in parts for use in part.span.uses)
    return [
        Charge(use.holding, part, piece, use.memory_bytes) for use, part in uses for piece in part.pieces(*use[1:4])
    ]


def of_hosts(parts: Sequence[NewPart]) -> Iterator[FeedHost]:
    for part in parts:
        left_out = [*part.covered, (0, part.whole.since)] if part.whole.is_overcharged() else part.covered
        yield from (host for host in part.span.hosts if not is_within(host.until, left_out))


def windows(charges: Sequence[Charge]) -> dict[int, Window]:
    """By holding, from its first charge to its last."""
    found: dict[int, Window] = {}
    for holding, _, (since, until, _), _ in charges:
        first, last = found.get(holding, (since, until))
        found[holding] = min(first, since), max(last, until)
    return found


def capped(db: Connection, charges: list[Charge], page: Page, ids: Mapping[int, int]) -> list[Charge]:
    """After a repair a ledger sends charges anew that the hub may have. The holding's totals tell how much it lacks."""
    doubtful = {use.holding for span in page.spans if span.is_overcharged() for use in span.uses} & ids.keys()
    if not doubtful:
        return charges
    query = select(*(holdings.c[name] for name in USAGE_COLUMNS))
    room = {
        holding.id: list(map(sub, holding.usage, db.execute(query.where(holdings.c.id == ids[holding.id])).one()))
        for holding in page.holdings
        if holding.id in doubtful
    }
    kept = []
    for charge in sorted(charges, key=lambda charge: -charge.piece.since):
        if left := room.get(charge.holding):
            amounts = [max(0, min(pair)) for pair in zip(charge.piece.amounts, left, strict=True)]
            room[charge.holding] = list(map(sub, left, amounts))
            charge = charge._replace(piece=charge.piece._replace(amounts=amounts))
        kept += [charge] * any(charge.piece.amounts)
    return kept

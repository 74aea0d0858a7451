"""Decides which part of a span is new, and which stored records it beats."""

from collections.abc import Iterator
from typing import NamedTuple

from sqlalchemy import Connection

from gpuledger.feed.records import FeedSpan
from gpuledger.hub.ingest import growth
from gpuledger.hub.ingest.card_records import CardRecord
from gpuledger.hub.ingest.growth import KeptSpan, start_of
from gpuledger.hub.ingest.ranges import MEASURED, UNKNOWN, Range, rank_of
from gpuledger.hub.ingest.validation import Refused
from gpuledger.hub.stretches import Stretch, Window, united


class NewPart(NamedTuple):
    span: FeedSpan
    rank: int
    covered: list[Window]
    """What of it is left out, since the hub has as good a record of that time."""
    row_since: int | None
    """It goes on in the rows that begin there, so that a span that came five times is still one row."""
    whole: FeedSpan

    def pieces(self, since: int, until: int, amounts: list[int]) -> list[Stretch]:
        return Stretch(since, until, amounts).outside(self.covered)

    def start_of_row(self, holding: int, since: int) -> int:
        """For a charge that begins at `since`."""
        if self.row_since is None:
            return since
        begun = (use.since for use in self.whole.uses if use.holding == holding and use.since <= since)
        return min(since, max(self.row_since, max(begun, default=since)))


class Beaten(NamedTuple):
    card: int
    rank: int
    window: Window


class Overlaps:
    """For one of the sender's accounts. It notes in the card's record what it lets pass."""

    def __init__(self, db: Connection, own: CardRecord, of_its_gpu: list[CardRecord], is_trusted: bool) -> None:
        """`is_trusted` is for a file that an admin imports."""
        self._db, self._own, self._is_trusted = db, own, is_trusted
        others = [record for record in of_its_gpu if record is not own]
        copies = [record for record in others if record.account == own.account]
        self._seniors = [record for record in copies if is_trusted or record.seniority < own.seniority]
        self._juniors = [record for record in copies if record not in self._seniors]
        self._copies = [own, *self._seniors]
        self._rivals = [record for record in others if record not in self._seniors]
        # Every copy yields to the first, so that is where all will look for what an import has brought.
        self._noted = {own, min(self._copies, key=lambda record: record.seniority)} if is_trusted else {own}
        self.beaten: list[Beaten] = []

    def new_part(self, whole: FeedSpan) -> NewPart | None:
        span, kept = self._growth(whole)
        rank, start = rank_of(span.states), start_of(span)
        known = [(r, each) for r, each in self._copied_ranges() if each.end > start and each.start < span.total]
        # Or a node could claim ahead of time what another has yet to book.
        known = [(record, each) for record, each in known if self._is_ours(record) or each.until >= span.since]
        covered = [_window(span, each) for record, each in known if not self._beats(rank, record, each)]
        near = [(r, e) for r in self._rivals for e in r.ranges if e.until > span.since and e.since < span.until]
        covered += [(each.since, each.until) for record, each in near if self._yields(rank, record, each)]
        covered += [each[3:] for r in self._seniors if self._is_elsewhere(r) for each in r.ranges if each.rank >= rank]
        covered = [_opened(span, w) for w in united(covered) if w[1] >= span.since and w[0] <= span.until]
        pieces = Stretch(span.since, span.until, ()).outside(covered)
        if not pieces or not self._may_add(span, rank):
            return None
        self.beaten += (
            Beaten(record.row["id"], each.rank, piece[:2])
            for record, each in (*known, *near)
            if self._beats(rank, record, each)
            for piece in pieces
        )
        is_alone = rank == MEASURED or not (self._rivals or self._seniors)
        goes_on = kept and (kept.rank, kept.span.since) == (rank, whole.since) and is_alone and not covered
        row_since = kept.row_since if kept and goes_on else None
        taken = Range(rank_of(whole.states), start_of(whole), whole.total, whole.since, whole.until)
        for record in self._noted:
            record.note(taken, KeptSpan(whole, rank, pieces[-1].since if row_since is None else row_since))
        return NewPart(span, rank, covered, row_since, whole)

    def _copied_ranges(self) -> Iterator[tuple[CardRecord, Range]]:
        """A later copy counts only for the past that it came with."""
        yield from ((record, each) for record in self._copies for each in record.ranges)
        yield from ((r, each) for r in self._juniors for each in r.ranges if each.until <= r.row["presented_at"])

    def _is_elsewhere(self, senior: CardRecord) -> bool:
        return bool(senior.row["is_present"] and not self._is_trusted)

    def _growth(self, span: FeedSpan) -> tuple[FeedSpan, KeptSpan | None]:
        for kept in sorted(self._earlier_states(span), key=lambda kept: -kept.span.total):
            if gained := growth.beyond(span, kept.span):
                return gained, kept
        return span, None

    def _earlier_states(self, span: FeedSpan) -> Iterator[KeptSpan]:
        start = start_of(span)
        for record in (*self._copies, *self._juniors):
            kept = record.last if record.last and start_of(record.last.span) == start else None
            if not kept and any(start < each.end < span.total for each in record.ranges):
                kept = record.cut_span(self._db, start)
            if kept and (record in self._copies or kept.span.since == span.since):
                yield kept

    def _is_ours(self, record: CardRecord) -> bool:
        return bool(record.row["node"] == self._own.row["node"])

    def _beats(self, rank: int, record: CardRecord, stored: Range) -> bool:
        """Of another node's history, only time on a card that this other node cannot read."""
        may_give_way = self._is_trusted or self._is_ours(record) or not record.row["is_present"]
        return rank > stored.rank and (stored.rank == UNKNOWN or may_give_way)

    def _yields(self, rank: int, record: CardRecord, stored: Range) -> bool:
        """Nothing that another node claims takes away time that jobs were charged on a card that is here."""
        if self._is_ours(record) and rank == MEASURED and stored.until <= self._own.began_at:
            return False  # that was over before this account began, so the node's clock is wrong
        if self._is_ours(record) or rank == UNKNOWN:
            return rank <= stored.rank
        return rank < stored.rank and (self._is_trusted or not self._own.row["is_present"])

    def _may_add(self, span: FeedSpan, rank: int) -> bool:
        """While the original's node has the card, a copy of its ledger adds only a past that the original has lost."""
        presented_at = self._own.row["presented_at"]
        for senior in (record.row for record in self._seniors if not self._is_trusted):
            if not senior["hub"] or senior["retired_at"] or senior["is_gone"]:
                continue
            advice = f"if {senior['name']} is gone or is the same node, take it off the targets or retire it"
            if (senior["caught_up_at"] or 0) < presented_at:
                if rank > UNKNOWN:
                    raise Refused(f"its ledger is a copy of {senior['name']}'s, so it waits for that node; {advice}")
                return False
            if senior["is_present"] and (rank == UNKNOWN or span.until > presented_at):
                if rank == MEASURED:
                    raise Refused(f"it has the same ledger and GPUs as {senior['name']}; {advice}")
                return False
        return True


def _window(span: FeedSpan, known: Range) -> Window:
    """The wall time of the span's part that lies in that range of its account."""
    start, length, wall = start_of(span), sum(span.states), span.until - span.since
    if known.start <= start and known.end >= span.total:
        return span.since - 1, span.until
    since, until = (span.since + (min(max(edge, start), span.total) - start) * wall // length for edge in known[1:3])
    return since, until


def _opened(span: FeedSpan, window: Window) -> Window:
    """A job's charge may reach beyond its card's span. That part goes with the span's edge."""
    since, until = window
    if since >= until:
        return window
    return -1 if since <= span.since else since, 1 << 62 if until >= span.until else until

"""Nothing that a node sends is believed before it has passed here."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from pydantic import ConfigDict, TypeAdapter, ValidationError

from gpuledger.common import units
from gpuledger.common.errors import Problem
from gpuledger.common.text import printable
from gpuledger.devices.records import Card
from gpuledger.feed.records import VERSION, FeedCard, FeedHolding, FeedRun, FeedSpan, Page
from gpuledger.ledger.accounts import SECOND
from gpuledger.ledger.clock import MOST_MOVED_SECONDS
from gpuledger.ledger.health import MAX_XID_SERIES
from gpuledger.ledger.live_record import HOST_COLUMNS, STATE_COLUMNS, USAGE_COLUMNS

MAX_CARDS, MAX_ACCOUNTS, MAX_SPANS = 256, 4_000, 2_500
_LARGEST = 1 << 53
_CLOCK_AHEAD = 600 * SECOND
_SQUEEZED = 2 * MOST_MOVED_SECONDS * SECOND
"""A step back of the clock can leave a span with this much more time than its length."""
_STRICT = ConfigDict(allow_inf_nan=False, str_max_length=500)
_PAGE, _CARD = TypeAdapter(Page, config=_STRICT), TypeAdapter(Card, config=_STRICT)
_Record = TypeVar("_Record", FeedCard, FeedRun, FeedHolding, Page)


class Refused(Problem):
    """The page is not taken, and the node's cursor stays where it was."""


def parsed(body: bytes | str) -> Page:
    try:
        return _PAGE.validate_json(body)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        cause = f"{'.'.join(map(str, first['loc']))} {first['msg']}".strip()
        raise Refused(f"its reply is no page of a feed: {printable(cause):.200}") from error


def checked(page: Page, now: int) -> Page:
    if page.version != VERSION:
        raise Refused(f"its feed has version {page.version!s:.20}, and this hub reads version {VERSION}")
    for fault in _faults(page):
        raise Refused(f"its feed makes no sense: {fault}")
    if (ahead := max([page.until, *(span.until for span in page.spans)]) - now) > _CLOCK_AHEAD:
        raise Refused(f"its records lie {units.duration(ahead // SECOND)} ahead of the hub's clock")
    return _printable(page)._replace(
        cards=[_printable(card._replace(card=_card(card.card))) for card in page.cards],
        runs=list(map(_printable, page.runs)),
        holdings=list(map(_printable, page.holdings)),
    )


def _card(fields: dict[str, Any]) -> dict[str, Any]:
    try:
        card = _CARD.validate_python(fields)
    except ValidationError as error:
        raise Refused("its feed makes no sense: a card is not described") from error
    if not all(0 < part.slices <= card.slices for part in card.instances):
        raise Refused("its feed makes no sense: a MIG instance is larger than its card")
    return card._replace(model=printable(card.model)).as_plain()


def _printable(record: _Record) -> _Record:
    texts = {name: value for name, value in zip(record._fields, record, strict=True) if type(value) is str}
    if "".join(texts.values()).isprintable():
        return record
    changes: dict[str, Any] = {name: printable(value) for name, value in texts.items()}
    return record._replace(**changes)


def _faults(page: Page) -> Iterator[str]:
    in_use = sum(not card.is_retired for card in page.cards)
    if in_use > MAX_CARDS or len(page.cards) > MAX_ACCOUNTS or len(page.spans) > MAX_SPANS:
        yield f"a page has at most {MAX_CARDS:,} cards, {MAX_ACCOUNTS:,} with the retired ones, and {MAX_SPANS:,} spans"
    cards, runs = {card.id for card in page.cards}, {run.id for run in page.runs}
    card_of = {holding.id: holding.card for holding in page.holdings}
    accounts = {(card.uuid, card.first_seen) for card in page.cards}
    if (len(cards), len(accounts), len(runs)) != (len(page.cards), len(page.cards), len(page.runs)):
        yield "a card or a run is listed twice"
    records: Iterator[NamedTuple] = chain([page], page.cards, page.runs, page.holdings)
    if not _are_possible([value for record in records for value in record if type(value) is int]):
        yield "a number is out of range"
    if len(page.faults) > MAX_CARDS or not all(
        len(fault.xids) <= MAX_XID_SERIES and _are_possible([fault.recovery_action, *chain(*fault.xids)])
        for fault in page.faults
    ):
        yield "a card's fault is out of range"
    for holding in page.holdings:
        if holding.run not in runs or holding.card not in cards:
            yield "a holding is of a run or a card that is not listed"
        if len(holding.usage) != len(USAGE_COLUMNS) or not _are_possible(holding.usage) or not 0 <= holding.share <= 1:
            yield "a holding has impossible amounts"
    for span in page.spans:
        if span.card not in cards:
            yield "a span is of a card that is not listed"
        yield from _span_faults(span, card_of, runs)


def _span_faults(span: FeedSpan, card_of: dict[int, int], runs: set[int]) -> Iterator[str]:
    if len(span.states) != len(STATE_COLUMNS) or not _are_possible([span.total, span.energy, *span.states]):
        yield "a span has impossible amounts"
    if not _fits(span.since, span.until, sum(span.states)):
        yield "a span holds more time than it lasted"
    for holding, since, until, usage, memory in span.uses:
        if card_of.get(holding) != span.card:
            yield "a span charges a holding that is not on its card"
        if len(usage) != len(USAGE_COLUMNS) or not _are_possible([*usage, memory or 0]):
            yield "a charge has impossible amounts"
        if not _fits(since, until, sum(usage[:3])) or until > span.until + _SQUEEZED:
            yield "a charge holds more time than it lasted"
    for run, since, until, values in span.hosts:
        if run not in runs or len(values) != len(HOST_COLUMNS) or not _fits(since, until, 0):
            yield "a host's reading is incomplete"
        if max(map(abs, filter(None, values)), default=0) >= _LARGEST:
            yield "a host's reading is out of range"


def _are_possible(amounts: list[int]) -> bool:
    return min(amounts) >= 0 and max(amounts) < _LARGEST


def _fits(since: int, until: int, booked: int) -> bool:
    return 0 <= since <= until < _LARGEST and booked <= until - since + _SQUEEZED

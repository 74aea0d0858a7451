"""Stores a page together with its cursor, in one transaction."""

import gc
import json
from typing import Any

from sqlalchemy import Connection

from gpuledger.feed.records import Page
from gpuledger.hub import nodes
from gpuledger.hub.database import Database, replaced, upsert
from gpuledger.hub.ingest import charges, job_records, removal, validation
from gpuledger.hub.ingest.card_records import CardRecord, CardRecords
from gpuledger.hub.ingest.overlaps import NewPart, Overlaps
from gpuledger.hub.ingest.span_writer import SpanWriter
from gpuledger.hub.nodes import Poll
from gpuledger.hub.schema import node_status


def collect_garbage_less_often() -> None:
    """A page is many small records with no cycles, and looking for cycles would take a fifth of its time."""
    gc.set_threshold(50_000)


def store_pulled(database: Database, poll: Poll, page: Page) -> tuple[str, bool]:
    """Returns the next cursor, and whether to send it at once. Raises Refused for a page that cannot be taken."""
    page = validation.checked(page, poll.at)
    refusal = None
    with database.writing(card.uuid for card in page.cards) as db:
        node = nodes.of_target(db, poll, page)
        if poll.cursor not in (None, node["cursor"]):  # the database has gone back, or another hub has gone on
            return node["cursor"], True
        records = CardRecords(db, node["id"], page, poll.at, is_newest=True, is_pulled=True)
        try:
            _store(db, node, page, records, is_trusted=False, is_newest=True)
            nodes.note_page(db, node, page, poll)
        except validation.Refused as error:
            # When it first had these accounts is kept, for that is what it waits on.
            CardRecords(db, node["id"], page, poll.at, is_newest=True, is_pulled=True).save()
            refusal = error
    if refusal:
        raise refusal
    return page.cursor, page.more


def store_imported(database: Database, cluster: str | None, page: Page, now: int) -> int:
    """Returns the microseconds of GPU time that were new."""
    page = validation.checked(page, now)
    with database.writing(card.uuid for card in page.cards) as db:
        node = nodes.of_file(db, cluster, page)
        is_newest = page.until >= (node["until"] or 0)
        records = CardRecords(db, node["id"], page, now, is_newest=is_newest, is_pulled=False)
        added = _store(db, node, page, records, is_trusted=True, is_newest=is_newest)
        if is_newest:
            nodes.note_page(db, node, page, None)
    return added


def _store(
    db: Connection, node: dict[str, Any], page: Page, records: CardRecords, is_trusted: bool, is_newest: bool
) -> int:
    """It writes nothing until it has judged every span."""
    spanned = {span.card for span in page.spans}
    judges = {card: Overlaps(db, records.own[card], records.of_gpu(card), is_trusted) for card in spanned}
    parts = [part for span in page.spans if any(span.states) and (part := judges[span.card].new_part(span))]
    uses, hosts = charges.of(parts), list(charges.of_hosts(parts))
    charged = charges.windows(uses)

    removal.remove(db, (beaten for judge in judges.values() for beaten in judge.beaten))
    charged_runs = {holding.run for holding in page.holdings if holding.id in charged} | {host.run for host in hosts}
    run_ids = job_records.store_runs(db, node["id"], page, charged_runs, is_newest)
    card_ids = {number: record.row["id"] for number, record in records.own.items()}
    unmeasured = charges.windows([use for use in uses if use.is_unmeasured])
    holding_ids, of_holdings = job_records.store_holdings(db, page, charged, unmeasured, run_ids, card_ids)
    writer = SpanWriter()
    added = sum(_add_card(writer, records.own[part.span.card], part) for part in parts)
    for holding, part, piece, memory in charges.capped(db, uses, page, holding_ids):
        since = part.start_of_row(holding, piece.since)
        writer.add_use(holding_ids[holding], part.rank, piece._replace(since=since), memory)
    for run, since, until, values in hosts:
        writer.add_host(run_ids[run], since, until, values)
    writer.flush(db, of_holdings)
    records.save()
    if is_newest and not page.more:
        upsert(db, node_status, replaced, [{"node": node["id"], "page": json.dumps(_status(page)._asdict())}])
    return added


def _add_card(writer: SpanWriter, record: CardRecord, part: NewPart) -> int:
    span, row = part.span, record.row
    pieces = part.pieces(span.since, span.until, [*span.states, span.energy])
    for piece in pieces:
        writer.add_card(row, part.rank, piece, part.row_since)
    if row["detailed_from"] is None or pieces[0].since < row["detailed_from"]:
        row["detailed_from"] = pieces[0].since
    return sum(sum(piece.amounts[:-1]) for piece in pieces)


def _status(page: Page) -> Page:
    held = [holding for holding in page.holdings if holding.is_held]
    holders = {holding.run for holding in held}
    runs = [run for run in page.runs if run.id in holders]
    return page._replace(cards=[c for c in page.cards if not c.is_retired], runs=runs, holdings=held, spans=[])

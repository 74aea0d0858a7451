"""Reads ledger files into the hub, through the same pages as the feed."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing

from gpuledger.common.errors import Problem
from gpuledger.feed import pages
from gpuledger.feed.records import Page
from gpuledger.hub.database import Database, DatabaseProblem, now
from gpuledger.hub.ingest.pages import collect_garbage_less_often, store_imported
from gpuledger.ledger import database as ledger_file
from gpuledger.ledger import inspection, migrations

_SPANS_AT_ONCE = 2000


def import_ledger(database: Database, path: str, cluster: str | None = None) -> tuple[str, int]:
    """Returns its node's name, and the microseconds of GPU time that the hub lacked."""
    collect_garbage_less_often()
    node, added = "", 0
    for page in _pages(path):
        try:
            node, added = page.node, added + store_imported(database, cluster, page, now())
        except DatabaseProblem:
            raise
        except Problem as problem:
            raise Problem(f"cannot import {path}: {problem}") from problem
    return node, added


def _pages(path: str) -> Iterator[Page]:
    """From a private copy, which a running daemon cannot change, and which can be brought to the newest format."""
    try:
        with closing(sqlite3.connect("", isolation_level=None)) as copy:
            with closing(ledger_file.open_to_read(path)) as original:
                original.backup(copy)
            inspection.check_every_value(copy, path)
            migrations.apply(copy, migrations.FORMAT_VERSION)
            page = None
            while page is None or page.more:
                page = pages.read(copy, page.cursor if page else "", _SPANS_AT_ONCE)
                yield page
    except (sqlite3.Error, ledger_file.Damaged, UnicodeDecodeError) as error:
        raise Problem(f"cannot read {path}: {error!s:.200}") from error

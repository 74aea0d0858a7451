"""Serves the feed to whoever has the token. It reads ledger.db on a connection of its own, which blocks no commit."""

import hmac
import json
import sqlite3
import threading
from collections.abc import Callable
from contextlib import closing
from urllib.parse import parse_qs

from gpuledger.feed import pages
from gpuledger.feed.records import VERSION, FeedReading, Page
from gpuledger.ledger import database, inspection, migrations, salvage
from gpuledger.outputs.routes import Reply
from gpuledger.outputs.snapshot import Snapshot

_WAIT_SECONDS = 5


class FeedRoute:
    def __init__(self, ledger: str, token: str, snapshot: Callable[[], Snapshot | None]) -> None:
        self._ledger, self._token, self._snapshot = ledger, token.encode(), snapshot
        self._reading = threading.Lock()
        """One page at a time, so that any number of callers leave the books their share of the processor."""

    def answer(self, query: str, token: str) -> Reply:
        if not hmac.compare_digest(token.encode(), self._token):
            return Reply(403, b"The feed takes the token of hub_token_file.\n")
        asked = {name: values[-1] for name, values in parse_qs(query).items()}
        if asked.get("version", str(VERSION)) != str(VERSION):
            return Reply(400, f"This node has version {VERSION} of the feed.\n".encode())
        if not self._reading.acquire(timeout=_WAIT_SECONDS):
            return Reply(503, b"The feed is busy.\n")
        try:
            page = self._with_readings(self._page(asked.get("cursor", "")))
            return Reply(200, json.dumps(page._asdict(), separators=(",", ":")).encode(), "application/json")
        except (sqlite3.Error, database.Damaged, *inspection.SYMPTOMS) as error:
            return Reply(503, f"The ledger cannot be read: {error}\n".encode(errors="replace"))
        finally:
            self._reading.release()

    def _page(self, cursor: str) -> Page:
        # Not `open_to_read`: it opens the file beside SQLite, and closing that would drop this process's locks on it.
        with closing(salvage.read_only(self._ledger, with_log=True)) as db:
            db.execute("PRAGMA cache_size = -256")
            db.execute("BEGIN")
            if migrations.version_of(db) != migrations.FORMAT_VERSION:
                raise database.Damaged("it still waits for its upgrade")
            return pages.read(db, cursor)

    def _with_readings(self, page: Page) -> Page:
        snapshot = self._snapshot()
        readings = snapshot.readings if snapshot else {}
        return page._replace(
            cards=[card._replace(is_present=not card.is_retired and card.uuid in readings) for card in page.cards],
            readings=[
                FeedReading(uuid, mig, activity.busy, None if mig else reading.power_watts)
                for uuid, reading in readings.items()
                for mig, activity in reading.activity.items()
            ],
        )

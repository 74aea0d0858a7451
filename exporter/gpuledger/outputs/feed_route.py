"""Serves the feed to whoever has the token. It reads ledger.db on a connection of its own, which blocks no commit."""

import hmac
import json
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from urllib.parse import parse_qs

from gpuledger.devices.sensors import Sensor
from gpuledger.devices.xid_catalogue import HARDWARE_XIDS
from gpuledger.feed import pages
from gpuledger.feed.records import VERSION, FeedFault, FeedReading, Page
from gpuledger.ledger import database, inspection, migrations, salvage
from gpuledger.ledger.accounts import SECOND
from gpuledger.outputs.routes import Reply
from gpuledger.outputs.snapshot import Snapshot

_WAIT_SECONDS, _XIDS_SENT_SECONDS = 5, 86400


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
            page = with_the_present(self._page(asked.get("cursor", "")), self._snapshot())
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


def with_the_present(page: Page, snapshot: Snapshot | None) -> Page:
    """What ledger.db does not keep."""
    readings = snapshot.readings if snapshot else {}
    page = page._replace(
        cards=[card._replace(is_present=not card.is_retired and card.uuid in readings) for card in page.cards],
        readings=[
            FeedReading(uuid, mig, activity.busy, None if mig else reading.power_watts)
            for uuid, reading in readings.items()
            for mig, activity in reading.activity.items()
        ],
    )
    if not snapshot:
        return page
    suspended = [run.id for run in page.runs if run.is_running and (run.jobid, run.uid) in snapshot.suspended]
    times = ((run.id, snapshot.suspended_at.get((run.jobid, run.uid))) for run in page.runs if run.is_running)
    suspended_at = [(run, round(at * SECOND)) for run, at in times if at]
    return page._replace(
        suspended=suspended, suspended_at=suspended_at, faults=list(_faults(snapshot)), boot=snapshot.boot
    )


def _faults(snapshot: Snapshot) -> Iterator[FeedFault]:
    for uuid, gpu in snapshot.accounts.gpus.items():
        health, reading = snapshot.accounts.health.get(uuid), snapshot.readings.get(uuid)
        recent = (xid for xid in (health.xids if health else ()) if snapshot.wall - xid.last < _XIDS_SENT_SECONDS)
        xids = [(xid.code, round(xid.last * SECOND)) for xid in recent if xid.code in HARDWARE_XIDS]
        fault = FeedFault(uuid, xids, is_lost=not reading and bool(snapshot.readings) and gpu.boot == snapshot.boot)
        if reading and reading.faulty:
            values = reading.values
            fault = fault._replace(
                is_faulty=True,
                recovery_action=int(values.get((Sensor.RECOVERY_ACTION,), 0)),
                has_memory_errors=bool(values.get((Sensor.RECENT_ECC_ERRORS, "uncorrected"))),
                has_failed_remapping=bool(values.get((Sensor.REMAP_FAILED,))),
            )
        if any(fault[1:]):
            yield fault

"""Logs each trouble when it begins and when it ends, and nothing in between."""

import logging

from gpuledger.jobs.records import BLIND_SPOTS
from gpuledger.outputs.snapshot import Snapshot
from gpuledger.outputs.status_notices import missing_card

log = logging.getLogger(__name__)


class ErrorLog:
    def __init__(self) -> None:
        self._errors: dict[str, set[str]] = {}
        self._blind_spots: set[str] = set()
        self._missing: set[str] = set()

    def note(self, snapshot: Snapshot) -> None:
        for name, (error, _) in snapshot.collectors.items():
            if not error:
                if self._errors.pop(name, None):
                    log.info("%s: working again", name)
            elif error not in (told := self._errors.setdefault(name, set())) and len(told) < 20:
                told.add(error)
                log.warning("%s: %s", name, error)
        self._missing.difference_update(snapshot.readings)
        for gpu in snapshot.missing() if len(snapshot.readings) < len(snapshot.accounts.gpus) else ():
            if gpu.card.uuid not in self._missing:
                self._missing.add(gpu.card.uuid)
                log.warning("%s", missing_card(gpu.card))
        for spot in snapshot.blind_spots:
            if spot not in self._blind_spots:
                self._blind_spots.add(spot)
                log.warning("%s", BLIND_SPOTS[spot])

"""Asks both workers what the node is doing."""

import socket
import time
from mmap import mmap
from typing import NamedTuple

from gpuledger.daemon import state_dir, workers
from gpuledger.daemon.driver_watch import DriverWatch
from gpuledger.daemon.settings import Settings
from gpuledger.devices.readings import Card, Device, Survey
from gpuledger.jobs.census import Census
from gpuledger.jobs.procfs import boot_id
from gpuledger.ledger.accounts import SECOND, Moment
from gpuledger.ledger.books import Books
from gpuledger.outputs.snapshot import Collector

_MOST_INTERVALS, _MOST_SECONDS = 5, 5
_QUIET_AFTER_INTERVALS = 5
"""A job's cgroup goes a moment after its processes."""

_Request = tuple[list[Card], dict[int, set[Device]]]


class Look(NamedTuple):
    intervals: list[tuple[Moment, Survey, Census | None]]
    collectors: dict[str, Collector]
    released: bool


class Lookout:
    def __init__(self, settings: Settings, books: Books, control: socket.socket, in_driver: mmap) -> None:
        self._state_dir, self._interval = settings.state_dir, settings.interval
        self._boot = boot_id(settings.procfs)
        self._books = books
        self._driver = DriverWatch(workers.Worker("devices", control), in_driver, settings.interval)
        self._jobs = workers.Worker("jobs", control, workers.plain_census_request)
        self._survey = Survey()
        self._census: Census | None = None
        self._request: _Request = [], {}
        self._quiet_intervals = 0

    @property
    def batch_size(self) -> int:
        """The most intervals that the next look may take."""
        if self._quiet_intervals < _QUIET_AFTER_INTERVALS:
            return 1
        return max(1, min(_MOST_INTERVALS, int(_MOST_SECONDS / self._interval)))

    def look(self) -> Look:
        gpus = self._books.accounts.gpus
        cards = {uuid: gpu.card for uuid, gpu in gpus.items() if gpu.boot == self._boot}
        started = time.monotonic()
        if released := state_dir.is_released(self._state_dir):
            batch = self._driver.release()
        else:
            shared = [uuid for uuid in cards if len(self._books.held((uuid, ""))) > 1]
            batch = self._driver.survey(shared, len(gpus), self.batch_size)
        surveyed, survey, before = time.monotonic(), batch[-1].survey, self._census
        if is_news := survey.is_news_after(self._survey) or len(cards) != len(survey.readings):
            self._request = self._new_request(survey, cards)
        try:
            self._census, error = self._jobs.ask((*self._request, len(batch))), ""
        except workers.Silent as silence:
            self._census, error = None, str(silence)
        is_quiet = not is_news and self._census is not None and self._census == before and not self._census.settling
        self._survey, self._quiet_intervals = survey, self._quiet_intervals + 1 if is_quiet else 0
        intervals = [
            (Moment(self._boot, each.monotonic, each.wall), each.survey, self._census if each is batch[-1] else before)
            for each in batch
        ]
        reading_seconds = batch[-1].monotonic / SECOND - started - (len(batch) - 1) * self._interval
        collectors = {
            "devices": Collector(survey.error, max(0, reading_seconds)),
            "jobs": Collector(error, time.monotonic() - surveyed),
        }
        return Look(intervals, collectors, released)

    def _new_request(self, survey: Survey, cards: dict[str, Card]) -> _Request:
        pids: dict[int, set[Device]] = {}
        listed = set()
        for card, activities, *_ in survey.readings:
            known = cards.get(card.uuid, card)
            cards[card.uuid] = card if card.gpu == known.gpu else card._replace(gpu=known.gpu)
            for mig, activity in activities.items():
                if activity.processes is not None:
                    listed.add((card.uuid, mig))
                    for process in activity.processes:
                        pids.setdefault(process.pid, set()).add((card.uuid, mig))
        for card in cards.values():
            for device in card.devices():
                for holding in () if device in listed else self._books.held(device).values():
                    if holding.pid is not None:
                        pids.setdefault(holding.pid, set())
        return list(cards.values()), pids

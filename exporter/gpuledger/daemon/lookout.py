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
from gpuledger.ledger.accounts import Moment
from gpuledger.ledger.books import Books
from gpuledger.outputs.snapshot import Collector


class Look(NamedTuple):
    now: Moment
    survey: Survey
    census: Census | None
    collectors: dict[str, Collector]
    released: bool
    is_news: bool
    """Something is wrong, or the cards, their processes or the jobs have changed."""


class Lookout:
    def __init__(self, settings: Settings, books: Books, control: socket.socket, in_driver: mmap) -> None:
        self._state_dir = settings.state_dir
        self._boot = boot_id(settings.procfs)
        self._books = books
        self._driver = DriverWatch(workers.Worker("devices", control), in_driver)
        self._jobs = workers.Worker("jobs", control, workers.plain_census_request)
        self._is_frequent = settings.interval <= 1
        self._census: Census | None = None
        self._census_stands = False
        self._seen: object = None
        self._request: workers.CensusRequest = [], {}

    def look(self) -> Look:
        gpus = self._books.accounts.gpus
        cards = [gpu.card for gpu in gpus.values() if gpu.boot == self._boot]
        started = time.monotonic()
        if released := state_dir.is_released(self._state_dir):
            survey = self._driver.release()
        else:
            shared = [card.uuid for card in cards if len(self._books.held((card.uuid, ""))) > 1]
            survey = self._driver.survey(shared, len(gpus))
        now = Moment(self._boot, time.monotonic_ns() // 1000, time.time_ns() // 1_000_000 / 1000)
        surveyed = time.monotonic()
        try:
            changed, error = self._renew_census(survey, cards), ""
        except workers.Silent as silence:
            self._census, changed, error = None, True, str(silence)
        collectors = {
            "devices": Collector(survey.error, surveyed - started),
            "jobs": Collector(error, time.monotonic() - surveyed),
        }
        return Look(now, survey, self._census, collectors, released, changed or bool(survey.error or survey.xids))

    def _renew_census(self, survey: Survey, cards: list[Card]) -> bool:
        """Whether anything has changed. While nothing does, a census serves twice."""
        stands, self._census_stands = self._census_stands, False
        lists = [activity.processes for reading in survey.readings for activity in reading.activity.values()]
        seen = cards, [reading.card for reading in survey.readings], lists
        if changed := seen != self._seen or None in lists or len(cards) != len(survey.readings):
            self._seen, self._request = seen, self._new_request(survey, {card.uuid: card for card in cards})
        elif stands:
            return False
        before, self._census = self._census, self._jobs.ask(self._request)
        changed = changed or self._census is not before
        self._census_stands = self._is_frequent and not changed
        return changed

    def _new_request(self, survey: Survey, cards: dict[str, Card]) -> workers.CensusRequest:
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

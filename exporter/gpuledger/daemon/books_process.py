"""The child that keeps the books and faces the network. It has no capabilities."""

import logging
import os
import signal
import socket
import struct
import time
from contextlib import closing
from mmap import mmap

from gpuledger import linux
from gpuledger.daemon import state_dir, workers
from gpuledger.daemon.bookkeeper import Bookkeeper
from gpuledger.daemon.driver_watch import DriverWatch
from gpuledger.daemon.journal import Journal
from gpuledger.daemon.settings import Settings
from gpuledger.devices.readings import Card, Device, Survey
from gpuledger.jobs.census import Census
from gpuledger.jobs.procfs import boot_id
from gpuledger.ledger.accounts import Moment
from gpuledger.ledger.store import Store
from gpuledger.outputs import web
from gpuledger.outputs.site import Site
from gpuledger.outputs.snapshot import Collector, Snapshot

log = logging.getLogger(__name__)


def run(settings: Settings, listener: socket.socket, control: socket.socket, in_driver: mmap, heartbeat: mmap) -> None:
    linux.drop_capabilities()
    with closing(Store(settings.state_dir, settings.config)) as store:
        cycle = Cycle(settings, store, control, in_driver)
        site = Site(settings.compat)
        site.publish_opening(settings.mask(cycle.opening()))
        web.Server(listener, site.answer, settings.guard).start()
        for channel in settings.ganglia:
            from gpuledger.outputs.ganglia import sender

            sender.start(channel, site.latest)
        log.info("serving on %s port %d, with the books in %s", *listener.getsockname()[:2], store.path)
        journal = Journal()
        due = time.monotonic()
        while True:
            struct.pack_into("d", heartbeat, 0, time.monotonic())
            snapshot = cycle.turn()
            if snapshot is None:
                return
            site.publish(settings.mask(snapshot))
            journal.note(snapshot)
            due = max(due + settings.interval, time.monotonic())
            if signal.sigtimedwait([signal.SIGTERM], max(0.0, due - time.monotonic())):
                return


class Cycle:
    def __init__(self, settings: Settings, store: Store, control: socket.socket, in_driver: mmap) -> None:
        self._state_dir = settings.state_dir
        self._boot = boot_id(settings.procfs)
        self._keeper = Bookkeeper(os.uname().nodename, settings.config, settings.interval, store)
        self._driver = DriverWatch(workers.Worker("devices", control), in_driver)
        self._jobs = workers.Worker("jobs", control, workers.plain_census_request)
        self._is_frequent = settings.interval <= 1
        self._census: Census | None = None
        self._standing: Census | None = None
        self._seen: object = None
        self._request: workers.CensusRequest = [], {}

    def opening(self) -> Snapshot:
        waiting = dict.fromkeys(workers.ROLES, Collector("no answer yet"))
        return self._keeper.snapshot(time.time(), Survey(), None, waiting)

    def turn(self) -> Snapshot | None:
        """None if the daemon was told to stop meanwhile, which has cut the workers short."""
        books = self._keeper.books
        cards = [gpu.card for gpu in books.accounts.gpus.values() if gpu.boot == self._boot]
        started = time.monotonic()
        released = state_dir.is_released(self._state_dir)
        if released:
            survey = self._driver.release()
        else:
            shared = [card.uuid for card in cards if len(books.held((card.uuid, ""))) > 1]
            survey = self._driver.survey(shared, len(books.accounts.gpus))
        now = Moment(self._boot, time.monotonic_ns() // 1000, time.time_ns() // 1_000_000 / 1000)
        surveyed = time.monotonic()
        census: Census | None
        try:
            census, error = self._take_census(survey, cards), ""
        except workers.Silent as silence:
            census, error = None, str(silence)
        if signal.SIGTERM in signal.sigpending():
            return None
        collectors = {
            "devices": Collector(survey.error, surveyed - started),
            "jobs": Collector(error, time.monotonic() - surveyed),
        }
        snapshot = self._keeper.enter(now, survey, census, collectors)
        return snapshot._replace(released=True) if released else snapshot

    def _take_census(self, survey: Survey, cards: list[Card]) -> Census:
        """While the cards and their processes stay the same, a census that brought no news serves twice."""
        standing, self._standing = self._standing, None
        lists = [activity.processes for reading in survey.readings for activity in reading.activity.values()]
        seen = cards, [reading.card for reading in survey.readings], lists
        if changed := seen != self._seen or None in lists or len(cards) != len(survey.readings):
            self._seen, self._request = seen, self._new_request(survey, {card.uuid: card for card in cards})
        elif standing:
            return standing
        census: Census = self._jobs.ask(self._request)
        if census is self._census and not changed and self._is_frequent:
            self._standing = census
        self._census = census
        return census

    def _new_request(self, survey: Survey, cards: dict[str, Card]) -> workers.CensusRequest:
        books = self._keeper.books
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
                for holding in () if device in listed else books.held(device).values():
                    if holding.pid is not None:
                        pids.setdefault(holding.pid, set())
        return list(cards.values()), pids

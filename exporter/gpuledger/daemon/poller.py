"""Asks both workers what the node is doing."""

import socket
import time
from mmap import mmap
from types import MappingProxyType
from typing import NamedTuple

from gpuledger.daemon import workers
from gpuledger.daemon.driver_watchdog import DriverWatchdog
from gpuledger.daemon.settings import Settings
from gpuledger.devices.records import Card, DeviceKey, DeviceSample
from gpuledger.jobs.procfs import boot_id
from gpuledger.jobs.records import Hosts, JobSample
from gpuledger.ledger import state_dir
from gpuledger.ledger.accounts import SECOND, Accounts, Holders, Moment
from gpuledger.outputs.snapshot import CollectorStatus

_MOST_INTERVALS, _MOST_SECONDS = 5, 5

_Request = tuple[list[Card], dict[int, set[DeviceKey]]]


class PollResult(NamedTuple):
    intervals: list[tuple[Moment, DeviceSample, JobSample | None]]
    collectors: dict[str, CollectorStatus]
    released: bool
    hosts: Hosts = MappingProxyType({})
    """The new readings, which belong to the last interval."""


class Poller:
    def __init__(self, settings: Settings, control: socket.socket, in_driver: mmap) -> None:
        self._state_dir, self._interval = settings.state_dir, settings.interval
        self._boot = boot_id(settings.procfs)
        self._driver = DriverWatchdog(workers.Worker("devices", control), in_driver, settings.interval)
        self._jobs_worker = workers.Worker("jobs", control, workers.encode_job_request)
        self._devices = DeviceSample()
        self._jobs: JobSample | None = None
        self._request: _Request = [], {}
        self._hosts: Hosts = {}
        self._unasked_intervals = 0
        self._is_settled = False

    @property
    def batch_size(self) -> int:
        """The most intervals that the next poll may take."""
        if not self._is_settled:
            return 1
        return max(1, min(_MOST_INTERVALS, int(_MOST_SECONDS / self._interval)))

    def poll(self, known: Accounts) -> PollResult:
        """`known` is from the last interval. It says which cards to expect, and which of them are shared."""
        cards = {uuid: gpu.card for uuid, gpu in known.gpus.items() if gpu.boot == self._boot}
        holders, started = known.holders(), time.monotonic()
        if released := state_dir.is_released(self._state_dir):
            batch = self._driver.release()
        else:
            shared = [uuid for uuid in cards if len(holders.get((uuid, ""), ())) > 1]
            held = sorted({uuid for uuid, _ in holders})
            batch = self._driver.survey(shared, len(known.gpus), self.batch_size, held)
        read_at, devices, before = time.monotonic(), batch[-1].survey, self._jobs
        if changed := devices.is_news_after(self._devices) or len(cards) != len(devices.readings):
            self._request = _job_request(devices, cards, holders)
        self._unasked_intervals += len(batch)
        belongs_to_next = batch[-1].jobs_changed_since and before is not None and not changed
        error = "" if belongs_to_next else self._ask_for_jobs()
        # Any later change ends a batch, so one can begin at once.
        self._is_settled = self._jobs is not None and not (self._jobs.settling or belongs_to_next or devices.error)
        self._devices = devices
        intervals = [
            (Moment(self._boot, each.monotonic, each.wall), each.survey, self._jobs if each is batch[-1] else before)
            for each in batch
        ]
        reading_seconds = batch[-1].monotonic / SECOND - started - (len(batch) - 1) * self._interval
        collectors = {
            "devices": CollectorStatus(devices.error, max(0, reading_seconds)),
            "jobs": CollectorStatus(error, time.monotonic() - read_at),
        }
        hosts, self._hosts = self._hosts, {}
        return PollResult(intervals, collectors, released, hosts)

    def _ask_for_jobs(self) -> str:
        """Returns the error, if any."""
        intervals, self._unasked_intervals = self._unasked_intervals, 0
        try:
            self._jobs, self._hosts = self._jobs_worker.ask((*self._request, intervals))
        except workers.WorkerUnresponsive as failure:
            self._jobs = None
            return str(failure)
        return ""


def _job_request(devices: DeviceSample, cards: dict[str, Card], holders: Holders) -> _Request:
    """The cards, and the processes whose jobs are wanted. On an unreadable device those are the last ones seen."""
    pids: dict[int, set[DeviceKey]] = {}
    listed = set()
    for reading in devices.readings:
        card = reading.card
        known = cards.get(card.uuid, card)
        cards[card.uuid] = card if card.gpu == known.gpu else card._replace(gpu=known.gpu)
        for mig, activity in reading.activity.items():
            if activity.processes is not None:
                listed.add((card.uuid, mig))
                for process in activity.processes:
                    pids.setdefault(process.pid, set()).add((card.uuid, mig))
    for card in cards.values():
        for device in card.devices():
            for holding in () if device in listed else holders.get(device, {}).values():
                if holding.pid is not None:
                    pids.setdefault(holding.pid, set())
    return list(cards.values()), pids

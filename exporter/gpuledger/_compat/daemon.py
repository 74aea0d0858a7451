"""In 0.1, the ledger called back into the store, and the poller into the ledger."""

import socket
import sqlite3
from collections.abc import Callable, Mapping
from mmap import mmap
from typing import Any

from gpuledger.daemon.poller import Poller, PollResult
from gpuledger.daemon.settings import Settings
from gpuledger.devices.records import DeviceKey, DeviceSample
from gpuledger.jobs.records import Hosts, JobKey, JobSample, RunningJob
from gpuledger.ledger import live_record
from gpuledger.ledger.account_table import AccountTable, SavedJob
from gpuledger.ledger.accounts import Changes, GpuAccount, Holding, Moment, SavedState
from gpuledger.ledger.booking import Ledger
from gpuledger.settings.config import Config

Recall = Callable[[JobKey, float], SavedJob | None]


class Books(Ledger):
    def __init__(
        self, opening: SavedState, config: Config, longest_interval: float, recall: Recall = lambda key, now: None
    ) -> None:
        super().__init__(opening, config, longest_interval)
        self._recall = recall

    def book(
        self,
        now: Moment,
        survey: DeviceSample,
        census: JobSample | None,
        saved: Mapping[JobKey, SavedJob] | None = None,
        hosts: Hosts | None = None,
    ) -> Changes:
        new = census.jobs.keys() - self.accounts.jobs.keys() if census else ()
        recalled = {key: job for key in new if (job := self._recall(key, now.wall))}
        return super().book(now, survey, census, recalled, hosts)


class Register(AccountTable):
    def __init__(self, opening: SavedState, keep_finished_jobs: float, recall: Recall) -> None:
        super().__init__(opening, keep_finished_jobs)
        self._recall = recall

    def take(
        self, key: JobKey, presence: RunningJob | None, gpu: GpuAccount, device: DeviceKey, share: float, at: float
    ) -> Holding:
        if presence and key not in self.accounts.jobs and (job := self._recall(key, at)):
            self._saved = {key: job}
        return super().take(key, presence, gpu, device, share, at)


class Lookout(Poller):
    def __init__(self, settings: Settings, books: Ledger, control: socket.socket, in_driver: mmap) -> None:
        super().__init__(settings, control, in_driver)
        self._books = books

    def look(self) -> PollResult:
        return self.poll(self._books.accounts)


def read_live(db: sqlite3.Connection) -> tuple[Moment | None, int, dict[int, tuple[Any, ...]]]:
    moment, last_serial, ahead = live_record.read(db)
    return moment, last_serial, {serial: tuple(columns.values()) for serial, columns in ahead.items()}

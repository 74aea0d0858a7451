"""The two children that may hang or crash, and the books' handle on each."""

import socket
import time
from collections.abc import Callable
from mmap import mmap
from typing import Any

from gpuledger.common import linux
from gpuledger.daemon import ipc
from gpuledger.daemon.batcher import Batcher, FlushSignal, reporting_changes
from gpuledger.daemon.settings import Settings
from gpuledger.devices.collector import DeviceCollector
from gpuledger.devices.records import Card, DeviceKey
from gpuledger.jobs.collector import JobCollector
from gpuledger.jobs.host.monitor import HostMonitor
from gpuledger.jobs.procfs import Procfs

ROLES = ("devices", "jobs")
PATIENCE_SECONDS = 5.0
RETRY_SECONDS = 5.0
_REPLACE_SILENT_AFTER_SECONDS = 45
"""Long enough for a driver that is not in persistence mode to start. If it was not, the next worker gets twice that."""
_LONGEST_SILENCE_SECONDS = 600

JobRequest = tuple[list[Card], dict[int, set[DeviceKey]], int]


def run(role: str, connection: socket.socket, settings: Settings, in_driver: mmap, bell: FlushSignal) -> None:
    if role == "devices":
        linux.drop_capabilities()
        with_extras = bool(settings.compat or settings.ganglia)
        devices = DeviceCollector(in_driver, with_extras, procfs=settings.procfs, sysfs=settings.sysfs)
        ipc.answer_requests(connection, tuple, Batcher(devices.survey, settings.interval, bell, devices.settled).keep)
    else:
        jobs = JobCollector(settings.procfs, settings.cgroupfs, settings.config)
        take = reporting_changes(jobs, settings.interval, bell)
        hosts = HostMonitor(Procfs(settings.procfs), settings.interval)
        ipc.answer_requests(
            connection, _decode_job_request, lambda *request: (take(*request), hosts.take(jobs.host_sources))
        )


def encode_job_request(request: JobRequest) -> object:
    cards, pids, cycles = request
    return [card.as_plain() for card in cards], [(pid, list(devices)) for pid, devices in pids.items()], cycles


def _decode_job_request(plain: Any) -> JobRequest:
    cards, pids, cycles = plain
    devices = {int(pid): {(uuid, mig) for uuid, mig in listed} for pid, listed in pids}
    return [Card.from_plain(card) for card in cards], devices, int(cycles)


class WorkerUnresponsive(Exception):
    """The worker gave no answer."""


class WorkerCrashed(WorkerUnresponsive):
    pass


class Worker:
    def __init__(self, role: str, control: socket.socket, plain: Callable[[Any], object] = list) -> None:
        self._role = role
        self._control = control
        self._plain = plain
        self._connection: ipc.WorkerConnection | None = None
        self._unanswered_since: float | None = None
        self._not_before = 0.0
        self._allowed_silence = _REPLACE_SILENT_AFTER_SECONDS

    def ask(self, request: object, expected_seconds: float = 0) -> Any:
        """Waits for a slow worker once. After that it is only polled, until it answers or is replaced."""
        now = time.monotonic()
        silence = now - (self._unanswered_since or now)
        if now >= self._not_before and (self._connection is None or silence > self._allowed_silence):
            is_replaced = self.replace()
            if is_replaced and silence and self._role == "devices":
                self._allowed_silence = min(_LONGEST_SILENCE_SECONDS, 2 * self._allowed_silence)
        if self._connection is None:
            raise WorkerUnresponsive(f"no {self._role} process is running")
        try:
            if self._unanswered_since is None or self._connection.receive(0) is not None:  # a late answer is stale
                self._unanswered_since = now
                self._connection.send(request, self._plain)
                if (answer := self._connection.receive(expected_seconds + PATIENCE_SECONDS)) is not None:
                    self._unanswered_since, self._allowed_silence = None, _REPLACE_SILENT_AFTER_SECONDS
                    return answer
        except OSError as error:
            self._disconnect()
            raise WorkerCrashed(f"the {self._role} process crashed") from error
        raise WorkerUnresponsive(f"the {self._role} process does not answer")

    def replace(self) -> bool:
        """The supervisor refuses while too many stuck workers are left; the present one then stays."""
        self._not_before = time.monotonic() + RETRY_SECONDS
        self._control.send(f"start {self._role}".encode())
        reply, descriptors, _, _ = socket.recv_fds(self._control, 64, 1)
        if not reply:
            raise ConnectionResetError
        if descriptors:
            self._disconnect()
            self._connection = ipc.WorkerConnection(socket.socket(fileno=descriptors[0]))
        return bool(descriptors)

    def stop(self) -> None:
        if self._connection:
            self._control.send(f"stop {self._role}".encode())
            self._disconnect()
        self._not_before = 0.0

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = self._unanswered_since = None

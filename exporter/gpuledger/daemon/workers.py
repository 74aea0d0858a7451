"""The two children that may hang or crash, and the books' handle on each."""

import socket
import time
from collections.abc import Callable
from mmap import mmap
from typing import Any

from gpuledger import linux
from gpuledger.daemon import channel
from gpuledger.daemon.settings import Settings
from gpuledger.daemon.vigil import Bell, Vigil
from gpuledger.devices.readings import Card, Device
from gpuledger.devices.surveyor import Surveyor
from gpuledger.jobs.census_taker import CensusTaker

ROLES = ("devices", "jobs")
PATIENCE_SECONDS = 5.0
RETRY_SECONDS = 5.0
_REPLACE_SILENT_AFTER_SECONDS = 45
"""Long enough for a driver that is not in persistence mode to start."""

CensusRequest = tuple[list[Card], dict[int, set[Device]], int]


def run(role: str, connection: socket.socket, settings: Settings, in_driver: mmap, bell: Bell) -> None:
    if role == "devices":
        linux.drop_capabilities()
        surveyor = Surveyor(in_driver, bool(settings.compat or settings.ganglia))
        channel.answer_requests(connection, tuple, Vigil(surveyor.survey, settings.interval, bell).keep)
    else:
        taker = CensusTaker(settings.procfs, settings.cgroupfs, settings.config)
        channel.answer_requests(connection, _parse_census_request, taker.take)


def plain_census_request(request: CensusRequest) -> object:
    cards, pids, cycles = request
    return [card.as_plain() for card in cards], [(pid, list(devices)) for pid, devices in pids.items()], cycles


def _parse_census_request(plain: Any) -> CensusRequest:
    cards, pids, cycles = plain
    devices = {int(pid): {(uuid, mig) for uuid, mig in listed} for pid, listed in pids}
    return [Card.from_plain(card) for card in cards], devices, int(cycles)


class Silent(Exception):
    """The worker gave no answer."""


class Crashed(Silent):
    pass


class Worker:
    def __init__(self, role: str, control: socket.socket, plain: Callable[[Any], object] = list) -> None:
        self._role = role
        self._control = control
        self._plain = plain
        self._channel: channel.Channel | None = None
        self._unanswered_since: float | None = None
        self._not_before = 0.0

    def ask(self, request: object, expected_seconds: float = 0) -> Any:
        """Waits for a slow worker once. After that it is only polled, until it answers or is replaced."""
        now = time.monotonic()
        silence = now - (self._unanswered_since or now)
        if now >= self._not_before and (self._channel is None or silence > _REPLACE_SILENT_AFTER_SECONDS):
            self.replace()
        if self._channel is None:
            raise Silent(f"no {self._role} process is running")
        try:
            if self._unanswered_since is None or self._channel.receive(0) is not None:  # a late answer is stale
                self._unanswered_since = now
                self._channel.send(request, self._plain)
                if (answer := self._channel.receive(expected_seconds + PATIENCE_SECONDS)) is not None:
                    self._unanswered_since = None
                    return answer
        except OSError as error:
            self._disconnect()
            raise Crashed(f"the {self._role} process crashed") from error
        raise Silent(f"the {self._role} process does not answer")

    def replace(self) -> bool:
        """The supervisor refuses while too many stuck workers are left; the present one then stays."""
        self._not_before = time.monotonic() + RETRY_SECONDS
        self._control.send(f"start {self._role}".encode())
        reply, descriptors, _, _ = socket.recv_fds(self._control, 64, 1)
        if not reply:
            raise ConnectionResetError
        if descriptors:
            self._disconnect()
            self._channel = channel.Channel(socket.socket(fileno=descriptors[0]))
        return bool(descriptors)

    def stop(self) -> None:
        if self._channel:
            self._control.send(f"stop {self._role}".encode())
            self._disconnect()
        self._not_before = 0.0

    def _disconnect(self) -> None:
        if self._channel:
            self._channel.close()
        self._channel = self._unanswered_since = None

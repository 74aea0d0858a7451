"""Follows the program until it ends, and sums up its run."""

import getpass
import json
import os
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from multiprocessing.connection import wait
from typing import Any

from gpuledger.common.errors import Problem
from gpuledger.common.text import label
from gpuledger.devices.records import DeviceKey
from gpuledger.jobs.apps import split_command
from gpuledger.jobs.records import Job
from gpuledger.launch.choice import is_in_a_job, limits
from gpuledger.launch.program import Resources
from gpuledger.measure import notes, summary
from gpuledger.measure.attribution import OURS, Attribution, Whose
from gpuledger.measure.books import Books
from gpuledger.measure.driver import Driver
from gpuledger.measure.host import ProgramHost
from gpuledger.measure.processes import ProgramProcesses
from gpuledger.measure.session import End, Start

_SHORTEST_INTERVAL, _LONGEST_INTERVAL, _SHARE_OF_AGE = 0.25, 1.0, 0.02
_PATIENCE_SECONDS, _PATIENCE_AT_THE_END = 15, 3
_LEAST_FREE_BYTES = 64 << 20


def record(start: Start, connection: socket.socket) -> dict[str, Any]:
    """The `connection` brings the program's end, or closes if nobody wants the result."""
    with _scratch_directory() as directory, closing(Driver(start.sysfs)) as driver:
        return _Recorder(start, connection, driver, directory).run()


class _Recorder:
    def __init__(self, start: Start, connection: socket.socket, driver: Driver, directory: str) -> None:
        self._start, self._connection, self._driver = start, connection, driver
        processes = ProgramProcesses(start.parent, start.helpers | {os.getpid()})
        self._attribution, self._host = Attribution(processes, os.environ), ProgramHost(start, processes)
        self._books = Books(directory, _job(start), start.monotonic, start.wall)
        self._end: End | None = None
        self._driver_error = ""

    def run(self) -> dict[str, Any]:
        while True:
            began = time.monotonic()
            self._take_sample()
            if self._end:
                break
            pause = min(_LONGEST_INTERVAL, max(_SHORTEST_INTERVAL, _SHARE_OF_AGE * (began - self._start.monotonic)))
            # A program of many processes is read less often.
            self._wait(max(began + pause - time.monotonic(), _SHORTEST_INTERVAL / 2))
        shown = self._own_devices()
        remarks = [*notes.on_gpus(self._attribution.devices, self._driver_error), *self._host.notes]
        return summary.document(self._books.close(shown.keys()), shown, self._start, self._end, remarks)

    def _take_sample(self) -> None:
        devices = self._attribution.devices
        present = {device: set(record.listed.values()) for device, record in devices.items()}
        shared = [uuid for (uuid, _), kinds in present.items() if kinds & OURS and Whose.OTHERS in kinds]
        self._driver.ask(shared, sorted({uuid for (uuid, _), record in devices.items() if record.was_used}))
        if self._driver.awaited and not self._end:
            self._wait(_PATIENCE_SECONDS)
        if self._driver.awaited and self._end:
            wait(self._driver.awaited, _PATIENCE_AT_THE_END)
        sample, now = self._driver.answer(), time.monotonic()
        if not (sample.opening and sample.readings):
            self._driver_error = sample.error or (self._driver_error if devices else "")
        verdicts = self._attribution.judge(sample)
        host = self._host.read_at(self._end) if self._end else self._host.read()
        self._books.book(self._end.monotonic if self._end else now, sample, verdicts, host)

    def _wait(self, seconds: float) -> None:
        """Or until the driver answers, or the program ends."""
        if self._connection in wait([self._connection, *self._driver.awaited], seconds):
            with self._connection.makefile() as lines:
                if not (line := lines.readline()):
                    raise Problem("measure was killed")
            status, at, resources = json.loads(line)
            self._end = End(status, at, Resources(*resources))

    def _own_devices(self) -> dict[DeviceKey, str]:
        """Those that it used, and those of its batch job that nothing used, each with how that is known."""
        has_grant = is_in_a_job(os.environ) and limits(os.environ)
        found = {}
        for device, record in self._attribution.devices.items():
            if record.was_used:
                found[device] = "process" if Whose.OWN in record.seen else "timing"
            elif has_grant and record.is_visible and Whose.OTHERS not in record.seen:
                found[device] = "environment"
        return found


def _job(start: Start) -> Job:
    user = str(os.getuid())
    with suppress(KeyError, OSError):  # a container's user may have no name
        user = getpass.getuser()
    program, script = split_command(tuple(start.command))
    scheduler = "slurm" if "SLURM_JOB_ID" in os.environ else "none"  # the advice then has its flags
    return Job(f"pid-{start.parent}", os.getuid(), label(user), scheduler, app=label(script or program))


@contextmanager
def _scratch_directory() -> Iterator[str]:
    places = [*filter(None, [os.environ.get("TMPDIR")]), "/tmp", "/var/tmp", "/dev/shm"]
    for place in places:
        try:
            if shutil.disk_usage(place).free < _LEAST_FREE_BYTES and place != places[-1]:
                continue
            directory = tempfile.TemporaryDirectory(prefix="gpuledger-", dir=place, ignore_cleanup_errors=True)
        except OSError:
            continue
        with directory as path:
            yield path
        return
    raise Problem(f"there is no room for a temporary file in {', '.join(places)}: set TMPDIR")

"""Finds and reserves free GPUs, waiting for them if asked to."""

import logging
import os
import socket
import time
from functools import cache
from typing import NamedTuple

from gpuledger.common import units
from gpuledger.common.errors import Problem
from gpuledger.common.text import printable
from gpuledger.devices import probe
from gpuledger.devices.records import AMD
from gpuledger.launch import choice, reservation
from gpuledger.launch.choice import Candidate

_RETRY_SECONDS = 2

log = logging.getLogger(__name__)


class Request(NamedTuple):
    gpus: int
    memory: float
    prefer: str
    exporter: str
    """Asked, if it answers, which GPUs a scheduler has granted."""
    vendor: str | None = None
    """None takes NVIDIA's where it may have both makers'."""
    sysfs: str = "/sys"


def acquire(request: Request, patience: float) -> dict[Candidate, socket.socket]:
    """Each stays reserved while its socket is open."""
    deadline, waiting = time.monotonic() + patience, False
    wanted = "a GPU" if request.gpus == 1 else f"{request.gpus} GPUs"
    while not (held := _try_to_reserve(request)):
        if time.monotonic() >= deadline:
            raise Problem(f"cannot have {wanted}: too many are taken" + ("" if patience else "; --wait waits for them"))
        if not waiting:
            log.info("waiting for %s", wanted)
        waiting = True
        time.sleep(min(_RETRY_SECONDS, max(0, deadline - time.monotonic())))
    return held


def _try_to_reserve(request: Request) -> dict[Candidate, socket.socket]:
    sample = probe.sample(sysfs=request.sysfs)
    if not sample.readings:
        raise Problem(f"no GPU can be read: {sample.error}")
    allowed = choice.allowed(choice.candidates(sample), os.environ)
    vendor = request.vendor or next((candidate.vendor for candidate in allowed), None)
    # CUDA gives a process one MIG instance at most.
    usable = [c for c in allowed if c.vendor == vendor and (request.gpus == 1 or not c.mig or vendor == AMD)]
    fitting = [candidate for candidate in usable if candidate.total_bytes >= request.memory]
    if len(fitting) < request.gpus:
        maker = f"{request.vendor.upper()} " if request.vendor else ""
        size = f" with {units.size(request.memory)}" if request.memory else ""
        raise Problem(
            f"{request.gpus} asked for, and there are only {len(fitting)} {maker}GPUs{size} to choose from here"
        )
    granted = set() if choice.is_in_a_job(os.environ) else _held_by_jobs(request.exporter)
    free = [c for c in fitting if c.is_free and c.free_bytes >= request.memory and (c.card_uuid, c.mig) not in granted]
    return reservation.reserve(sorted(free, key=choice.PREFERENCES[request.prefer]), request.gpus)


def _held_by_jobs(url: str) -> set[tuple[str, str]]:
    from gpuledger.history import exporter
    from gpuledger.history.client import Client, first_error
    from gpuledger.settings.site import SiteSettings

    try:
        statuses = exporter.seats(Client(url, SiteSettings(), patience=2))
    except Problem as problem:
        if not isinstance(first_error(problem), ConnectionRefusedError):  # a server with no daemon is no news
            _warn_once(f"cannot learn which GPUs a scheduler has given to jobs: {problem}")
        return set()
    return {(each.device.uuid, each.device.mig) for each in statuses if each.is_granted}


@cache
def _warn_once(message: str) -> None:
    log.warning("%s", printable(message))

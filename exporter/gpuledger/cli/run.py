"""`gpuledger run`."""

import argparse
import logging
import math
import os
import re
import socket
import time
from contextlib import suppress

from gpuledger import settings_file, units
from gpuledger.cli import arguments
from gpuledger.devices import one_look
from gpuledger.errors import Problem
from gpuledger.launch import choice, program, reservation
from gpuledger.launch.choice import Candidate

_RETRY_SECONDS = 2

log = logging.getLogger(__name__)


def _size(text: str) -> float:
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([kmgt])(?:i?b)?", text.strip().lower())
    if not match:
        raise argparse.ArgumentTypeError(f"expected a size with its unit, such as 24G or 512M, not {text!r:.80}")
    return float(match[1]) * 1024.0 ** ("kmgt".index(match[2]) + 1)


def _length(text: str) -> float:
    try:
        return settings_file.seconds(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"expected {error}") from error


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--gpus", type=arguments.whole_number, default=1, metavar="N", help="default: 1")
    parser.add_argument(
        "--memory", type=_size, default=0, metavar="SIZE", help="free on each, such as 24G (2^30 bytes)"
    )
    parser.add_argument("--prefer", choices=list(choice.PREFERENCES), default="fastest", help="default: fastest")
    parser.add_argument("--wait", action="store_true", help="for a free GPU, instead of failing")
    parser.add_argument("--timeout", type=_length, metavar="LENGTH", help="wait, but only this long: 90s or 2h")
    parser.add_argument(
        "--exporter",
        default=arguments.DEFAULT_LISTEN_ADDRESS,
        metavar="URL",
        help="asked, if it answers, which GPUs a scheduler has granted (default: %(default)s)",
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND")


def run(options: argparse.Namespace) -> int:
    command = options.command[options.command[:1] == ["--"] :]
    if not command:
        options.parser.error("give a command after --")
    patience = options.timeout if options.timeout is not None else math.inf if options.wait else 0
    deadline, waiting = time.monotonic() + patience, False
    while not (held := _try_to_reserve(options)):
        wanted = "a GPU" if options.gpus == 1 else f"{options.gpus} GPUs"
        if time.monotonic() >= deadline:
            raise Problem(f"cannot have {wanted}: too many are taken" + ("" if patience else "; --wait waits for them"))
        if not waiting:
            log.info("waiting for %s", wanted)
        waiting = True
        time.sleep(min(_RETRY_SECONDS, max(0, deadline - time.monotonic())))
    log.info("running on %s", ", ".join(f"GPU {candidate.gpu} ({candidate.name})" for candidate in held))
    return program.run(command, os.environ | {"CUDA_VISIBLE_DEVICES": ",".join(candidate.uuid for candidate in held)})


def _try_to_reserve(options: argparse.Namespace) -> dict[Candidate, socket.socket]:
    survey = one_look.survey()
    if not survey.readings:
        raise Problem(f"no GPU can be read: {survey.error}")
    # CUDA gives a process one MIG instance at most.
    usable = [c for c in choice.allowed(choice.candidates(survey), os.environ) if options.gpus == 1 or not c.mig]
    fitting = [candidate for candidate in usable if candidate.total_bytes >= options.memory]
    if len(fitting) < options.gpus:
        size = f" with {units.size(options.memory)}" if options.memory else ""
        raise Problem(f"{options.gpus} asked for, and there are only {len(fitting)} GPUs{size} to choose from here")
    granted = set() if choice.is_in_a_job(os.environ) else _held_by_jobs(options.exporter)
    free = [c for c in fitting if c.is_free and c.free_bytes >= options.memory and (c.card_uuid, c.mig) not in granted]
    return reservation.reserve(sorted(free, key=choice.PREFERENCES[options.prefer]), options.gpus)


def _held_by_jobs(url: str) -> set[tuple[str, str]]:
    from gpuledger.history import exporter
    from gpuledger.history.client import Client
    from gpuledger.site_settings import SiteSettings

    with suppress(Problem):
        seats = exporter.seats(Client(url, SiteSettings(), patience=2))
        return {(seat.device.uuid, seat.device.mig) for seat in seats if seat.is_granted}
    return set()

"""`gpuledger run`."""

import argparse
import logging
import math
import re

from gpuledger.cli import arguments
from gpuledger.devices.records import AMD, NVIDIA
from gpuledger.launch import choice, program
from gpuledger.launch.acquire import Request, acquire

log = logging.getLogger(__name__)


def _size(text: str) -> float:
    match = re.fullmatch(r"(\d{1,15}(?:\.\d+)?) ?([kmgt])(?:i?b)?", text.strip().lower())
    if not match:
        raise argparse.ArgumentTypeError(f"expected a size with its unit, such as 24G or 512M, not {text!r:.80}")
    return float(match[1]) * 1024.0 ** ("kmgt".index(match[2]) + 1)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--gpus", type=arguments.whole_number, default=1, metavar="N", help="default: 1")
    parser.add_argument(
        "--memory", type=_size, default=0, metavar="SIZE", help="free on each, such as 24G (2^30 bytes)"
    )
    parser.add_argument("--prefer", choices=list(choice.PREFERENCES), default="fastest", help="default: fastest")
    parser.add_argument("--wait", action="store_true", help="for a free GPU, instead of failing")
    parser.add_argument(
        "--timeout", type=arguments.duration, metavar="LENGTH", help="wait, but only this long: 90s or 2h"
    )
    parser.add_argument(
        "--exporter",
        default=arguments.DEFAULT_LISTEN_ADDRESS,
        metavar="URL",
        help="asked, if it answers, which GPUs a scheduler has granted (default: %(default)s)",
    )
    parser.add_argument(
        "--vendor", choices=(NVIDIA, AMD), type=str.lower, help="on a node with both makers' GPUs (default: nvidia)"
    )
    arguments.add_sysfs(parser)
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND")


def run(options: argparse.Namespace) -> int:
    command = options.command[options.command[:1] == ["--"] :]
    if not command:
        options.parser.error("give a command after --")
    patience = options.timeout if options.timeout is not None else math.inf if options.wait else 0
    request = Request(
        options.gpus, options.memory, options.prefer, options.exporter, options.vendor, arguments.sysfs(options)
    )
    held = acquire(request, patience)
    log.info("running on %s", ", ".join(f"GPU {candidate.gpu} ({candidate.name})" for candidate in held))
    return program.run(command, choice.showing_only(list(held), program.given_environment()))

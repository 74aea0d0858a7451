"""Flags that several commands share."""

import argparse
import os
import re
from collections.abc import Callable

from gpuledger.common.errors import Problem
from gpuledger.daemon.settings import Settings
from gpuledger.inputs import durations
from gpuledger.ledger import state_dir
from gpuledger.settings import config

DEFAULT_LISTEN_ADDRESS = "127.0.0.1:19400"


def address(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([^\]]+)\]|([\w.-]{0,253})):([0-9]{1,5})", text, re.ASCII)
    if not match or int(match[3]) > 65535:
        raise argparse.ArgumentTypeError(f"expected HOST:PORT, [IPV6]:PORT or :PORT, not {text!r}")
    return match[1] or match[2], int(match[3])


def number_between(lowest: float, highest: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not lowest <= float(text) <= highest:
            raise argparse.ArgumentTypeError(f"must lie between {lowest:g} and {highest:g}, not {text}")
        return float(text)

    return number


def duration(text: str) -> float:
    try:
        return durations.seconds(text.lower())  # no flag's value is months long, so M is minutes
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"expected {error}, not {text!r:.80}") from error


def duration_between(shortest: float, longest: float) -> Callable[[str], float]:
    def bounded(text: str) -> float:
        if not (durations.is_duration(text.lower()) and shortest <= duration(text) <= longest):
            raise argparse.ArgumentTypeError(f"must lie between {shortest:.10g}s and {longest:.10g}s, not {text:.80}")
        return duration(text)

    return bounded


def whole_number(text: str) -> int:
    if not re.fullmatch("[1-9][0-9]{0,8}", text):
        raise argparse.ArgumentTypeError(f"expected a whole number from 1, not {text!r:.80}")
    return int(text)


def add_listen_address(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--web.listen-address",
        dest="listen_address",
        type=address,
        default=DEFAULT_LISTEN_ADDRESS,
        metavar="HOST:PORT",
        help="where to serve (default: %(default)s, since user names are published)",
    )


def add_state_dir(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--state-dir", default=state_dir.default(), metavar="DIR", help="where ledger.db is (default: %(default)s)"
    )


def add_node(parser: argparse.ArgumentParser) -> None:
    """What the daemon needs to know of its node."""
    parser.add_argument("--config", metavar="FILE", help="optional settings, in YAML")
    add_state_dir(parser)
    for name, default in (("procfs", "/proc"), ("cgroupfs", "/sys/fs/cgroup")):
        parser.add_argument(f"--path.{name}", dest=name, default=default, metavar="DIR", help="default: %(default)s")
    add_sysfs(parser)


def add_sysfs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--path.sysfs",
        dest="sysfs",
        default="/sys",
        metavar="DIR",
        help="where AMD cards are read (default: %(default)s)",
    )


def sysfs(options: argparse.Namespace) -> str:
    """A sandbox may have no /sys, and then has no AMD card."""
    path: str = getattr(options, "sysfs", "/sys")
    if path != "/sys" and not os.path.isdir(path):
        raise Problem(f"--path.sysfs: {path} is not a directory")
    return os.path.realpath(path)


def node_settings(options: argparse.Namespace) -> Settings:
    for name in ("procfs", "cgroupfs"):
        if not os.path.isdir(getattr(options, name)):
            raise Problem(f"--path.{name}: {getattr(options, name)} is not a directory")
    return Settings(
        os.path.abspath(options.state_dir),
        os.path.realpath(options.procfs),
        os.path.realpath(options.cgroupfs),
        config.load(options.config),
        sysfs=sysfs(options),
    )


def add_site(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--site", metavar="FILE", help="thresholds, addresses and prices (default: /etc/gpuledger/site.yml, if there)"
    )

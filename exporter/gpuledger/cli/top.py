"""`gpuledger top`."""

import argparse
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from rich.console import Group, RenderableType
from rich.live import Live

from gpuledger import units
from gpuledger.cli import arguments, printing, sources
from gpuledger.errors import Problem
from gpuledger.history import exporter
from gpuledger.history.client import Client
from gpuledger.history.records import Seat
from gpuledger.units import Column

_IDLE_AFTER_SECONDS = 60
_GPUS = [
    *(Column(key, heading) for key, heading in (("node", "Node"), ("device", "GPU"), ("state", "State"))),
    *(Column(key, heading) for key, heading in (("user", "User"), ("job", "Job"), ("app", "Application"))),
    Column("utilization", "Now", units.percent),
    Column("efficiency", "Overall", units.percent),
    Column("memory_used_bytes", "Memory", units.size),
    Column("power_watts", "Watts", "{:.0f}".format),
    Column("held_seconds", "Held for", units.duration),
    Column("idle_seconds", "Idle for", lambda seconds: units.duration(seconds) if seconds else ""),
]
_SPARE = ("power_watts", "held_seconds", "memory_used_bytes", "efficiency", "app")
_USERS = [
    Column("user", "User"),
    Column("jobs", "Jobs", str),
    Column("gpus", "GPUs", "{:.3g}".format),
    Column("idle_gpus", "Idle GPUs", "{:.3g}".format),
]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--exporter", metavar="URL", help="one node's exporter (default: this node's, if it answers)")
    sources.add_source(parser)
    printing.add_format(parser)
    parser.add_argument("--user", help="only this user's GPUs")
    parser.add_argument("--once", action="store_true", help="print once, as in a pipe")
    parser.add_argument("--interval", type=arguments.number_between(0.2, 3600), default=2, metavar="SECONDS")


def run(options: argparse.Namespace) -> None:
    look = partial(_document, _source(options), options.user)
    document = look()
    if options.once or options.format != "table" or not sys.stdout.isatty():
        printing.print_result(options.format, document, lambda: _tables(document))
        return
    with suppress(KeyboardInterrupt), Live(screen=True, auto_refresh=False) as screen:
        while True:
            try:
                screen.update(Group(*_tables(look())), refresh=True)
            except Problem as problem:
                screen.update(printing.plain(problem), refresh=True)
            time.sleep(options.interval)


def _source(options: argparse.Namespace) -> Callable[[], list[Seat]]:
    site = sources.site(options)
    if sources.is_given(options):
        return sources.history(options, site).seats
    without_secrets = site._replace(
        prometheus_password_file=options.prometheus_password_file, prometheus_token_file=options.prometheus_token_file
    )
    local = partial(exporter.seats, Client(options.exporter or arguments.DEFAULT_LISTEN_ADDRESS, without_secrets))
    if site.prometheus_url and not options.exporter:
        try:
            local()
        except Problem:
            return sources.history(options, site).seats
    return local


def _state(seat: Seat) -> str:
    if not seat.jobid:
        return "unknown" if not seat.up else "stray" if seat.utilization else "free"
    if not seat.up or seat.efficiency is None:
        return "unmeasured"
    return "idle" if seat.utilization == 0 or _has_long_been_idle(seat) else "busy"


def _has_long_been_idle(seat: Seat) -> bool:
    """Quiet time stands still while a job is suspended or its card is faulty."""
    return seat.efficiency == 0 or (seat.quiet_seconds or 0) >= _IDLE_AFTER_SECONDS


def _document(source: Callable[[], list[Seat]], only_user: str | None) -> dict[str, Any]:
    seats = sorted(source(), key=lambda seat: (seat.device.node, seat.device.gpu, seat.device.mig.zfill(3)))
    if not any(seat.up or seat.jobid for seat in seats):
        raise Problem("no GPU has a current reading: the daemon is not running or scraped, or the driver fails")
    rows, sharers = [], Counter(seat.device for seat in seats)
    users: dict[str, dict[str, Any]] = {}
    for seat in seats if only_user is None else [seat for seat in seats if seat.user == only_user]:
        device, state = seat.device, _state(seat)
        row = {"device": f"{device.gpu}/{device.mig}".rstrip("/"), "state": state, "job": seat.array_id or seat.jobid}
        row |= {key: getattr(device, key) for key in ("node", "gpu", "uuid", "mig", "model")}
        figures = {key: value for key, value in seat._asdict().items() if key != "device"}
        rows.append(row | figures | {"idle_seconds": seat.quiet_seconds if state == "idle" else 0})
        if seat.jobid:
            user = users.setdefault(seat.user, {"user": seat.user, "jobs": set(), "gpus": 0, "idle_gpus": 0})
            share = device.share / sharers[device]
            user["jobs"].add(seat.jobid)
            user["gpus"] += share
            user["idle_gpus"] += share * (state == "idle" and _has_long_been_idle(seat))
    ranked = sorted(users.values(), key=lambda user: (-user["idle_gpus"], -user["gpus"]))
    return {
        "time": time.strftime("%Y-%m-%d %H:%M:%S %Z"),
        "simulated": any(seat.device.simulated for seat in seats),
        "user": only_user,
        "rows": rows,
        "users": [user | {"jobs": len(user["jobs"])} for user in ranked],
    }


def _tables(document: dict[str, Any]) -> list[RenderableType]:
    heading = document["time"] + (", simulated data" if document["simulated"] else "")
    if not document["rows"]:
        return [f"{heading}: {document['user']!r} holds no GPU."]
    users = ["", printing.table(_USERS, document["users"])] if document["users"] else []
    return [heading, printing.table(_GPUS, document["rows"], _SPARE), *users]  # type: ignore[list-item]

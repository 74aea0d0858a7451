"""`gpuledger top`."""

import argparse
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from rich.console import Group, RenderableType
from rich.live import Live

from gpuledger import api
from gpuledger.cli import arguments, printing, sources
from gpuledger.common import units
from gpuledger.common.errors import Problem
from gpuledger.common.units import Column

_GPUS = [
    *(Column(key, heading) for key, heading in (("node", "Node"), ("device", "GPU"), ("state", "State"))),
    *(Column(key, heading) for key, heading in (("user", "User"), ("job", "Job"), ("app", "Application"))),
    Column("utilization", "GPU now", units.percent),
    Column("efficiency", "Job overall", units.percent),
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
    parser.add_argument("--interval", type=arguments.duration_between(0.2, 3600), default=2, metavar="SECONDS")


def run(options: argparse.Namespace) -> None:
    read = partial(_reader(options), user=options.user)
    document = read()
    if options.once or options.format != "table" or not sys.stdout.isatty():
        printing.print_result(options.format, document, lambda: _tables(document))
        return
    with suppress(KeyboardInterrupt), Live(screen=True, auto_refresh=False) as screen:
        while True:
            try:
                screen.update(Group(*_tables(read())), refresh=True)
            except Problem as problem:
                screen.update(printing.plain(problem), refresh=True)
            time.sleep(options.interval)


def _reader(options: argparse.Namespace) -> Callable[..., api.Document]:
    """With no source given, this node's exporter comes before the site's Prometheus."""
    books = sources.connect(options)
    if sources.is_given(options):
        return books.top
    own = {name: getattr(options, name) for name in ("prometheus_password_file", "prometheus_token_file")}
    url = options.exporter or arguments.DEFAULT_LISTEN_ADDRESS
    local = partial(api.top_of_node, url, books.site._replace(**own), pseudonyms=options.pseudonyms)
    if books.site.prometheus_url and not options.exporter:
        try:
            local()
        except Problem:
            return books.top
    return local


def _tables(document: dict[str, Any]) -> list[RenderableType]:
    heading = document["time"] + (", simulated data" if document["simulated"] else "")
    nodes = ", ".join(document["holder_unknown_on"])
    doubt = [f"Holder unknown for GPUs on {nodes}: a job or a process there cannot be read."] if nodes else []
    if not document["rows"]:
        return [f"{heading}: {document['user']!r} {'is not known to hold a' if nodes else 'holds no'} GPU.", *doubt]
    users = ["", printing.table(_USERS, document["users"])] if document["users"] else []
    return [heading, printing.table(_GPUS, document["rows"], _SPARE), *doubt, *users]  # type: ignore[list-item]

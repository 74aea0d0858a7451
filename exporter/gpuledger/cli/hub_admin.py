"""The subcommands of `gpuledger hub` that work on its database. Each may run while the hub does."""

import argparse
import logging
import os
from contextlib import closing

from gpuledger.cli import printing
from gpuledger.common import units
from gpuledger.common.errors import Problem, UsageError
from gpuledger.common.text import counted, printable
from gpuledger.common.units import Column
from gpuledger.history.ledger_search import files_at
from gpuledger.hub import backup, erasure, importer, maintenance, node_list, nodes
from gpuledger.hub.database import Database, DatabaseProblem, now
from gpuledger.hub.history import HubHistory
from gpuledger.hub.schema import HOUR
from gpuledger.inputs.times import Clock
from gpuledger.settings import site as site_file

_NODE_COLUMNS = (
    Column("node", "Node"),
    Column("cluster", "Cluster"),
    Column("target", "Target"),
    Column("state", "State"),
    Column("gpus", "GPUs", str),
    Column("behind_seconds", "Records' age", units.duration),
    Column("cause", "Cause"),
)

log = logging.getLogger(__name__)


def opened(options: argparse.Namespace, create: bool = False) -> closing[Database]:
    if not options.database and os.path.isdir(options.state_dir) and not os.access(options.state_dir, os.X_OK):
        raise Problem(f"you may not enter {options.state_dir}: use sudo, or give another --state-dir")
    return closing(Database.open(options.state_dir, options.database, create))


def user_named(options: argparse.Namespace) -> str:
    if not (options.user.strip() and options.user.isprintable()):
        raise UsageError("USER must be a name")
    return str(options.user.strip())


def run_import(options: argparse.Namespace) -> int:
    """A file that cannot be read is named, and the others are still imported."""
    failed = 0
    files = dict.fromkeys(file for path in options.paths for file in files_at(path))
    with opened(options, create=True) as database:
        for file in files:
            try:
                node, added = importer.import_ledger(database, file, options.cluster)
            except DatabaseProblem:
                raise
            except Problem as problem:
                log.error("%s", printable(str(problem)))
                failed += 1
            else:
                news = f"{added / HOUR:,.2f} new GPU-hours" if added else "nothing new"
                print(printable(f"{file}: {news} for {node}"), flush=True)
        list(maintenance.summing(database, now()))
    return int(bool(failed))


def run_nodes(options: argparse.Namespace) -> None:
    site = site_file.load(options.site)
    with opened(options) as database:
        found = HubHistory(database, options.cluster, site.retired_nodes).nodes()
    document = node_list.document(found, Clock.in_zone(site.timezone or None))
    none = "The hub knows no node yet: give `hub serve` --targets, or run `hub import`."
    printing.print_result(
        options.format,
        document,
        lambda: [printing.table(_NODE_COLUMNS, document["rows"], ["target"]) if found else none],
    )


def run_retire(options: argparse.Namespace) -> None:
    with opened(options) as database:
        node = nodes.retire(database, options.node, options.cluster, now())
    advice = " It is still a target, and is expected again as soon as it answers." if node["hub"] else ""
    print(printable(f"{node['name']} is no longer expected, and its history stays.{advice}"))


def run_backup(options: argparse.Namespace) -> None:
    with opened(options) as database:
        backup.write(database, options.file)


def run_erase(options: argparse.Namespace) -> None:
    with opened(options) as database:
        erased, running = erasure.erase_user(database, user_named(options), now())
    if not (erased or running):
        raise Problem(f"the hub has no job of {options.user!r:.80}; it will erase any earlier one that still comes in")
    print(f"Erased {counted(erased, 'job')}. The hours stay, under {erasure.ERASED}.")
    if running:
        print(f"The hub will erase {counted(running, 'running job')} too, once ended.")

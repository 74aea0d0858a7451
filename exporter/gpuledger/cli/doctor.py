"""`gpuledger doctor`."""

import argparse
import json
import logging
import sys

from gpuledger.cli import arguments, printing
from gpuledger.common.units import Column
from gpuledger.doctor.capture import capture
from gpuledger.doctor.checks import PROBLEM, check_all
from gpuledger.doctor.node_state import read_node

_COLUMNS = [Column("check", "Check"), Column("status", "Status"), Column("finding", "Finding")]

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_node(parser)
    printing.add_format(parser)
    parser.add_argument(
        "--capture",
        nargs="?",
        const="-",
        metavar="FILE",
        help="write an anonymised recording of the node instead, for a fault report (default: to standard output)",
    )


def run(options: argparse.Namespace) -> int:
    settings = arguments.node_settings(options)
    seen = read_node(settings)
    if options.capture:
        recording = json.dumps(capture(settings, seen), indent=1) + "\n"
        if options.capture == "-":
            sys.stdout.write(recording)
        else:
            printing.write_file(options.capture, recording)
        log.info("names, uids and UUIDs are replaced; job numbers are not. Read it before you send it.")
        return 0
    rows = [finding._asdict() for finding in check_all(settings, seen)]
    with_fixes = [row | {"finding": row["finding"] + (row["fix"] and f"\nFix: {row['fix']}")} for row in rows]
    printing.print_result(options.format, {"rows": rows}, lambda: [printing.table(_COLUMNS, with_fixes)])
    return int(any(row["status"] == PROBLEM for row in rows))

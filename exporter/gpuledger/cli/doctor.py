"""`gpuledger doctor`."""

import argparse
import json
import logging
import sys
from collections.abc import Iterable

from gpuledger.cli import arguments, printing
from gpuledger.common.errors import UsageError
from gpuledger.common.units import Column
from gpuledger.doctor.capture import capture
from gpuledger.doctor.checks import PROBLEM, Finding, check_all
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
    site = parser.add_argument_group("the site's end, instead of this node")
    site.add_argument(
        "--monitoring", action="store_true", help="check Prometheus's targets and rules, the hub and mail"
    )
    site.add_argument("--prometheus", metavar="URL", help="default: site.yml's prometheus_url")
    site.add_argument("--hub", metavar="URL", help="default: site.yml's hub_url")
    site.add_argument("--hub.token-file", dest="hub_token_file", metavar="FILE", help="an admin's")
    arguments.add_site(parser)


def run(options: argparse.Namespace) -> int:
    if any(getattr(options, name, None) for name in ("monitoring", "prometheus", "hub", "site")):
        return _show(_of_the_site(options), options.format)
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
    return _show(check_all(settings, seen), options.format)


def _of_the_site(options: argparse.Namespace) -> Iterable[Finding]:
    from gpuledger import api
    from gpuledger.doctor import monitoring

    if options.capture:
        raise UsageError("--capture records a node, and does not go with the checks of the site's end")
    # As in every command, site.yml's credentials go only to the servers that it names.
    prometheus = api.connect(prometheus=options.prometheus, site=options.site).site
    token = {"hub_token_file": options.hub_token_file} if options.hub_token_file else {}
    hub = api.connect(hub=options.hub, site=options.site, **token).site
    return monitoring.check_all(
        prometheus._replace(prometheus_url=options.prometheus or prometheus.prometheus_url),
        hub._replace(hub_url=options.hub or hub.hub_url),
    )


def _show(findings: Iterable[Finding], output_format: str) -> int:
    rows = [finding._asdict() for finding in findings]
    with_fixes = [row | {"finding": row["finding"] + (row["fix"] and f"\nFix: {row['fix']}")} for row in rows]
    printing.print_result(output_format, {"rows": rows}, lambda: [printing.table(_COLUMNS, with_fixes)])
    return int(any(row["status"] == PROBLEM for row in rows))

"""The `gpuledger` command. Each subcommand is a module with `configure` and `run`, imported only when used."""

import importlib
import io
import logging
import os
import sys
from collections.abc import Sequence

from gpuledger import __version__
from gpuledger.cli.parser import Parser
from gpuledger.common.errors import Problem, UsageError
from gpuledger.common.text import printable

COMMANDS = {
    "measure": "run a program, and show how it used its GPUs",
    "serve": "run the exporter on this node",
    "hub": "keep one record of all nodes",
    "login": "print a link that signs a browser in to the hub",
    "top": "show who is on which GPU now",
    "job": "show how a job used its GPUs",
    "report": "show where the GPU-hours went",
    "bill": "show what each account owes for a month, and close it",
    "policy": "rehearse the policy on idle jobs, see what it did, or pause it",
    "keep": "leave one of your idle jobs alone for a while",
    "digest": "mail last week's idle jobs to their users, and a summary to the admins",
    "advise": "say what a job should ask for next time",
    "run": "start a program on the right free GPU",
    "whatif": "replay jobs on another number of GPUs",
    "ranks": "find the processes of a parallel job that differ",
    "backfill": "put what Prometheus missed back into the trends",
    "doctor": "check whether it will work on this node, or at the site's end",
    "release": "let go of the driver, for a reset or an upgrade",
    "resume": "read the GPUs again after a release",
    "retire": "stop expecting a GPU that was taken out for good",
    "demo": "serve a simulated cluster, with no GPU at hand",
    "assets": "write out the rules, dashboards and deploy files",
}


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    parser = Parser(prog="gpuledger", description="Books every GPU-second to a job and its user.")
    parser.add_argument("--version", action="version", version=f"gpuledger {__version__}")
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name in arguments[:1]:
            module = importlib.import_module(f"gpuledger.cli.{name}")
            module.configure(command)
            command.set_defaults(run=module.run, parser=command)
    options, unknown = parser.parse_known_args(arguments)
    if unknown:
        getattr(options, "parser", parser).error(f"unrecognized arguments: {' '.join(unknown)}")
    options.parser.refuse_undecodable(options)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # for a terminal that has no sparklines
    logging.basicConfig(level=logging.INFO, format="gpuledger: %(message)s")
    try:
        status: int = options.run(options) or 0
        sys.stdout.flush()
    except UsageError as error:
        options.parser.error(str(error))
    except Problem as problem:
        print(f"gpuledger: {printable(str(problem))}", file=sys.stderr)
        return 1
    except MemoryError:
        print("gpuledger: out of memory: ask for a shorter period, or give a smaller file", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    return status

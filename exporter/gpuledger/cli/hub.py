"""`gpuledger hub`. Its libraries are an extra, so they are imported only once a subcommand runs."""

import argparse
import importlib
import sys

from gpuledger.cli import arguments, printing
from gpuledger.common.errors import Problem
from gpuledger.ledger import state_dir

DEFAULT_LISTEN_ADDRESS = "127.0.0.1:19401"
SYSTEM_STATE_DIR = "/var/lib/gpuledger-hub"
_SUBCOMMANDS = {
    "serve": "pull the nodes' records into one database, and answer from it",
    "enforce": "carry out the policy's cancellations, with Slurm's operator rights",
    "import": "read ledger files into the hub",
    "token": "print a new token for the commands and the API",
    "tokens": "list the tokens and sessions",
    "revoke": "withdraw a user's tokens and sessions, or one of them",
    "nodes": "list the nodes, and how fresh their records are",
    "retire": "stop expecting a node that is gone for good",
    "backup": "copy the SQLite database, while the hub runs",
    "erase": "take a user's name out of the record, and keep the hours",
}
_MODULES = {"serve": "serve", "enforce": "enforce", "token": "tokens", "tokens": "tokens", "revoke": "tokens"}


def configure(parser: argparse.ArgumentParser) -> None:
    subcommands, of = parser.add_subparsers(metavar="SUBCOMMAND", required=True), {}
    directory = state_dir.default(SYSTEM_STATE_DIR)
    for name, summary in _SUBCOMMANDS.items():
        of[name] = own = subcommands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        own.set_defaults(subcommand=name, parser=own)
        own.add_argument("--state-dir", default=directory, metavar="DIR", help="where hub.db is (default: %(default)s)")
        own.add_argument("--database", metavar="URL", help="PostgreSQL instead, as postgresql://USER@HOST/NAME")
    _configure_serve(of["serve"])
    of["import"].add_argument("paths", nargs="+", metavar="PATH", help="a ledger, or a folder that holds some")
    of["import"].add_argument("--cluster", metavar="NAME", help="for a node that the hub does not know yet")
    of["token"].add_argument("--admin", action="store_true", help="it may see everything")
    lifetime = arguments.duration_between(1, 3660 * 86400)
    of["token"].add_argument("--expires", type=lifetime, default="365d", metavar="TIME", help="default: %(default)s")
    of["token"].add_argument("--name", default="", metavar="TEXT", help="what it is for")
    of["tokens"].add_argument("user", nargs="?", metavar="USER")
    of["revoke"].add_argument("--id", metavar="ID", help="only this one, as `hub tokens` lists it")
    of["retire"].add_argument("node", metavar="NODE", help="its name or its target")
    of["backup"].add_argument("file", metavar="FILE", help="a file that is there is replaced")
    printing.add_format(of["nodes"])
    printing.add_format(of["tokens"])
    for name in ("token", "revoke", "erase"):
        of[name].add_argument("user", metavar="USER")
    for name in ("nodes", "retire"):
        of[name].add_argument("--cluster", metavar="NAME")
    of["enforce"].add_argument(
        "--cluster", metavar="NAME", help="the hub's name for it (default: that of Slurm's nodes)"
    )
    of["enforce"].add_argument("--no-slurm", action="store_true", help="run only the policy's `command`")
    for name in ("serve", "enforce", "nodes"):
        arguments.add_site(of[name])


def _configure_serve(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--targets", metavar="FILE", help="the nodes, as in Prometheus's file_sd; changes are followed")
    parser.add_argument("--node-token-file", metavar="FILE", help="the same token as in the nodes' hub_token_file")
    parser.add_argument(
        "--poll-interval",
        type=arguments.duration_between(0.05, 86400),
        default=60,
        metavar="SECONDS",
        help="default: 60",
    )
    parser.add_argument(
        "--web.listen-address",
        dest="listen_address",
        type=arguments.address,
        default=DEFAULT_LISTEN_ADDRESS,
        metavar="HOST:PORT",
        help="where to serve (default: %(default)s)",
    )
    parser.add_argument("--web.config.file", dest="web_config", metavar="FILE", help="TLS, and passwords for /metrics")
    slurm = parser.add_mutually_exclusive_group()
    slurm.add_argument("--no-slurm", action="store_true", help="do not read Slurm's records, though sacct is on PATH")
    slurm.add_argument("--demo-slurm", metavar="DIR", help="read the simulated Slurm of the demo with that --state-dir")
    _configure_access(parser)
    nodes = parser.add_argument_group("reaching the nodes")
    for name, summary in {
        "ca-file": "the CA of the nodes' certificates (default: the system's)",
        "cert-file": "a client certificate",
        "key-file": "its key",
        "user": "for nodes that ask for a password",
        "password-file": "that user's password",
    }.items():
        metavar = name.rpartition("-")[2].upper()
        nodes.add_argument(f"--node.{name}", dest=f"node_{name.replace('-', '_')}", metavar=metavar, help=summary)
    nodes.add_argument(
        "--node.insecure", dest="node_insecure", action="store_true", help="do without verified TLS beyond loopback"
    )


def _configure_access(parser: argparse.ArgumentParser) -> None:
    access = parser.add_argument_group("who asks, and how much")
    access.add_argument("--no-munge", action="store_true", help="take no MUNGE credentials, though unmunge is on PATH")
    for name, (metavar, summary) in {
        "user-header": ("NAME", "the header in which a reverse proxy names the user, such as X-Remote-User"),
        "socket": ("PATH", "also listen on this Unix socket, and believe that header there"),
        "secret-file": ("FILE", "believe that header beside X-Gpuledger-Proxy-Secret with this secret"),
    }.items():
        access.add_argument(f"--proxy.{name}", dest=f"proxy_{name.replace('-', '_')}", metavar=metavar, help=summary)
    access.add_argument(
        "--limit.requests-per-minute",
        dest="requests_per_minute",
        type=arguments.whole_number,
        metavar="N",
        help="for each caller (default: 1200)",
    )
    access.add_argument(
        "--limit.query-time",
        dest="query_seconds",
        type=arguments.duration_between(0.001, 3600),
        metavar="SECONDS",
        help="for each request of a caller who is no admin (default: 30)",
    )


def run(options: argparse.Namespace) -> int | None:
    try:
        module = importlib.import_module(f"gpuledger.cli.hub_{_MODULES.get(options.subcommand, 'admin')}")
    except ModuleNotFoundError as error:
        raise Problem(
            f"the hub needs {error.name}: install the package gpuledger-hub for Python 3.{sys.version_info.minor}, "
            "or `pip install '.[hub]'` in the checkout"
        ) from error
    status: int | None = getattr(module, f"run_{options.subcommand}")(options)
    return status

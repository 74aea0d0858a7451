"""`gpuledger demo`."""

import argparse
import logging
import os
import signal
import time
from contextlib import ExitStack, closing

from gpuledger.cli import arguments
from gpuledger.config import Config
from gpuledger.daemon import state_dir
from gpuledger.errors import Problem
from gpuledger.ledger import database
from gpuledger.ledger.store import Store
from gpuledger.outputs import web
from gpuledger.outputs.site import Reply, Site
from gpuledger.simulate import cluster, recorder
from gpuledger.simulate.demo import DemoNode

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_listen_address(parser)
    parser.add_argument(
        "--days", type=arguments.number_between(0.1, 400), default=1, help="of simulated past (default: 1)"
    )
    parser.add_argument("--state-dir", metavar="DIR", help="keep each node's ledger below it, to try the commands on")
    parser.add_argument(
        "--openmetrics",
        type=argparse.FileType("w"),
        metavar="FILE",
        help="write the past there, for promtool to import",
    )


def run(options: argparse.Namespace) -> None:
    listener, start = web.listen(*options.listen_address), time.time()
    sites = {node.name: Site() for node in cluster.NODES}
    with ExitStack() as stack:
        nodes = {}
        for node in cluster.NODES:
            store = options.state_dir and stack.enter_context(closing(_new_store(options.state_dir, node.name)))
            nodes[node.name] = DemoNode(node, start, store)
            writer = options.openmetrics and recorder.Recorder(options.openmetrics, cluster.NAME, node.name)
            for snapshot in nodes[node.name].past(options.days):
                if writer:
                    writer.record(snapshot)
        if options.openmetrics:
            with options.openmetrics as file:
                file.write(recorder.END)
        for name, demo in nodes.items():
            sites[name].publish(demo.advance(time.time()))

        def answer(path: str) -> Reply:
            name, _, rest = path[1:].partition("/")
            return sites[name].answer(f"/{rest}") if name in sites else sites[cluster.NODES[0].name].answer(path)

        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        web.Server(listener, answer).start()
        log.info("serving simulated data on %s port %d, at /%s/", *listener.getsockname()[:2], "/, /".join(sites))
        while not signal.sigtimedwait([signal.SIGTERM], 1):
            for name, demo in nodes.items():
                sites[name].publish(demo.advance(time.time()))


def _new_store(parent: str, name: str) -> Store:
    directory = os.path.join(parent, name)
    if os.path.exists(os.path.join(directory, database.FILE_NAME)):
        raise Problem(f"{directory} already holds a ledger: give the demo an empty --state-dir")
    state_dir.claim(directory)
    return Store(directory, Config(), simulated_node=name)

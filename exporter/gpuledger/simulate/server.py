"""Serves all simulated nodes on one port."""

import errno
import logging
import multiprocessing
import os
import signal
import socket
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from typing import TextIO

from gpuledger.common import linux
from gpuledger.common.errors import Problem
from gpuledger.feed.records import PATH as FEED_PATH
from gpuledger.ledger import database, state_dir
from gpuledger.ledger.store import Store
from gpuledger.outputs import web
from gpuledger.outputs.feed_route import FeedRoute
from gpuledger.outputs.routes import Reply, Routes
from gpuledger.outputs.status_page import Links
from gpuledger.settings.config import Config
from gpuledger.simulate import cluster, recorder, slurm
from gpuledger.simulate.demo import DemoNode

log = logging.getLogger(__name__)


def serve(
    listener: socket.socket,
    days: float,
    parent: str | None,
    openmetrics: TextIO | None,
    hub_token: str = "",
    written_days: float | None = None,
) -> None:
    """Until SIGTERM. Each node's ledger is kept below `parent`, and the past is written to `openmetrics`."""
    start = time.time()
    pages = tuple((node.name, f"/{node.name}/") for node in cluster.NODES)
    routes = {name: Routes(links=Links(f"{url}metrics", pages)) for name, url in pages}
    with ExitStack() as stack:
        nodes, feeds = {}, {}
        for node in cluster.NODES:
            store = stack.enter_context(closing(_new_store(parent, node.name))) if parent else None
            nodes[node.name] = DemoNode(node, start, store)
            if store and hub_token:
                feeds[f"/{node.name}{FEED_PATH}"] = FeedRoute(store.path, hub_token, routes[node.name].newest).answer
        with _past_written(openmetrics, start, days, written_days) if openmetrics else nullcontext():
            for demo in nodes.values():
                deque(demo.past(days), maxlen=0)
        if parent:
            slurm.note_start(parent, start)
        for name, demo in nodes.items():
            routes[name].publish(demo.advance(time.time()))

        def answer(path: str, accept: str) -> Reply:
            name, _, rest = path[1:].partition("/")
            if name in routes:
                return routes[name].answer(f"/{rest}", accept)
            return routes[cluster.NODES[0].name].answer(path, accept)

        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        web.HttpServer(listener, answer, feeds=feeds).start()
        log.info("serving simulated data on %s port %d, at /%s/", *listener.getsockname()[:2], "/, /".join(routes))
        while not signal.sigtimedwait([signal.SIGTERM], 1):
            for name, demo in nodes.items():
                routes[name].publish(demo.advance(time.time()))


@contextmanager
def _past_written(file: TextIO, start: float, days: float, written_days: float | None) -> Iterator[None]:
    """By a process of its own, on another core. Its simulation gives the same counters as ours."""

    def write() -> None:
        linux.become_child("gpul-past")
        try:
            with file:
                for node in cluster.NODES:
                    writer = recorder.Recorder(file, cluster.NAME, node.name)
                    for snapshot in DemoNode(node, start).past(days):
                        if not (written_days and snapshot.wall < start - written_days * 86400):
                            writer.record(snapshot)
                file.write(recorder.END)
        except OSError as error:
            os._exit(error.errno or errno.EIO)

    with file:
        child = multiprocessing.get_context("fork").Process(target=write, daemon=True)
        child.start()
        yield
        child.join()
    if code := child.exitcode:
        raise Problem(f"cannot write {file.name}: {os.strerror(code) if code > 0 else signal.strsignal(-code)}")


def _new_store(parent: str, name: str) -> Store:
    directory = os.path.join(parent, name)
    if os.path.exists(os.path.join(directory, database.FILE_NAME)):
        raise Problem(f"{directory} already holds a ledger: give the demo an empty --state-dir")
    state_dir.claim(directory)
    return Store(directory, Config(), simulated_node=name)

"""`gpuledger demo`."""

import argparse
import logging
import signal
import time

from gpuledger.cli import arguments
from gpuledger.outputs import web
from gpuledger.outputs.site import Site
from gpuledger.simulate import cluster
from gpuledger.simulate.demo import DemoNode

log = logging.getLogger(__name__)


def configure(parser: argparse.ArgumentParser) -> None:
    arguments.add_listen_address(parser)


def run(options: argparse.Namespace) -> None:
    listener, site, start = web.listen(*options.listen_address), Site(), time.time()
    node = DemoNode(cluster.NODES[0], start)
    for ago in (*range(86400, 900, -300), *range(900, 0, -5)):
        site.publish(node.advance(start - ago))
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    web.Server(listener, site).start()
    log.info("serving simulated data on %s port %d", *listener.getsockname()[:2])
    while not signal.sigtimedwait([signal.SIGTERM], 1):
        site.publish(node.advance(time.time()))

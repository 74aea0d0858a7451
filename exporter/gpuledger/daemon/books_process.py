"""The child that keeps the books and faces the network. It has no capabilities."""

import logging
import os
import signal
import socket
import struct
import time
from contextlib import closing
from mmap import mmap

from gpuledger import linux
from gpuledger.daemon import workers
from gpuledger.daemon.backlog import HURRY, Backlog
from gpuledger.daemon.bookkeeper import Bookkeeper
from gpuledger.daemon.journal import Journal
from gpuledger.daemon.lookout import Lookout
from gpuledger.daemon.settings import Settings
from gpuledger.devices.readings import Survey
from gpuledger.ledger.store import Store
from gpuledger.outputs import web
from gpuledger.outputs.site import Site
from gpuledger.outputs.snapshot import Collector, Snapshot

log = logging.getLogger(__name__)


def run(settings: Settings, listener: socket.socket, control: socket.socket, in_driver: mmap, heartbeat: mmap) -> None:
    def publish(snapshot: Snapshot) -> None:
        site.publish(settings.mask(snapshot))
        journal.note(snapshot)

    linux.drop_capabilities()
    with closing(Store(settings.state_dir, settings.config)) as store:
        keeper = Bookkeeper(os.uname().nodename, settings.config, settings.interval, store)
        lookout = Lookout(settings, keeper.books, control, in_driver)
        backlog = Backlog(keeper, settings.interval, publish)
        site, journal = Site(settings.compat, backlog.hurry), Journal()
        waiting = dict.fromkeys(workers.ROLES, Collector("no answer yet"))
        site.publish_opening(settings.mask(keeper.snapshot(time.time(), Survey(), None, waiting)))
        web.Server(listener, site.answer, settings.guard).start()
        for channel in settings.ganglia:
            from gpuledger.outputs.ganglia import sender

            sender.start(channel, site.latest)
        log.info("serving on %s port %d, with the books in %s", *listener.getsockname()[:2], store.path)
        due = time.monotonic()
        try:
            while _sleep_until(due, backlog):
                struct.pack_into("d", heartbeat, 0, time.monotonic())
                look = lookout.look()
                if look.is_news and signal.SIGTERM in signal.sigpending():  # which has cut the workers short
                    return
                backlog.add(look)
                due = max(due + settings.interval, time.monotonic())
        finally:
            backlog.clear()


def _sleep_until(due: float, backlog: Backlog) -> bool:
    """False if the daemon is told to stop."""
    while received := signal.sigtimedwait([signal.SIGTERM, HURRY], max(0.0, due - time.monotonic())):
        if received.si_signo == signal.SIGTERM:
            return False
        backlog.clear()
    return True

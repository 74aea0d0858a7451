"""The child that keeps the books and faces the network. It has no capabilities."""

import logging
import os
import signal
import socket
import struct
import time
from contextlib import closing, nullcontext
from mmap import mmap

from gpuledger import linux
from gpuledger.daemon import workers
from gpuledger.daemon.bookkeeper import Bookkeeper
from gpuledger.daemon.journal import Journal
from gpuledger.daemon.lookout import Lookout
from gpuledger.daemon.settings import Settings
from gpuledger.daemon.vigil import Bell
from gpuledger.devices.readings import Survey
from gpuledger.ledger.store import Store
from gpuledger.outputs import web
from gpuledger.outputs.site import Site
from gpuledger.outputs.snapshot import Collector

log = logging.getLogger(__name__)


def run(
    settings: Settings, listener: socket.socket, control: socket.socket, in_driver: mmap, heartbeat: mmap, bell: Bell
) -> None:
    linux.drop_capabilities()
    with closing(Store(settings.state_dir, settings.config)) as store:
        keeper = Bookkeeper(os.uname().nodename, settings.config, settings.interval, store)
        lookout = Lookout(settings, keeper.books, control, in_driver)
        site, journal = Site(settings.compat, bell.ring), Journal()
        waiting = dict.fromkeys(workers.ROLES, Collector("no answer yet"))
        site.publish_opening(settings.mask(keeper.snapshot(time.time(), Survey(), None, waiting)))
        web.Server(listener, site.answer, settings.guard).start()
        for channel in settings.ganglia:
            from gpuledger.outputs.ganglia import sender

            sender.start(channel, site.latest)
        log.info("serving on %s port %d, with the books in %s", *listener.getsockname()[:2], store.path)
        due = time.monotonic()
        while not signal.sigtimedwait([signal.SIGTERM], max(0.0, due - time.monotonic())):
            struct.pack_into("d", heartbeat, 0, time.monotonic())
            with bell.expected() if lookout.batch_size > 1 else nullcontext():
                look = lookout.look()
                if signal.SIGTERM in signal.sigpending():  # which has cut the workers short
                    return
                for interval in look.intervals[:-1]:
                    keeper.book(*interval)
                snapshot = keeper.enter(*look.intervals[-1], look.collectors)._replace(released=look.released)
                site.publish(settings.mask(snapshot))
            journal.note(snapshot)
            due = max(due + len(look.intervals) * settings.interval, time.monotonic())

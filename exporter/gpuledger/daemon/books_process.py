"""The child that keeps the books and faces the network. It has no capabilities."""

import logging
import os
import signal
import socket
import struct
import time
from contextlib import closing, nullcontext
from mmap import mmap

from gpuledger.common import linux
from gpuledger.daemon import workers
from gpuledger.daemon.batcher import FlushSignal
from gpuledger.daemon.error_log import ErrorLog
from gpuledger.daemon.pipeline import Pipeline
from gpuledger.daemon.poller import Poller
from gpuledger.daemon.settings import Settings
from gpuledger.devices.records import DeviceSample
from gpuledger.feed.records import PATH as FEED_PATH
from gpuledger.ledger import reserve, retirement
from gpuledger.ledger.store import Store
from gpuledger.outputs import web
from gpuledger.outputs.routes import Routes
from gpuledger.outputs.snapshot import CollectorStatus

LONGEST_WORK_SECONDS = 600
"""For a start or a repair, in which a large ledger is checked and copied."""
_BEAT_SECONDS = 10

log = logging.getLogger(__name__)


def run(
    settings: Settings,
    listener: socket.socket,
    control: socket.socket,
    in_driver: mmap,
    heartbeat: mmap,
    bell: FlushSignal,
) -> None:
    linux.drop_capabilities()

    def allow_long_work() -> None:
        struct.pack_into("d", heartbeat, 0, time.monotonic() + LONGEST_WORK_SECONDS)

    store = Store(settings.state_dir, settings.config, before_long_work=allow_long_work)
    with closing(store), reserve.held_back(settings.state_dir):
        pipeline = Pipeline(os.uname().nodename, settings.config, settings.interval, store)
        poller = Poller(settings, control, in_driver)
        routes, errors = Routes(settings.compat, bell.ring), ErrorLog()
        waiting = dict.fromkeys(workers.ROLES, CollectorStatus("no answer yet"))
        snapshot = pipeline.snapshot(time.time(), DeviceSample(), None, waiting)
        routes.publish_opening(settings.mask(snapshot))
        feeds = {}
        if settings.hub_token:
            from gpuledger.outputs.feed_route import FeedRoute

            # Always the latest snapshot, under real names.
            feeds[FEED_PATH] = FeedRoute(store.path, settings.hub_token, lambda: snapshot.current()).answer
        web.HttpServer(listener, routes.answer, settings.guard, feeds).start()
        for channel in settings.ganglia:
            from gpuledger.outputs.ganglia import sender

            sender.start(channel, routes.latest)
        log.info("serving on %s port %d, with the books in %s", *listener.getsockname()[:2], store.path)
        due = time.monotonic()
        while not signal.sigtimedwait([signal.SIGTERM], min(_BEAT_SECONDS, max(0.0, due - time.monotonic()))):
            struct.pack_into("d", heartbeat, 0, now := time.monotonic())
            if now < due:
                continue
            with bell.expected() if poller.batch_size > 1 else nullcontext():
                polled = poller.poll(pipeline.books.accounts)
                if signal.SIGTERM in signal.sigpending():  # which has cut the workers short
                    return
                for interval in polled.intervals[:-1]:
                    pipeline.book(*interval)
                if retiring := retirement.requested(settings.state_dir):
                    pipeline.retire(set() if polled.released else retiring, polled.intervals[-1][1])
                snapshot = pipeline.enter(*polled.intervals[-1], polled.collectors, polled.hosts)
                snapshot = snapshot._replace(released=polled.released)
                routes.publish(settings.mask(snapshot))
            retirement.acknowledge(settings.state_dir, retiring)
            errors.note(snapshot)
            due = max(due + len(polled.intervals) * settings.interval, time.monotonic())

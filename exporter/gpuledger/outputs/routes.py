"""What each URL answers. A scrape reads the latest snapshot and never calls the driver."""

import importlib
import threading
from collections.abc import Callable, Iterable
from typing import NamedTuple

from gpuledger.outputs import exposition, status_page
from gpuledger.outputs.compat import MODULES
from gpuledger.outputs.families import FAMILIES, PREFIX
from gpuledger.outputs.samples import samples
from gpuledger.outputs.snapshot import Snapshot

_HTML = "text/html; charset=utf-8"
_MOST_FORMATS = 8
"""Kept rendered. A client can make up any number of versions."""


class Reply(NamedTuple):
    status: int
    body: bytes
    content_type: str = "text/plain; charset=utf-8"


class Routes:
    def __init__(
        self,
        compat: Iterable[str] = (),
        hurry: Callable[[], None] = lambda: None,
        links: status_page.Links = status_page.OWN_LINKS,
    ) -> None:
        """`hurry` flushes the intervals that are still waiting in a batch."""
        self._flush = hurry
        self._links = links
        self._snapshot: Snapshot | None = None
        self._ready = threading.Event()
        modules = (module for name in dict.fromkeys(compat) for module in MODULES[name])
        self._peers = [importlib.import_module(f"gpuledger.outputs.compat.{module}") for module in modules]
        self._rendering = threading.Lock()
        self._rendered: dict[str, tuple[Snapshot, Reply]] = {}
        self._encoders: dict[str, exposition.Encoder] = {}
        """Both by content type."""

    def publish(self, snapshot: Snapshot) -> None:
        self._snapshot, self._rendered = snapshot, {}
        self._ready.set()

    def publish_opening(self, snapshot: Snapshot) -> None:
        """Served if the first interval is slow to come, as when the driver hangs from the start."""
        self._snapshot = snapshot

    def latest(self) -> Snapshot:
        """Waits for the first interval."""
        self._ready.wait()
        self._flush()
        assert self._snapshot
        return self._snapshot.current()

    def newest(self) -> Snapshot | None:
        """Unlike `latest` it waits for nothing, and wakes nobody."""
        return self._snapshot and self._snapshot.current()

    def answer(self, path: str, accept: str = "") -> Reply:
        self._ready.wait(0.5)
        snapshot = self._snapshot
        if path == "/-/healthy":
            return Reply(503, b"Stalled.\n") if snapshot and snapshot.is_stale else Reply(200, b"Healthy.\n")
        if path not in ("/", "/metrics", "/-/ready"):
            return Reply(404, b"Not found. Try / or /metrics.\n")
        if snapshot is None or (path == "/-/ready" and not self._ready.is_set()):
            return Reply(503, b"Starting.\n")
        if path == "/-/ready":
            return Reply(200, b"Ready.\n")
        self._flush()
        with self._rendering:  # so that any number of clients cost one rendering an interval
            snapshot = (self._snapshot or snapshot).current()
            kind = _HTML if path == "/" else exposition.content_type(accept)
            rendered = self._rendered.get(kind)
            if rendered is None or rendered[0] is not snapshot:
                body = self._page(snapshot) if path == "/" else self._metrics(snapshot, accept)
                rendered = snapshot, Reply(200, body, kind)
                if len(self._rendered) < _MOST_FORMATS or kind in self._rendered:
                    self._rendered[kind] = rendered
            return rendered[1]

    def _page(self, snapshot: Snapshot) -> bytes:
        return status_page.render(snapshot, self._links).encode()

    def _metrics(self, snapshot: Snapshot, accept: str) -> bytes:
        peers = (exposition.MetricSet(peer.PREFIX, peer.FAMILIES, peer.samples(snapshot)) for peer in self._peers)
        kind = exposition.content_type(accept)
        encoder = self._encoders.get(kind) or exposition.Encoder(accept)
        if len(self._encoders) < _MOST_FORMATS:
            self._encoders[kind] = encoder
        return encoder.encode([exposition.MetricSet(PREFIX, FAMILIES, samples(snapshot)), *peers])

"""What each URL answers. A scrape reads the latest snapshot and never calls the driver."""

import importlib
import threading
from collections.abc import Callable, Iterable
from typing import NamedTuple

from gpuledger.outputs import exposition, status_page
from gpuledger.outputs.families import FAMILIES, PREFIX
from gpuledger.outputs.samples import samples
from gpuledger.outputs.snapshot import Snapshot


class Reply(NamedTuple):
    status: int
    body: bytes
    content_type: str = "text/plain; charset=utf-8"


class Site:
    def __init__(self, compat: Iterable[str] = (), hurry: Callable[[], None] = lambda: None) -> None:
        """`hurry` has the readings that are still waiting published."""
        self._hurry = hurry
        self._snapshot: Snapshot | None = None
        self._ready = threading.Event()
        self._writers = [(exposition.Writer(PREFIX, FAMILIES), samples)]
        for name in dict.fromkeys(compat):
            peer = importlib.import_module(f"gpuledger.outputs.compat.{name}")
            self._writers.append((exposition.Writer(peer.PREFIX, peer.FAMILIES), peer.samples))
        self._rendering = threading.Lock()
        self._rendered: dict[str, tuple[Snapshot, Reply]] = {}

    def publish(self, snapshot: Snapshot) -> None:
        self._snapshot, self._rendered = snapshot, {}
        self._ready.set()

    def publish_opening(self, snapshot: Snapshot) -> None:
        """Served if the first interval is slow to come, as when the driver hangs from the start."""
        self._snapshot = snapshot

    def latest(self) -> Snapshot:
        """Waits for the first interval."""
        self._ready.wait()
        self._hurry()
        assert self._snapshot
        return self._snapshot.current()

    def answer(self, path: str) -> Reply:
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
        self._hurry()
        with self._rendering:  # so that any number of clients cost one rendering an interval
            snapshot = (self._snapshot or snapshot).current()
            rendered = self._rendered.get(path)
            if rendered is None or rendered[0] is not snapshot:
                rendered = self._rendered[path] = snapshot, self._render(path, snapshot)
            return rendered[1]

    def _render(self, path: str, snapshot: Snapshot) -> Reply:
        if path == "/":
            return Reply(200, status_page.render(snapshot).encode(), "text/html; charset=utf-8")
        text = "".join(writer.write(source(snapshot)) for writer, source in self._writers)
        return Reply(200, text.encode(), exposition.CONTENT_TYPE)

"""The HTTP server. Slow or numerous clients displace one another, so a scrape always gets in."""

import gzip
import io
import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from typing import TYPE_CHECKING

from gpuledger.common.errors import Problem
from gpuledger.outputs.routes import Reply

if TYPE_CHECKING:
    from gpuledger.outputs.web_auth import WebAuth

MAX_CONNECTIONS = 64
MAX_REQUEST_BYTES = 16 * 1024
IDLE_SECONDS = 90
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:",
    "X-Content-Type-Options": "nosniff",
}


def listen(host: str, port: int) -> socket.socket:
    """An empty host means every address."""
    both = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=512, dualstack_ipv6=both)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise Problem(f"cannot listen on {host}:{port}: {cause}") from error


class _LimitedReader(io.RawIOBase):
    """A connection from which only so much may be read for each request."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self.allowance = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        if self.allowance <= 0:
            raise ConnectionError("request too large")
        count = self._connection.recv_into(buffer)
        self.allowance -= count
        return count


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "HttpServer"  # type: ignore[assignment]

    def setup(self) -> None:
        super().setup()
        self.rfile.close()
        self._source = _LimitedReader(self.connection)
        self.rfile = io.BufferedReader(self._source)

    def handle_one_request(self) -> None:
        self._source.allowance = MAX_REQUEST_BYTES
        super().handle_one_request()

    def do_GET(self) -> None:
        guard = self.server.guard
        if guard and not guard.admits(self.headers.get("Authorization", "")):
            self._send(Reply(401, b"Unauthorized.\n"), {"WWW-Authenticate": "Basic"})
        else:
            reply = self.server.answer(self.path.partition("?")[0], " ".join(self.headers.get("Accept", "").split()))
            self._send(reply, guard.headers if guard else {})

    do_HEAD = do_GET

    def _send(self, reply: Reply, more: Mapping[str, str]) -> None:
        body, headers = reply.body, {**_HEADERS, **more, "Content-Type": reply.content_type}
        if len(body) > 1024 and "gzip" in self.headers.get("Accept-Encoding", ""):
            body, headers["Content-Encoding"] = gzip.compress(body, compresslevel=1, mtime=0), "gzip"
        self.send_response_only(reply.status)
        for name, value in (*headers.items(), ("Content-Length", str(len(body)))):
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """A client must not be able to fill the journal."""


class HttpServer:
    def __init__(
        self, listener: socket.socket, answer: Callable[[str, str], Reply], guard: "WebAuth | None" = None
    ) -> None:
        """`answer` is given the path and the Accept header."""
        self.answer = answer
        self.guard = guard
        self._listener = listener
        self._lock = threading.Lock()
        self._open: dict[socket.socket, str] = {}
        """Each connection's host, the oldest first."""
        self._threads = threading.BoundedSemaphore(2 * MAX_CONNECTIONS)

    def start(self) -> None:
        threading.Thread(target=self._accept, name="http", daemon=True).start()

    def _accept(self) -> None:
        while True:
            try:
                connection, address = self._listener.accept()
            except OSError:
                time.sleep(0.1)
                continue
            try:
                connection = self.guard.wrap(connection) if self.guard else connection
            except OSError:
                continue
            with self._lock:
                if len(self._open) >= MAX_CONNECTIONS:
                    self._displace()
                self._open[connection] = address[0]
            self._threads.acquire()
            threading.Thread(target=self._serve, args=(connection, address), daemon=True).start()

    def _displace(self) -> None:
        """Drop the oldest connection of the host that has the most."""
        hosts = list(self._open.values())
        victim = max(self._open, key=lambda connection: hosts.count(self._open[connection]))
        del self._open[victim]
        with suppress(OSError):
            socket.socket.shutdown(victim, socket.SHUT_RDWR)  # beneath TLS, which its own thread is using

    def _serve(self, connection: socket.socket, address: tuple[str, int]) -> None:
        try:
            with suppress(OSError):
                connection.settimeout(IDLE_SECONDS)
                if self.guard:
                    self.guard.greet(connection)
                _Handler(connection, address, self)  # type: ignore[arg-type]
        finally:
            with self._lock:
                self._open.pop(connection, None)
                connection.close()
            self._threads.release()

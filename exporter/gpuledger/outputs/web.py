"""The HTTP server. Slow or numerous clients displace one another, so that they cannot keep a scrape out."""

import gzip
import io
import select
import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from http.server import BaseHTTPRequestHandler
from typing import TYPE_CHECKING

from gpuledger.common.errors import Problem
from gpuledger.feed.records import TOKEN_HEADER
from gpuledger.outputs.routes import Reply
from gpuledger.outputs.web_connections import ConnectionPool, WebClient

if TYPE_CHECKING:
    from gpuledger.outputs.web_auth import WebAuth

MAX_CONNECTIONS = 64
MAX_REQUEST_BYTES = 16 * 1024
IDLE_SECONDS = 90
"""Between a reply and the first byte of the next request."""
REQUEST_SECONDS = 10
"""For a whole request. The first one's time runs from the connection's start, and so covers the TLS handshake."""
REPLY_SECONDS = 30
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="gpuledger"'}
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
        return socket.create_server((host, port), family=family, backlog=1024, dualstack_ipv6=both)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise Problem(f"cannot listen on {host}:{port}: {cause}") from error


class _LimitedStream(io.RawIOBase):
    """A connection on which each request has only so many bytes, and each request and reply only so much time."""

    def __init__(self, connection: socket.socket, deadline: float) -> None:
        self._connection = connection
        self._allowance = MAX_REQUEST_BYTES
        self._deadline: float | None = deadline
        """None until the next request begins."""

    def expect_request(self) -> None:
        self._allowance, self._deadline = MAX_REQUEST_BYTES, None

    def begin_reply(self) -> None:
        self._deadline = time.monotonic() + REPLY_SECONDS

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        if self._allowance <= 0:
            raise ConnectionError("request too large")
        if self._deadline is None:
            self._await_request()
        self._set_timeout()
        count = self._connection.recv_into(buffer)
        self._allowance -= count
        return count

    def write(self, data: bytes) -> int:  # type: ignore[override]
        rest = memoryview(data)
        while rest:  # under TLS, `sendall` would start its timeout afresh for each record
            self._set_timeout()
            rest = rest[self._connection.send(rest) :]
        return len(data)

    def _await_request(self) -> None:
        """Watches the socket beneath TLS, where a record that drips is seen from its first byte."""
        poll = select.poll()
        poll.register(self._connection, select.POLLIN)
        decrypted = getattr(self._connection, "pending", int)()
        if not (decrypted or poll.poll(1000 * IDLE_SECONDS)):
            raise TimeoutError

    def _set_timeout(self) -> None:
        if self._deadline is None:
            self._deadline = time.monotonic() + REQUEST_SECONDS
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        self._connection.settimeout(left)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: "HttpServer"  # type: ignore[assignment]

    def __init__(self, client: WebClient, server: "HttpServer") -> None:
        self._client = client
        super().__init__(client.connection, (client.host, 0), server)  # type: ignore[arg-type]

    def setup(self) -> None:
        self.connection = self._client.connection
        self.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._stream = _LimitedStream(self.connection, self._client.since + REQUEST_SECONDS)
        self.rfile, self.wfile = io.BufferedReader(self._stream), self._stream  # type: ignore[assignment]

    def handle_one_request(self) -> None:
        super().handle_one_request()
        self._stream.expect_request()

    def do_GET(self) -> None:
        guard = self.server.guard
        if guard and not self._is_admitted(guard):
            self._send(Reply(401, b"Unauthorized.\n"), {**guard.headers, **_CHALLENGE})
            return
        path, _, query = self.path.partition("?")
        with self.server.pool.serving(self._client):
            if feed := self.server.feeds.get(path):
                reply = feed(query, self.headers.get(TOKEN_HEADER, ""))
            else:
                reply = self.server.answer(path, " ".join(self.headers.get("Accept", "").split()))
        self._send(reply, guard.headers if guard else {})

    def _is_admitted(self, guard: "WebAuth") -> bool:
        guard.recheck(self.connection)
        authorization = self.headers.get("Authorization", "")
        with self.server.pool.checking(self._client) if guard.needs_hashing(authorization) else nullcontext():
            return guard.admits(authorization)

    do_HEAD = do_GET

    def _send(self, reply: Reply, more: Mapping[str, str]) -> None:
        body, headers = reply.body, {**_HEADERS, **more, "Content-Type": reply.content_type}
        if len(body) > 1024 and "gzip" in self.headers.get("Accept-Encoding", ""):
            body, headers["Content-Encoding"] = gzip.compress(body, compresslevel=1, mtime=0), "gzip"
        self._stream.begin_reply()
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
        self,
        listener: socket.socket,
        answer: Callable[[str, str], Reply],
        guard: "WebAuth | None" = None,
        feeds: Mapping[str, Callable[[str, str], Reply]] | None = None,
    ) -> None:
        """`answer` is given the path and the Accept header. `feeds` are by path, and are given the query and token."""
        self.answer = answer
        self.feeds = feeds or {}
        self.guard = guard
        self._listener = listener
        self.pool = ConnectionPool(MAX_CONNECTIONS)
        self._threads = threading.BoundedSemaphore(2 * MAX_CONNECTIONS)
        """A displaced client's thread takes a moment to end."""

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
            client = WebClient(connection, address[0])
            if not self.pool.add(client):
                connection.close()
                continue
            self._threads.acquire()
            threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client: WebClient) -> None:
        try:
            with suppress(OSError):
                client.connection.settimeout(REQUEST_SECONDS)  # which holds for a handshake as a whole
                if self.guard:
                    self.guard.greet(client.connection)
                _Handler(client, self)
        finally:
            self.pool.remove(client)
            self._threads.release()

"""Which connections the HTTP server keeps, and whose password it checks next."""

import select
import socket
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class WebClient:
    def __init__(self, connection: socket.socket, host: str) -> None:
        self.connection, self.host = connection, host
        self.since = time.monotonic()
        """When it was accepted, or the server last worked for it."""
        self.is_served = False
        """The server is working for it, rather than waiting for it."""
        self.turn: threading.Event | None = None
        """While it queues for a password check: set when that may begin, or when it is dropped."""

    def has_hung_up(self) -> bool:
        poll = select.poll()
        poll.register(self.connection, select.POLLRDHUP)
        return bool(poll.poll(0))


class ConnectionPool:
    def __init__(self, size: int) -> None:
        self._size = size
        self._changed = threading.Condition()
        self._clients: set[WebClient] = set()
        self._queues: dict[str, deque[WebClient]] = {}
        """Those who wait for a password check, by host. The first host is next."""
        self._checked: WebClient | None = None
        self._newest_next = False

    def add(self, client: WebClient) -> bool:
        """Waits only while all connections of the host that has the most are being answered.

        Nobody is displaced for a client that has hung up, which is also the fastest way through a flood of them.
        """
        with self._changed:
            if len(self._clients) >= self._size and client.has_hung_up():
                return False
            while len(self._clients) >= self._size:
                if victim := self._least_deserving():
                    self._drop(victim)
                else:
                    self._changed.wait()
            self._clients.add(client)
            return True

    def remove(self, client: WebClient) -> None:
        with self._changed:
            self._clients.discard(client)
            client.connection.close()
            self._changed.notify()

    @contextmanager
    def serving(self, client: WebClient) -> Iterator[None]:
        """Meanwhile the client is not displaced."""
        with self._changed:
            self._require_open(client)
            client.is_served = True
        try:
            yield
        finally:
            with self._changed:
                client.is_served, client.since = False, time.monotonic()
                self._changed.notify()

    @contextmanager
    def checking(self, client: WebClient) -> Iterator[None]:
        """Waits for the client's turn to have its password checked. Raises OSError if it is dropped before."""
        turn = threading.Event()
        with self._changed:
            self._require_open(client)
            if self._checked:
                client.turn = turn
                self._queues.setdefault(client.host, deque()).append(client)
            else:
                self._checked, client.is_served = client, True
                turn.set()
        turn.wait()
        try:
            with self.serving(client):
                yield
        finally:
            with self._changed:
                if self._checked is client:
                    self._pass_turn()

    def _require_open(self, client: WebClient) -> None:
        if client not in self._clients:
            raise ConnectionAbortedError

    def _least_deserving(self) -> WebClient | None:
        """Of the host that has the most: one with an unchecked password, or else the one waited for longest."""
        counts = Counter(client.host for client in self._clients)
        most = max(counts.values())
        waiting = (client for client in self._clients if counts[client.host] == most and not client.is_served)
        return min(waiting, key=lambda client: (not client.turn, client.since), default=None)

    def _drop(self, client: WebClient) -> None:
        self._clients.remove(client)
        self._end_wait(client)
        with suppress(OSError):
            socket.socket.shutdown(client.connection, socket.SHUT_RDWR)  # beneath TLS, which its own thread is using

    def _end_wait(self, client: WebClient) -> None:
        if client.turn:
            self._queues[client.host].remove(client)
            if not self._queues[client.host]:
                del self._queues[client.host]
            client.turn.set()
            client.turn = None

    def _pass_turn(self) -> None:
        for client in [client for queue in self._queues.values() for client in queue if client.has_hung_up()]:
            self._drop(client)
        self._checked = None
        if self._queues:
            host = next(iter(self._queues))
            queue = self._queues[host] = self._queues.pop(host)
            # By turns the newest, so that a burst of guesses is not waited out, and the oldest, so that none starves.
            self._newest_next = not self._newest_next
            self._checked = queue[-1 if self._newest_next else 0]
            self._checked.is_served = True
            self._end_wait(self._checked)

"""Messages between the books and a worker.

Requests are JSON, since they go from the process that faces the network to ones with capabilities.
Answers are pickles. An empty message repeats the last one, which saves most of the work on a quiet node.
"""

import json
import pickle
import select
import socket
from collections.abc import Callable
from typing import Any


def _send(connection: socket.socket, message: bytes) -> None:
    connection.sendall(len(message).to_bytes(4, "big") + message)


def _receive(connection: socket.socket) -> bytes:
    header = connection.recv(4, socket.MSG_WAITALL)
    size = int.from_bytes(header, "big")
    message = connection.recv(size, socket.MSG_WAITALL) if size else b""
    if len(header) + len(message) != 4 + size:
        raise ConnectionResetError
    return message


def answer_requests(connection: socket.socket, parse: Callable[[Any], Any], work: Callable[..., object]) -> None:
    """The worker's side. `parse` turns a request into the arguments of `work`."""
    arguments: Any = ()
    last = None
    while True:
        if request := _receive(connection):
            arguments = parse(json.loads(request))
        answer = work(*arguments)
        _send(connection, b"" if answer == last else pickle.dumps(answer, pickle.HIGHEST_PROTOCOL))
        last = answer


class Channel:
    """The books' side. Its methods raise OSError once the worker has died."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._request: object = None
        self._answer: Any = None

    def send(self, request: Any, plain: Callable[[Any], object]) -> None:
        _send(self._connection, b"" if request == self._request else json.dumps(plain(request)).encode())
        self._request = request

    def receive(self, patience: float) -> Any:
        """None if no answer comes in time."""
        if not select.select([self._connection], [], [], patience)[0]:
            return None
        if message := _receive(self._connection):
            self._answer = pickle.loads(message)
        return self._answer

    def close(self) -> None:
        self._connection.close()

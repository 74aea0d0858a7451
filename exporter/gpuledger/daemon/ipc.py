"""Messages between the books and a worker.

Requests are JSON, since they go from the process that faces the network to ones with capabilities.
Answers are pickles. An empty message repeats the last one, which saves most of the work on a quiet node.
Both ends keep pickle's memo for a while, so an object that was sent before is only referred to. A worker must
therefore never change what it has answered with.
"""

import io
import json
import pickle
import select
import socket
from collections.abc import Callable
from typing import Any

_MEMO_BYTES = 1 << 16
_AFRESH, _FURTHER = b"0", b"1"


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
    last, buffer, sent = None, io.BytesIO(), _MEMO_BYTES
    pickler = pickle.Pickler(buffer, pickle.HIGHEST_PROTOCOL)
    while True:
        if request := _receive(connection):
            arguments = parse(json.loads(request))
        answer = work(*arguments)
        buffer.seek(0)
        buffer.truncate()
        if answer != last:
            if sent >= _MEMO_BYTES:
                pickler.clear_memo()
                sent = 0
            buffer.write(_FURTHER if sent else _AFRESH)
            pickler.dump(answer)
            sent += buffer.tell()
        _send(connection, buffer.getvalue())
        last = answer


class WorkerConnection:
    """The books' side. Its methods raise OSError once the worker has died."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._request: object = None
        self._answer: Any = None
        self._buffer = io.BytesIO()
        self._unpickler = pickle.Unpickler(self._buffer)

    def send(self, request: Any, plain: Callable[[Any], object]) -> None:
        _send(self._connection, b"" if request == self._request else json.dumps(plain(request)).encode())
        self._request = request

    def receive(self, patience: float) -> Any:
        """None if no answer comes in time."""
        if not select.select([self._connection], [], [], patience)[0]:
            return None
        if message := _receive(self._connection):
            if message.startswith(_AFRESH):
                self._unpickler = pickle.Unpickler(self._buffer)
            self._buffer.seek(0)
            self._buffer.write(message)
            self._buffer.seek(1)
            self._answer = self._unpickler.load()
        return self._answer

    def close(self) -> None:
        self._connection.close()

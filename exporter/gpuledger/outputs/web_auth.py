"""Lets in only the clients that the web config allows."""

import base64
import hashlib
import logging
import os
import socket
import ssl
import threading
from collections.abc import Mapping
from contextlib import suppress

from gpuledger.common.errors import Problem
from gpuledger.outputs import web_config

_BCRYPT_MAX_BYTES = 72

log = logging.getLogger(__name__)


class WebAuth:
    def __init__(self, path: str) -> None:
        self._path = os.path.abspath(path)
        self._config = web_config.load(self._path)
        self._stamps = self._read_stamps()
        self._checking = threading.Lock()
        self._accepted: set[tuple[str, bytes]] = set()

    @property
    def headers(self) -> Mapping[str, str]:
        return self._config.headers

    def _read_stamps(self) -> dict[str, int]:
        stamps = {}
        for file in self._config.files:
            with suppress(OSError):
                stamps[file] = os.stat(file).st_ctime_ns
        return stamps

    def _refresh(self) -> None:
        """A renewed certificate or a new password takes effect at the next connection."""
        if (stamps := self._read_stamps()) != self._stamps:
            self._stamps = stamps
            try:
                self._config = web_config.load(self._path)
            except Problem as problem:
                log.warning("keeping the web config as it was, until a restart: %s", problem)

    def wrap(self, connection: socket.socket) -> socket.socket:
        """Does not block."""
        self._refresh()
        tls = self._config.tls
        return tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False) if tls else connection

    def greet(self, connection: socket.socket) -> None:
        """Raises OSError for a client that is not let in."""
        if isinstance(connection, ssl.SSLSocket):
            connection.do_handshake()
            names = {name[1] for name in (connection.getpeercert() or {}).get("subjectAltName", ())}
            if self._config.allowed_names and names.isdisjoint(self._config.allowed_names):
                raise ConnectionRefusedError

    def admits(self, authorization: str) -> bool:
        hashes = self._config.hashes
        if not hashes:
            return True
        scheme, _, encoded = authorization.partition(" ")
        try:
            user, _, password = base64.b64decode(encoded, validate=True).partition(b":")
            hashed, password = hashes.get(user.decode()), password[:_BCRYPT_MAX_BYTES]
        except ValueError:
            return False
        if scheme.lower() != "basic":
            return False
        attempt = hashed or "", hashlib.sha256(password).digest()
        if attempt in self._accepted:
            return True
        import bcrypt

        # One check at a time, so that guessing costs at most one core and never delays a known client.
        # An unknown user takes as long as a known one.
        with self._checking, suppress(ValueError):
            if bcrypt.checkpw(password, (hashed or next(iter(hashes.values()))).encode()) and hashed:
                self._accepted.add(attempt)
                return True
        return False

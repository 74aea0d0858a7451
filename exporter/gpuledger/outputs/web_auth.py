"""Lets in only the clients that the web config allows."""

import base64
import hashlib
import logging
import socket
import ssl
import threading
from collections.abc import Mapping
from contextlib import suppress
from weakref import WeakKeyDictionary

from gpuledger.outputs.web_config import WebConfig
from gpuledger.outputs.web_reload import ConfigReloader

_BCRYPT_MAX_BYTES = 72

log = logging.getLogger(__name__)


class WebAuth:
    def __init__(self, path: str) -> None:
        self._file = ConfigReloader(path)
        self._checking = threading.Lock()
        self._accepted: set[tuple[str, bytes]] = set()
        self._terms: WeakKeyDictionary[socket.socket, object] = WeakKeyDictionary()
        """Those under which each connection was made."""
        for section in self._file.config.empty_sections:
            log.warning("warning: %s has nothing under %s", path, section)
        if protections := self._file.config.protections:
            log.info("%s turns on: %s", path, ", ".join(protections))
        else:
            log.warning("warning: %s is empty or sets no TLS and no password: anyone who can connect is served", path)

    @property
    def headers(self) -> Mapping[str, str]:
        return self._file.config.headers

    def config(self) -> WebConfig:
        return self._file.refresh()

    def wrap(self, connection: socket.socket) -> socket.socket:
        """Does not wait for the client."""
        config = self._file.refresh()
        if config.tls:
            connection = config.tls.wrap_socket(connection, server_side=True, do_handshake_on_connect=False)
        self._terms[connection] = config.tls_terms
        return connection

    def greet(self, connection: socket.socket) -> None:
        """Raises OSError for a client that is not let in."""
        if isinstance(connection, ssl.SSLSocket):
            connection.do_handshake()
            names = {name[1] for name in (connection.getpeercert() or {}).get("subjectAltName", ())}
            allowed = self._file.config.allowed_names
            if allowed and names.isdisjoint(allowed):
                raise ConnectionRefusedError

    def recheck(self, connection: socket.socket) -> None:
        """Raises OSError if the config now demands another handshake than the one that the connection made."""
        terms = self._file.refresh().tls_terms
        if self._terms.get(connection, terms) != terms:
            raise ConnectionAbortedError

    def needs_hashing(self, authorization: str) -> bool:
        """Whether `admits` will be slow."""
        hashes, given = self._file.config.hashes, _credentials(authorization)
        return bool(hashes and given and _attempt(hashes, *given) not in self._accepted)

    def admits(self, authorization: str) -> bool:
        hashes = self._file.refresh().hashes
        if not hashes:
            return True
        if not (given := _credentials(authorization)):
            return False
        (user, password), attempt = given, _attempt(hashes, *given)
        if attempt in self._accepted:
            return True
        import bcrypt

        # One check at a time, so that guessing costs at most one core. An unknown user takes as long as a known one.
        with self._checking, suppress(ValueError):
            if bcrypt.checkpw(password, hashes.get(user, next(iter(hashes.values()))).encode()) and user in hashes:
                self._accepted.add(attempt)
                return True
        return False


def _credentials(authorization: str) -> tuple[str, bytes] | None:
    scheme, _, encoded = authorization.partition(" ")
    try:
        user, _, password = base64.b64decode(encoded, validate=True).partition(b":")
        return (user.decode(), password[:_BCRYPT_MAX_BYTES]) if scheme.lower() == "basic" else None
    except ValueError:
        return None


def _attempt(hashes: Mapping[str, str], user: str, password: bytes) -> tuple[str, bytes]:
    """It holds the user's hash, so that a password once accepted is not taken after it is changed or removed."""
    return hashes.get(user, ""), hashlib.sha256(password).digest()

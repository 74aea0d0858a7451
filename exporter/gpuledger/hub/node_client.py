"""Asks one node for a page of its feed. A node is trusted with neither the hub's time nor its memory."""

import asyncio
import base64
import ssl
import zlib
from typing import Any, NamedTuple

import httpx

from gpuledger.common.errors import Problem
from gpuledger.common.text import label
from gpuledger.feed.records import TOKEN_HEADER, VERSION
from gpuledger.history.client import root_cause
from gpuledger.hub import loopback
from gpuledger.hub.targets import Target
from gpuledger.settings.tokens import read_token
from gpuledger.settings.yaml_file import read_bytes

MAX_PAGE_BYTES = 32 << 20
PATIENCE_SECONDS = 30
_KEEP_ALIVE_SECONDS = 80
"""Below the node's own limit."""
_REFUSALS = {
    401: "it wants a password, or another one: see --node.user and --node.password-file",
    403: "it refuses the token: --node-token-file must hold the same as its hub_token_file",
    404: "it has no feed: it needs gpuledger 0.3.0 or later, with hub_token_file in its config",
}


class NodeAccess(NamedTuple):
    """The flags that say how nodes are reached."""

    token_file: str | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    user: str | None = None
    password_file: str | None = None
    insecure: bool = False


class Credentials:
    """Read once, for all nodes."""

    def __init__(self, access: NodeAccess, checks_loopback: bool = False) -> None:
        """Only the policy needs to know who answers on loopback."""
        self._access, self.checks_loopback = access, checks_loopback and not access.insecure
        self.headers = {"Accept-Encoding": "gzip"}
        if access.token_file:
            self.headers[TOKEN_HEADER] = read_token(access.token_file)
        if access.password_file:
            pair = f"{access.user}:".encode() + read_bytes(access.password_file).strip()
            self.headers["Authorization"] = f"Basic {base64.b64encode(pair).decode()}"
        self.verifies = bool(access.ca_file or not access.insecure)
        try:
            self.tls = ssl.create_default_context(cafile=access.ca_file)
            if access.cert_file:
                self.tls.load_cert_chain(access.cert_file, access.key_file)
        except OSError as error:
            files = " or ".join(filter(None, (access.ca_file, access.cert_file, access.key_file)))
            raise Problem(f"cannot use {files}: {error.strerror}") from error
        if not self.verifies:
            self.tls.check_hostname, self.tls.verify_mode = False, ssl.CERT_NONE

    def scheme_for(self, target: Target) -> str:
        may_be_plain = target.is_loopback or self._access.insecure
        if target.scheme == "http" and not may_be_plain:
            raise Problem("beyond loopback the hub demands verified TLS, unless it is given --node.insecure")
        wants_tls = self._access.ca_file or self._access.cert_file or not may_be_plain
        return target.scheme or ("https" if wants_tls else "http")


class Body(NamedTuple):
    """It stays compressed while it waits for its turn."""

    content: bytes
    is_compressed: bool

    def unpacked(self) -> bytes:
        if not self.is_compressed:
            return self.content
        reader = zlib.decompressobj(16 + zlib.MAX_WBITS)
        try:
            content = reader.decompress(self.content, MAX_PAGE_BYTES)
        except zlib.error as error:
            raise Problem("its reply is damaged") from error
        if not reader.eof:
            raise Problem("its reply is too large" if len(content) == MAX_PAGE_BYTES else "its reply is cut short")
        return content


class NodeClient:
    def __init__(self, target: Target, credentials: Credentials) -> None:
        self._target, self._credentials = target, credentials
        self._last_peer: tuple[object, bool] = None, False
        """A connection on loopback, and whether a daemon serves it."""
        # The transport alone follows no redirect and uses no proxy, so the token goes to the target and nowhere else.
        limits = httpx.Limits(keepalive_expiry=_KEEP_ALIVE_SECONDS)
        self._transport = httpx.AsyncHTTPTransport(verify=credentials.tls, limits=limits, trust_env=False)

    @property
    def is_verified(self) -> bool:
        """Of the last page."""
        has_tls = self._credentials.scheme_for(self._target) == "https"
        return self._credentials.verifies if has_tls else self._last_peer[1]

    def _check_peer(self, stream: Any) -> None:
        if self._credentials.checks_loopback and self._target.is_loopback and stream is not self._last_peer[0]:
            self._last_peer = None, False
            ends = [stream.get_extra_info(name) for name in ("client_addr", "server_addr")]
            if all(ends):
                self._last_peer = stream, loopback.is_served_by_a_daemon(*(end[:2] for end in ends))

    async def close(self) -> None:
        await self._transport.aclose()

    async def fetch(self, cursor: str) -> Body:
        url = self._target.url(self._credentials.scheme_for(self._target))
        asked = {"version": str(VERSION), "cursor": cursor}
        request = httpx.Request("GET", url, params=asked, headers=self._credentials.headers)
        try:
            return await asyncio.wait_for(self._exchange(request), PATIENCE_SECONDS)
        except asyncio.TimeoutError as error:
            raise Problem(f"it gave no answer within {PATIENCE_SECONDS} s") from error
        except (httpx.HTTPError, OSError) as error:
            cause = root_cause(error)
            raise Problem(f"it cannot be read: {cause or 'the connection was closed'}") from error

    async def _exchange(self, request: httpx.Request) -> Body:
        reply, content = await self._transport.handle_async_request(request), bytearray()
        try:
            self._check_peer(reply.extensions["network_stream"])
            async for chunk in reply.aiter_raw():
                content += chunk
                if len(content) > MAX_PAGE_BYTES:
                    raise Problem("its reply is too large")
        finally:
            await reply.aclose()
        if (status := reply.status_code) != httpx.codes.OK:
            said = label(content[:200].decode(errors="replace").strip())
            raise Problem(_REFUSALS.get(status, f"it answers HTTP {status}: {said}"))
        return Body(bytes(content), reply.headers.get("Content-Encoding") == "gzip")

"""What holds for every request: its path prefix, its size, its origin, and the headers of its answer."""

import re
from urllib.parse import urlsplit

from fastapi import HTTPException, Request, status
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gpuledger.portal import errors
from gpuledger.portal.limits import TURNS, Turn
from gpuledger.portal.urls import PREFIX

MOST_BODY_BYTES, MOST_QUERY_BYTES = 1 << 20, 1 << 14
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'self'"
    ),
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
"""A route may set its own in place of one, as a stylesheet does for caching."""


class Guards:
    def __init__(self, app: ASGIApp, hub_url: str) -> None:
        self._app, self._url = app, urlsplit(hub_url)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        headers, turns = Headers(scope=scope), list[Turn]()
        scope[TURNS] = turns
        self._set_prefix(scope, headers)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for turn in turns:
                    turn.end_work()
                for name, value in HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        try:
            if refusal := self._refusal(scope, headers):
                await errors.answer(Request(scope), *refusal)(scope, receive, send_with_headers)
            else:
                await self._app(scope, _limited(receive), send_with_headers)
        finally:
            for turn in turns:
                turn.close()

    def _set_prefix(self, scope: Scope, headers: Headers) -> None:
        """Anyone may send the header, since it changes only the links in their own answer."""
        prefix, path = headers.get("X-Forwarded-Prefix", "").rstrip("/"), scope["path"]
        if not re.fullmatch(PREFIX, prefix, re.ASCII):
            prefix = self._url.path.rstrip("/")
            if f"{path}/".startswith(f"{prefix}/"):  # a proxy may pass it on, or take it off
                path = path[len(prefix) :]
        scope["root_path"], scope["path"] = prefix, prefix + (path or "/")

    def _refusal(self, scope: Scope, headers: Headers) -> tuple[int, str] | None:
        if len(scope["query_string"]) > MOST_QUERY_BYTES:
            return 422, f"the parameters are longer than {MOST_QUERY_BYTES:,} bytes"
        if scope["method"] not in ("GET", "HEAD", "OPTIONS") and self._is_from_another_site(headers):
            return status.HTTP_403_FORBIDDEN, "that request came from another site's page"
        return None

    def _is_from_another_site(self, headers: Headers) -> bool:
        """Browsers send one of these with every POST, and no page can change them. Scripts send neither."""
        if site := headers.get("Sec-Fetch-Site"):
            return site not in ("same-origin", "none")
        if (origin := headers.get("Origin")) is None:
            return False
        host = origin.partition("://")[2].lower()
        return not host or host not in (headers.get("Host", "").lower(), self._url.netloc.lower())


def _limited(receive: Receive) -> Receive:
    size = 0

    async def counted() -> Message:
        nonlocal size
        message = await receive()
        if (size := size + len(message.get("body", b""))) > MOST_BODY_BYTES:
            raise HTTPException(413, f"the body is larger than {MOST_BODY_BYTES:,} bytes")
        return message

    return counted

"""Who asks: by a proxy's header, a bearer token or a session's cookie."""

import hmac
from typing import NamedTuple

from fastapi import HTTPException, Request, status

from gpuledger.hub import tokens
from gpuledger.hub.database import Database
from gpuledger.hub.tokens import Caller, Token
from gpuledger.portal.settings import Proxy

COOKIE = "gpuledger_session"
SECRET_HEADER = "X-Gpuledger-Proxy-Secret"


class Identity(NamedTuple):
    caller: Caller
    token: Token | None = None
    """None for a proxy's user."""

    @property
    def session(self) -> Token | None:
        return self.token if self.token and self.token.kind == tokens.SESSION else None


def unknown(detail: str) -> HTTPException:
    return HTTPException(status.HTTP_401_UNAUTHORIZED, detail, {"WWW-Authenticate": "Bearer"})


def identify(request: Request, database: Database, proxy: Proxy | None) -> Identity:
    if proxy and (user := _proxys_user(request, proxy)):
        return Identity(Caller(user))
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        if not (token := tokens.find(database, secret.strip(), tokens.SCRIPT, tokens.COMMAND)):
            raise unknown("it does not know this token")
        if token.has_expired:
            raise unknown("this token has expired: `gpuledger hub token` makes another")
    elif cookie := request.cookies.get(COOKIE):
        if not (token := tokens.find(database, cookie, tokens.SESSION)) or token.has_expired:
            raise unknown("this session has ended: `gpuledger login` prints a new link")
    else:
        raise unknown("it wants a token, or a sign-in with `gpuledger login`")
    return Identity(token.caller, token)


def _proxys_user(request: Request, proxy: Proxy) -> str | None:
    """Any user of the hub's machine can reach loopback, so the peer's address proves nothing."""
    server, given = request.scope.get("server"), request.headers.get(SECRET_HEADER, "")
    is_over_the_socket = server is not None and server[1] is None
    has_the_secret = bool(proxy.secret) and hmac.compare_digest(given.encode(), proxy.secret.encode())
    if not (is_over_the_socket or has_the_secret) or not (names := request.headers.getlist(proxy.header)):
        return None
    user = names[0].encode("latin-1").decode(errors="replace")
    # Two names mean that the proxy has added its own to one that the client sent.
    if len(names) > 1 or "," in user or not tokens.is_a_name(user):
        raise unknown(f"the proxy's header {proxy.header} does not name one user")
    return user

"""A browser's session: how it begins with a link, and how it ends."""

from typing import Annotated, Any
from urllib.parse import parse_qsl, urlsplit

from fastapi import APIRouter, Depends, Request, Response, status
from fastapi.responses import RedirectResponse

from gpuledger.hub import tokens
from gpuledger.ledger.accounts import SECOND
from gpuledger.portal import small_pages
from gpuledger.portal.access import Viewer, access_of
from gpuledger.portal.callers import COOKIE
from gpuledger.portal.urls import is_local, prefix_of

router = APIRouter(include_in_schema=False)


async def _form(request: Request) -> dict[str, str]:
    return dict(parse_qsl((await request.body()).decode(errors="replace")))


Form = Annotated[dict[str, str], Depends(_form)]


def link_to(secret: str) -> str:
    """Below the hub's URL."""
    return f"/sign-in/{secret}"


def _cookie_options(request: Request) -> dict[str, Any]:
    """Lax, so that a link in a mail finds its reader signed in."""
    url = urlsplit(access_of(request).site.hub_url)
    by_the_site = url.scheme if url.netloc == request.headers.get("Host") else ""
    is_secure = "https" in (request.scope["scheme"], request.headers.get("X-Forwarded-Proto"), by_the_site)
    return {"path": prefix_of(request) or "/", "httponly": True, "samesite": "lax", "secure": is_secure}


def _redirect(request: Request, path: str) -> Response:
    return RedirectResponse(prefix_of(request) + path, status.HTTP_303_SEE_OTHER)


def _spent(request: Request) -> Response:
    why = "A link works once, and for ten minutes."
    return small_pages.page(request, "This link no longer works", why, small_pages.HOW_TO_SIGN_IN, code=410)


@router.get("/sign-in")
def explain(request: Request) -> Response:
    return small_pages.page(request, "Sign in", small_pages.HOW_TO_SIGN_IN)


@router.get("/sign-in/{link}")
def confirm(link: str, request: Request) -> Response:
    """It changes nothing, since mail scanners and chat programs open links."""
    if not (token := tokens.find(access_of(request).database, link, tokens.LINK)) or token.has_expired:
        return _spent(request)
    about = f"This link signs this browser in as `{token.user}`."
    return small_pages.page(request, "Sign in", about, action=link_to(link), button="Sign in")


@router.post("/sign-in/{link}")
def sign_in(link: str, request: Request) -> Response:
    database = access_of(request).database
    # It is looked up first, so that a stranger cannot keep the database's writers waiting.
    if not ((found := tokens.find(database, link, tokens.LINK)) and (session := tokens.redeem(database, link))):
        return _spent(request)
    reply = _redirect(request, "/cluster" if found.is_admin else "/")  # an admin seldom has jobs
    reply.set_cookie(COOKIE, session, tokens.LIFETIMES[tokens.SESSION] // SECOND, **_cookie_options(request))
    return reply


@router.get("/sign-out")
def offer_sign_out(request: Request) -> Response:
    return small_pages.page(request, "Sign out", action="/sign-out", button="Sign out")


@router.post("/sign-out")
def sign_out(request: Request) -> Response:
    database = access_of(request).database
    if session := tokens.find(database, request.cookies.get(COOKIE, ""), tokens.SESSION):
        tokens.revoke(database, session.user, session.id)
    reply = small_pages.page(request, "You are signed out", small_pages.HOW_TO_SIGN_IN)
    reply.delete_cookie(COOKIE, **_cookie_options(request))
    return reply


@router.post("/look-as")
def look_as(form: Form, view: Viewer, request: Request) -> Response:
    """For the demo. The form has `user`, which is empty for the admin's own view, and perhaps the `next` path."""
    view.look_as(form.get("user", ""))
    return _redirect(request, form["next"] if is_local(form.get("next", "")) else "/")

"""The stylesheet, the script that keeps a page current, and the page for a failure."""

from functools import cache
from http import HTTPStatus

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from gpuledger.portal import small_pages
from gpuledger.portal.pages.page import templates
from gpuledger.portal.urls import prefix_of

router = APIRouter()
_KEPT = {"Cache-Control": "max-age=600"}
_FAILURES = {
    HTTPStatus.NOT_FOUND: ("Nothing was found", "You see your own jobs, and those of any account that you lead."),
    HTTPStatus.TOO_MANY_REQUESTS: ("That was too much at once", ""),
    HTTPStatus.SERVICE_UNAVAILABLE: ("The hub cannot answer now", "No record is lost. Try again in a few minutes."),
    HTTPStatus.CONFLICT: ("That cannot be done", ""),
    HTTPStatus.FORBIDDEN: ("That is not allowed", ""),
}
_WRONG_REQUEST = "That cannot be shown", "Go back, and change what you asked for."


@cache
def _file(name: str) -> str:
    return templates().get_template(name).render()


@router.get("/static/portal.css")
def stylesheet() -> Response:
    return Response(_file("portal.css"), media_type="text/css", headers=_KEPT)


@router.get("/static/live.js")
def script() -> Response:
    return Response(_file("live.js"), media_type="text/javascript", headers=_KEPT)


@router.get("/static/icon.svg")
def icon() -> Response:
    return Response(_file("icon.j2"), media_type="image/svg+xml", headers=_KEPT)


def error_page(request: Request, code: int, detail: str) -> Response:
    """It asks nothing of the database, which may be what fails."""
    if code == HTTPStatus.UNAUTHORIZED:
        return small_pages.error(request, code, detail)
    title, advice = _FAILURES.get(HTTPStatus(code), _WRONG_REQUEST)
    cause = "There is no such page." if detail == "Not Found" else f"{detail[:1].upper()}{detail[1:].rstrip('.')}."
    values = {"title": title, "cause": cause, "advice": advice, "prefix": prefix_of(request), "page": None}
    return HTMLResponse(templates().get_template("error.j2").render(values), code)

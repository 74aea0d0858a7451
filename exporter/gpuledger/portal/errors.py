"""How a failure is answered: in one line of JSON for a program, and as a page for a browser."""

import re
from collections.abc import Mapping

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from gpuledger.common.errors import Problem, UsageError
from gpuledger.common.text import printable
from gpuledger.history import hub_calls
from gpuledger.hub.billing.bills import Refused
from gpuledger.hub.billing.limited import Busy, Forbidden
from gpuledger.hub.database import DatabaseProblem
from gpuledger.hub.policy.keeping import NotKept
from gpuledger.hub.timed_database import TooLarge
from gpuledger.portal import small_pages
from gpuledger.portal.urls import prefix_of

_STATUS = {
    UsageError: 400,
    Forbidden: 403,
    Refused: 409,
    NotKept: 409,
    TooLarge: 422,
    Busy: 503,
    DatabaseProblem: 503,
    Problem: 404,
}
_FOR_PROGRAMS = ("/api/", "/openapi.json", "/metrics", "/-/")
_FLAG = r"(?<![\w'\"-])--(by|since|until|split|limit|month|timezone|cluster|user)\b"


def install(app: FastAPI) -> None:
    """The pages may replace `app.state.error_page`, which is given the request, the status and the cause."""
    app.state.error_page = small_pages.error
    for kind in (Problem, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _explained)


def _path(request: Request) -> str:
    return str(request.scope["path"]).removeprefix(prefix_of(request))


def answer(request: Request, code: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    if _path(request).startswith(_FOR_PROGRAMS):
        return JSONResponse({"detail": printable(detail)}, code, headers)
    page: Response = request.app.state.error_page(request, code, printable(detail))
    page.headers.update(headers or {})
    return page


def _explained(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return answer(request, error.status_code, error.detail, error.headers)
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        name = ".".join(part for part in first["loc"][1:] if isinstance(part, str)) or first["loc"][0]
        cause = "there is no such parameter" if first["type"] == "extra_forbidden" else first["msg"]
        return answer(request, 422, f"`{name:.80}`: {cause.removeprefix('Value error, ')}")
    if isinstance(error.__cause__, TooLarge | DatabaseProblem):  # to which a note on missing nodes was added
        error = error.__cause__
    code = next(code for kind, code in _STATUS.items() if isinstance(error, kind))
    # Where the database is, and why it fails, is for the log.
    detail = "its database fails" if isinstance(error, DatabaseProblem) else str(error)
    is_for_a_command = _path(request).startswith(hub_calls.PATH)
    return answer(request, code, detail if is_for_a_command else re.sub(_FLAG, r"`\1`", detail))

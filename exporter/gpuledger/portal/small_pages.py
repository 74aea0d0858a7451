"""The pages that sign in and out."""

from functools import cache
from http import HTTPStatus
from typing import Any

import jinja2
from fastapi import Request, Response
from fastapi.responses import HTMLResponse

from gpuledger.portal.urls import prefix_of

HOW_TO_SIGN_IN = "To sign in, run `gpuledger login` on a login node, and open the link that it prints."


@cache
def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader("gpuledger.portal", ".")
    return jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True).get_template("sign_in.j2")


def page(request: Request, title: str, *paragraphs: str, code: int = 200, **form: Any) -> Response:
    """Text in backticks is shown as code. `form` has the `action` and `button` of one, and any hidden `fields`."""
    return HTMLResponse(_template().render(prefix=prefix_of(request), title=title, paragraphs=paragraphs, **form), code)


def error(request: Request, code: int, detail: str) -> Response:
    if code == HTTPStatus.UNAUTHORIZED:
        return page(request, "Sign in", HOW_TO_SIGN_IN, code=code)
    return page(request, HTTPStatus(code).phrase, f"{detail[:1].upper()}{detail[1:].rstrip('.')}.", code=code)

"""The portal's pages. Each module has one page's route and what it works out, beside its template."""

from fastapi import FastAPI

from gpuledger.portal.pages import accounts, cluster, frame, job, jobs, nodes, policy, user
from gpuledger.portal.pages.cache import Cache


def install(app: FastAPI) -> None:
    app.state.pages_cache, app.state.error_page = Cache(), frame.error_page
    for module in (frame, user, jobs, job, accounts, cluster, nodes, policy):
        app.include_router(module.router, include_in_schema=False)

"""The hub's routes, put together, and how a failure is answered."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from fastapi import Depends, FastAPI, HTTPException, Request, Response, status
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.exposition import choose_encoder
from sqlalchemy import text

from gpuledger import __version__
from gpuledger.common.errors import Problem, UsageError
from gpuledger.hub.background import Background
from gpuledger.hub.billing.bills import Refused
from gpuledger.hub.collector import Collector
from gpuledger.hub.database import Database, DatabaseProblem
from gpuledger.hub.metrics import HubMetrics
from gpuledger.outputs.web_auth import WebAuth
from gpuledger.portal import api_routes, history_routes
from gpuledger.settings.site import SiteSettings

_STATUS = {
    UsageError: status.HTTP_400_BAD_REQUEST,
    DatabaseProblem: status.HTTP_503_SERVICE_UNAVAILABLE,
    Refused: status.HTTP_409_CONFLICT,
    Problem: status.HTTP_404_NOT_FOUND,
}


def create(
    database: Database, site: SiteSettings, collector: Collector, background: Background, guard: WebAuth | None = None
) -> FastAPI:
    @asynccontextmanager
    async def collecting(_: FastAPI) -> AsyncIterator[None]:
        app.state.collecting = task = asyncio.create_task(collector.run())
        for part in background.parts:
            part.start()
        yield
        for part in background.parts:
            part.stop()
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task

    app = FastAPI(title="gpuledger", version=__version__, lifespan=collecting, docs_url=None, redoc_url=None)
    app.state.database, app.state.site, app.state.background = database, site, background
    app.add_middleware(GZipMiddleware, compresslevel=1)
    app.add_exception_handler(Problem, _explained)
    app.include_router(api_routes.router)
    app.include_router(history_routes.router)
    _add_open_routes(app, database, HubMetrics(database, collector, background, site.retired_nodes), collector, guard)
    return app


def _explained(_: Request, problem: Exception) -> Response:
    code = next(code for kind, code in _STATUS.items() if isinstance(problem, kind))
    # Where the database is, and why it fails, is for the log.
    return JSONResponse(
        {"detail": "its database fails" if isinstance(problem, DatabaseProblem) else str(problem)}, code
    )


def _add_open_routes(
    app: FastAPI, database: Database, source: HubMetrics, collector: Collector, guard: WebAuth | None
) -> None:
    registry = CollectorRegistry()
    registry.register(source)
    ProcessCollector(registry=registry)

    def check_password(request: Request) -> None:
        """The web config's users are for these routes alone, since the API's token takes the same header."""
        if guard and not guard.admits(request.headers.get("Authorization", "")):
            raise HTTPException(status.HTTP_401_UNAUTHORIZED, headers={"WWW-Authenticate": 'Basic realm="gpuledger"'})

    @app.get("/metrics", include_in_schema=False, dependencies=[Depends(check_password)])
    def metrics(request: Request) -> Response:
        encode, kind = choose_encoder(request.headers.get("Accept", ""))
        return Response(encode(registry), media_type=kind)

    @app.get("/-/healthy", include_in_schema=False)
    async def healthy() -> Response:
        if app.state.collecting.done():
            return PlainTextResponse("The collector has stopped.\n", status.HTTP_503_SERVICE_UNAVAILABLE)
        return PlainTextResponse("Healthy.\n")

    @app.get("/-/ready", include_in_schema=False)
    def ready() -> Response:
        with database.reading() as db:
            db.execute(text("SELECT 1"))
        if not collector.has_started:
            return PlainTextResponse("Starting.\n", status.HTTP_503_SERVICE_UNAVAILABLE)
        return PlainTextResponse("Ready.\n")

"""The hub's routes, put together."""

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
from gpuledger.hub.background import Background
from gpuledger.hub.collector import Collector
from gpuledger.hub.database import Database
from gpuledger.hub.metrics import HubMetrics
from gpuledger.outputs.web_auth import WebAuth
from gpuledger.portal import api_routes, browser_routes, errors, history_routes, pages, policy_routes, sign_in_routes
from gpuledger.portal.access import Access
from gpuledger.portal.guards import Guards
from gpuledger.portal.settings import PortalSettings
from gpuledger.portal.urls import prefix_of
from gpuledger.settings.site import SiteSettings


def create(
    database: Database,
    site: SiteSettings,
    collector: Collector,
    background: Background,
    guard: WebAuth | None,
    settings: PortalSettings,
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

    app = FastAPI(title="gpuledger", version=__version__, lifespan=collecting, openapi_url=None, redirect_slashes=False)
    app.state.access, app.state.background = Access(database, site, settings), background
    app.add_middleware(GZipMiddleware, compresslevel=1)
    app.add_middleware(Guards, hub_url=site.hub_url)
    errors.install(app)
    app.include_router(api_routes.router)
    app.include_router(history_routes.router)
    app.include_router(policy_routes.router)
    app.include_router(sign_in_routes.router)
    app.include_router(browser_routes.router)
    pages.install(app)
    _add_open_routes(app, database, HubMetrics(database, collector, background, site), collector, guard)
    return app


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

    @app.get("/openapi.json", include_in_schema=False)
    def openapi(request: Request) -> Response:
        return JSONResponse(app.openapi() | {"servers": [{"url": prefix_of(request) or "/"}]})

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

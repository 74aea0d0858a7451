"""Runs the hub under uvicorn, with the same web config as a node's."""

import asyncio
import resource
import socket
import ssl
from functools import partial

import uvicorn
from fastapi import FastAPI

from gpuledger.common.errors import Problem
from gpuledger.outputs.web_auth import WebAuth


def guard_from(path: str) -> WebAuth:
    guard = WebAuth(path)
    if guard.config().allowed_names:
        raise Problem(f"{path}: the hub cannot check client_allowed_sans; give its clients a CA of their own")
    return guard


def serve(app: FastAPI, listener: socket.socket, guard: WebAuth | None, for_proxy: socket.socket | None = None) -> None:
    """Until SIGTERM."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # each node has a connection
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each reply's body waits 40 ms for an ACK
    headers = list(dict(guard.headers if guard else {}).items())
    config = uvicorn.Config(
        app,
        headers=headers,
        log_config=None,
        log_level="error",
        server_header=False,
        proxy_headers=False,
        h11_max_incomplete_event_size=1 << 18,  # so that a long URL gets the app's own answer
        timeout_graceful_shutdown=5,
    )
    config.load()
    if guard and (tls := guard.config().tls):
        config.ssl = _following(tls, guard)
    _Server(config, for_proxy).run([listener])


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, for_proxy: socket.socket | None) -> None:
        super().__init__(config)
        self._for_proxy = for_proxy

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """uvicorn would give the proxy's socket TLS too."""
        await super().startup(sockets)
        if self._for_proxy and self.started:
            shared = {"config": self.config, "server_state": self.server_state, "app_state": self.lifespan.state}
            protocol = partial(self.config.http_protocol_class, **shared)
            self.servers.append(await asyncio.get_running_loop().create_server(protocol, sock=self._for_proxy))


def _following(tls: ssl.SSLContext, guard: WebAuth) -> ssl.SSLContext:
    """So that a renewed certificate needs no restart."""

    def renew(connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        connection.context = guard.config().tls or tls

    tls.sni_callback = renew
    return tls

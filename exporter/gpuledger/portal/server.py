"""Runs the hub under uvicorn, with the same web config as a node's."""

import resource
import socket
import ssl

import uvicorn
from fastapi import FastAPI

from gpuledger.common.errors import Problem
from gpuledger.outputs.web_auth import WebAuth


def guard_from(path: str) -> WebAuth:
    guard = WebAuth(path)
    if guard.config().allowed_names:
        raise Problem(f"{path}: the hub cannot check client_allowed_sans; give its clients a CA of their own")
    return guard


def serve(app: FastAPI, listener: socket.socket, guard: WebAuth | None) -> None:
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
        timeout_graceful_shutdown=5,
    )
    config.load()
    if guard and (tls := guard.config().tls):
        config.ssl = _following(tls, guard)
    uvicorn.Server(config).run([listener])


def _following(tls: ssl.SSLContext, guard: WebAuth) -> ssl.SSLContext:
    """So that a renewed certificate needs no restart."""

    def renew(connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        connection.context = guard.config().tls or tls

    tls.sni_callback = renew
    return tls

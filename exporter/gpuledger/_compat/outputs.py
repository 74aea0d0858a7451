"""In 0.1, /metrics had one format, which a writer of our own produced."""

import socket
from collections.abc import Callable, Iterable, Mapping

from gpuledger.outputs import exposition
from gpuledger.outputs.families import Family
from gpuledger.outputs.routes import Reply
from gpuledger.outputs.samples import MetricSample
from gpuledger.outputs.web import HttpServer
from gpuledger.outputs.web_auth import WebAuth

CONTENT_TYPE = exposition.content_type("")


class Writer:
    def __init__(self, prefix: str, families: Mapping[str, Family]) -> None:
        self._prefix, self._families = prefix, families

    def write(self, samples: Iterable[MetricSample]) -> str:
        return exposition.Encoder("").encode([exposition.MetricSet(self._prefix, self._families, samples)]).decode()


class Server(HttpServer):
    def __init__(self, listener: socket.socket, answer: Callable[[str], Reply], guard: WebAuth | None = None) -> None:
        def in_any_format(path: str, accept: str = "") -> Reply:
            return answer(path)

        super().__init__(listener, in_any_format, guard)

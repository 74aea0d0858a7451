"""Real servers on loopback, for `make run`, the tests and the benchmarks."""

import json
import socket
import subprocess
import time
import urllib.parse
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from scripts import tools

REPOSITORY = Path(__file__).parents[1]
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_address(preferred_port: int = 0) -> str:
    """The port is left in TIME_WAIT. For a minute the kernel gives it to nobody else, but a server can ask for it."""
    for port in (preferred_port, 0):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)) as probe:
            with socket.create_connection(probe.getsockname()):
                probe.accept()[0].close()
            return f"127.0.0.1:{probe.getsockname()[1]}"
    raise SystemExit("No port is free on 127.0.0.1.")


@contextmanager
def running(
    command: Sequence[str | Path], log: Path, ready_url: str, environment: Mapping[str, str] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    with log.open("w") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
    try:
        deadline = time.monotonic() + 300
        while not _answers(ready_url):
            if process.poll() is not None or time.monotonic() > deadline:
                raise SystemExit(f"{Path(command[0]).name} did not start:\n{log.read_text()[-2000:]}")
            time.sleep(0.1)
        yield process
    finally:
        process.terminate()
        process.wait()


def _answers(url: str) -> bool:
    with suppress(OSError), _DIRECT.open(url, timeout=5):
        return True
    return False


class Prometheus:
    def __init__(self, url: str) -> None:
        self.url = url

    def api(self, path: str, **parameters: object) -> Any:
        with _DIRECT.open(f"{self.url}/api/v1/{path}?{urllib.parse.urlencode(parameters)}", timeout=120) as reply:
            return json.load(reply)["data"]

    def post(self, path: str, body: bytes = b"", headers: Mapping[str, str] | None = None) -> None:
        _DIRECT.open(urllib.request.Request(f"{self.url}/{path}", body, dict(headers or {}))).close()

    def query(self, expression: str, *labels: str, **parameters: object) -> dict[Any, float]:
        """The values by one label, or by a tuple of several."""
        rows = self.api("query", query=expression, **parameters)["result"]
        keys = (tuple(row["metric"].get(label, "") for label in labels) for row in rows)
        return {key[0] if len(key) == 1 else key: float(row["value"][1]) for key, row in zip(keys, rows, strict=True)}


@contextmanager
def prometheus(
    directory: Path, config: Mapping[str, Any], port: int = 0, flags: Sequence[str] = (), retention: str = "20y"
) -> Iterator[Prometheus]:
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "prometheus.yml").write_text(json.dumps(config, indent=2))
    address = free_address(port)
    command = [
        tools.find("prometheus"),
        f"--config.file={directory}/prometheus.yml",
        f"--storage.tsdb.path={directory}/data",
        f"--storage.tsdb.retention.time={retention}",
        f"--web.listen-address={address}",
        *flags,
    ]
    with running(command, directory / "prometheus.log", f"http://{address}/-/ready"):
        yield Prometheus(f"http://{address}")


def scraping(address: str, interval: str = "1s", **options: object) -> dict[str, Any]:
    job = {"job_name": "gpuledger", "static_configs": [{"targets": [address]}], **options}
    return {"global": {"scrape_interval": interval}, "scrape_configs": [job]}

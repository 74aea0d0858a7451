import socket
from contextlib import ExitStack, suppress
from pathlib import Path

from gpuledger.devices.sensors import Sensor
from gpuledger.outputs.routes import Routes
from gpuledger.outputs.web import MAX_CONNECTIONS

from tests.support.daemon import children, get
from tests.support.rig import A, Rig, census, job, reading
from tests.support.scrape import Scrape


def connect(daemon):
    host, port = daemon.address.split(":")
    return socket.create_connection((host, int(port)), timeout=30)


def test_routes(serve):
    daemon = serve()
    statuses = [get(daemon.url + path)[0] for path in ("/-/healthy", "/-/ready", "/metrics?x=1", "/", "/../etc")]
    assert statuses == [200, 200, 200, 200, 404]


def test_slow_clients_cannot_starve_a_scrape_or_pile_up(serve):
    daemon = serve()
    with ExitStack() as clients:
        for _ in range(5 * MAX_CONNECTIONS):
            clients.enter_context(connect(daemon)).sendall(b"GET /metrics HTTP/1.1\r\nX: ")
        assert daemon.scrape().total("gpu_up") == 2
        threads = list(Path(f"/proc/{children(daemon.process.pid)['gpul-books']}/task").iterdir())
        assert len(threads) <= 2 * MAX_CONNECTIONS + 2


def test_an_oversized_request_is_dropped(serve):
    answer = b""
    with connect(serve()) as client, suppress(ConnectionError):
        client.sendall(b"GET /metrics HTTP/1.1\r\n" + (b"X: " + b"x" * 1000 + b"\r\n") * 50 + b"\r\n")
        answer = client.recv(100)
    assert answer == b""


def test_a_stalled_daemon_serves_its_counters_and_no_gauges():
    rig, site = Rig(), Routes()
    rig.run(5, [reading(A, 1)._replace(fast_values={(Sensor.POWER,): 100})], census(job(11, "alice", A)))
    site.publish(rig.snapshot._replace(expires=0))
    scrape = Scrape(site.answer("/metrics").body.decode())
    assert (scrape.value("gpu_up"), scrape.value("gpu_power_watts")) == (0, None)
    assert scrape.total("user_gpu_seconds_total") == 5
    assert site.answer("/-/healthy").status == 503

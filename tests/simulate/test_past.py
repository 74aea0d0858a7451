"""The past that `demo` writes for Prometheus, which a second process simulates."""

from contextlib import ExitStack

from gpuledger import api
from pytest import approx

from scripts import run, servers
from tests.support.daemon import gpuledger


def test_prometheus_and_the_ledgers_get_the_same_hours(tmp_path):
    with ExitStack() as stack:
        run.demo(stack, servers.free_address(), tmp_path, days=0.5)
    with servers.prometheus(tmp_path, {}) as server:
        trends = server.query("sum by (user) (sum_over_time(user:gpuledger_gpu_seconds:step1m[2d])) / 3600", "user")
    rows = api.connect(state_dir=tmp_path).report(since="2d")["rows"]
    assert trends == approx({row["user"]: row["allocated_hours"] for row in rows}, abs=0.1)


def test_a_past_that_cannot_be_written_ends_the_demo():
    done = gpuledger("demo", "--days=0.1", "--openmetrics=/dev/full", f"--web.listen-address={servers.free_address()}")
    assert (done.returncode, done.stderr) == (1, "gpuledger: cannot write /dev/full: No space left on device\n")

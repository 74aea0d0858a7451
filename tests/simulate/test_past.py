"""The past that `demo` writes for Prometheus, which a second process simulates."""

from contextlib import ExitStack

from gpuledger import api
from gpuledger.assets.recording import NEW_OFFSET
from pytest import approx

from scripts import run, servers
from tests.support.daemon import gpuledger

STEPS = "user:gpuledger_gpu_seconds:step1m"


def test_prometheus_and_the_ledgers_get_the_same_hours(tmp_path):
    with ExitStack() as stack:
        run.simulate(stack, servers.free_address(), tmp_path, days=0.5)
        run.load_past(tmp_path, days=0.5)
    with servers.prometheus(tmp_path, {}) as server:
        # The ledgers go on for as long as the demo runs, so they are cut at the last scrape that a rule counted.
        evaluated = server.query(f"max(timestamp({STEPS}))")[()]
        scraped = server.query("max(timestamp(up))", time=evaluated - NEW_OFFSET)[()]
        trends = server.query(f"sum by (user) (sum_over_time({STEPS}[2d])) / 3600", "user")
    rows = api.connect(state_dir=tmp_path).report(since="2d", until=f"@{scraped}")["rows"]
    assert trends == approx({row["user"]: row["allocated_hours"] for row in rows}, abs=0.01)


def test_a_past_that_cannot_be_written_ends_the_demo():
    done = gpuledger("demo", "--days=0.1", "--openmetrics=/dev/full", f"--web.listen-address={servers.free_address()}")
    assert (done.returncode, done.stderr) == (1, "gpuledger: cannot write /dev/full: No space left on device\n")

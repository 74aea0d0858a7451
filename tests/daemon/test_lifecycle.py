import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.clock import SteppedClock
from tests.support.daemon import answer, children, get, gpuledger
from tests.support.node import ALICE
from tests.support.waiting import until


@pytest.fixture
def working(driver, node):
    node.slurm_task(11, 100, ALICE, gpus="0,1")
    driver.cards[0].start(100)
    driver.cards[0].load(70)


def assert_none_fell(before, after):
    now = after.counters()
    assert before.counters()
    assert {series: value for series, value in before.counters().items() if now.get(series, -1) < value} == {}


def test_no_scraped_counter_comes_back_lower_after_sigkill(working, serve):
    daemon, chance = serve("--interval", 0.02), random.Random(1)
    for _ in range(6):
        time.sleep(chance.uniform(0.05, 0.3))
        before, pids = daemon.scrape(), children(daemon.process.pid).values()
        daemon.kill()
        until(lambda pids=pids: not any(os.path.exists(f"/proc/{pid}/fd/0") for pid in pids))
        after = daemon.start().scrape()
        assert_none_fell(before, after)
        assert after.value("user_first_seen_timestamp_seconds") == before.value("user_first_seen_timestamp_seconds")
    assert after.value("job_gpu_seconds_total", gpu=0, state="unmeasured") > 0


def test_sigterm_ends_every_process_cleanly(working, serve, tmp_path):
    daemon = serve()
    before, pids = daemon.watch().after, children(daemon.process.pid).values()
    assert daemon.stop() == 0
    assert not any(os.path.exists(f"/proc/{pid}") for pid in pids)
    assert not (tmp_path / "state/ledger.db-wal").exists()
    assert_none_fell(before, daemon.start().scrape())


@pytest.mark.parametrize("role", ["books", "devices", "jobs"])
def test_a_child_that_dies_is_replaced(working, serve, role):
    daemon = serve()
    before, victim = daemon.watch().after, children(daemon.process.pid)[f"gpul-{role}"]
    os.kill(victim, signal.SIGKILL)
    until(lambda: f"the {role} process ended" in daemon.log)
    until(lambda: get(f"{daemon.url}/-/ready")[0] == 200)
    busy = before.total("job_gpu_seconds_total", state="busy")
    assert_none_fell(before, daemon.when(lambda scrape: scrape.total("job_gpu_seconds_total", state="busy") > busy + 1))
    assert len(children(daemon.process.pid)) == 3


def test_a_stopped_books_process_is_replaced_within_a_minute(working, serve):
    daemon = serve()
    before, victim = daemon.watch().after, children(daemon.process.pid)["gpul-books"]
    os.kill(victim, signal.SIGSTOP)
    until(lambda: children(daemon.process.pid).get("gpul-books", victim) != victim, 60, 0.5)
    until(lambda: get(f"{daemon.url}/-/ready")[0] == 200)
    assert_none_fell(before, daemon.scrape())


def test_the_process_that_faces_the_network_has_no_capabilities(serve):
    status = Path(f"/proc/{children(serve().process.pid)['gpul-books']}/status").read_text()
    assert all(f"Cap{kind}:\t{'0' * 16}" in status for kind in ("Inh", "Prm", "Eff", "Amb"))


def test_a_running_job_is_still_found_after_the_clock_steps_back(working, prepare, tmp_path):
    clock, daemon = SteppedClock(tmp_path), prepare()
    daemon.environment |= clock.environment
    daemon.start().watch()
    clock.set(-3600)
    held = daemon.watch().after.total("job_gpu_seconds_total")
    found = answer("job", 11, "--state-dir", tmp_path / "state", "--since", "10m", env=os.environ | clock.environment)
    assert found["running"] and found["allocated_hours"] * 3600 >= held - 1e-3


def test_a_diskless_node_starts_empty_at_each_boot(working, node, serve, tmp_path):
    daemon = serve()
    before = daemon.watch().after
    daemon.stop()
    shutil.rmtree(tmp_path / "state")
    node.boot("another boot")
    after = daemon.start().scrape()
    assert after.holdings() == before.holdings()
    assert after.value("user_first_seen_timestamp_seconds") > before.value("user_first_seen_timestamp_seconds")


def test_a_store_that_cannot_grow_does_not_stop_the_metrics(working, serve, tmp_path):
    daemon = serve()
    before = daemon.watch().after
    daemon.stop()
    # The log is a file too, so it goes through a pipe. tests/slurm fills a real disk.
    daemon.start(prefix=["/bin/bash", "-c", 'exec 2> >(/bin/cat >&2); ulimit -f 1; exec "$@"', "-"])
    growth = daemon.watch()
    assert growth.after.value("collector_success", collector="store") == 0
    assert growth("job_gpu_seconds_total", state="busy") > 0
    assert_none_fell(before, growth.after)
    assert not list(tmp_path.glob("state/*damaged*"))
    daemon.stop()
    first_seen = "user_first_seen_timestamp_seconds"
    assert daemon.start().watch().after.value(first_seen) > growth.after.value(first_seen)


def test_a_daemon_that_started_with_no_room_saves_as_soon_as_there_is(working, serve):
    daemon = serve()
    daemon.stop()
    daemon.start(prefix=["/bin/bash", "-c", 'exec 2> >(/bin/cat >&2); ulimit -S -f 1; exec "$@"', "-"])
    assert daemon.scrape().value("collector_success", collector="store") == 0
    resource.prlimit(children(daemon.process.pid)["gpul-books"], resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    daemon.when(lambda scrape: scrape.value("collector_success", collector="store"))
    assert "upgrade" not in daemon.log


@pytest.mark.parametrize("name", ["ledger.db", "ledger.db-wal"])
def test_a_file_that_is_emptied_under_the_daemon_is_mended(working, serve, tmp_path, name):
    daemon = serve()
    daemon.watch()
    os.truncate(tmp_path / "state" / name, 0)
    before = daemon.when(lambda scrape: scrape.value("collector_success", collector="store") == 0)
    daemon.kill()
    assert_none_fell(before, daemon.start().scrape())
    assert daemon.log.count(" is damaged ") == 1
    assert answer("job", 11, "--state-dir", tmp_path / "state")["busy_hours"] > 0


def test_serve_never_simulates_and_imports_nothing_that_it_does_not_need():
    code = "import sys, gpuledger.cli.serve; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "gpuledger.daemon.supervisor" in modules
    unwanted = ("gpuledger.simulate", "gpuledger.history", "gpuledger.analysis", "yaml", "requests", "rich", "jinja2")
    assert [name for name in modules if name.startswith(unwanted)] == []


def refusal(*arguments):
    done = gpuledger("serve", "--web.listen-address", "127.0.0.1:0", *arguments)
    assert done.returncode in (1, 2)
    assert len(done.stderr.splitlines()) == 1, done.stderr
    return done.stderr


def test_a_port_or_state_directory_in_use_is_refused(serve, tmp_path):
    daemon = serve()
    assert "in use by another gpuledger" in refusal("--state-dir", tmp_path / "state")
    assert "already in use" in refusal("--state-dir", tmp_path / "other", "--web.listen-address", daemon.address)
    assert daemon.scrape().total("gpu_up") == 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--state-dir", "/proc/gpuledger"], "cannot use the state directory"),
        (["--state-dir", __file__], "not a directory"),
        (["--interval", "0"], "must lie between"),
        (["--interval", "nan"], "must lie between"),
        (["--web.listen-address", "19400"], "expected HOST:PORT"),
        (["--path.procfs", "/nonexistent"], "not a directory"),
        (["--config", "/nonexistent"], "No such file"),
    ],
)
def test_bad_flags(tmp_path, arguments, cause):
    assert cause in refusal("--state-dir", tmp_path, *arguments)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("dormant_afer: 5m", "did you mean 'dormant_after'"),
        ("dormant_after: soon", "must be a duration"),
        ("dormant_after: -5", "must be a duration"),
        ("slurm_ask_controller: maybe", "true or false"),
        ("retention: 1d\nretention: 2d", "line 2"),
        ("retention:1d", "space after the colon"),
        ("a: [", "not valid YAML"),
        pytest.param("#" * 2_000_000, "larger than", id="huge"),
    ],
)
def test_bad_config(tmp_path, text, cause):
    (tmp_path / "config.yml").write_text(text)
    assert cause in refusal("--state-dir", tmp_path, "--config", tmp_path / "config.yml")


def test_a_newer_store_ends_the_daemon_with_one_line(tmp_path):
    header = bytearray(b"SQLite format 3\0".ljust(4096, b"\0"))
    header[60:64], header[68:72] = (99).to_bytes(4, "big"), b"GPUL"
    (tmp_path / "ledger.db").write_bytes(header)
    assert "upgrade gpuledger" in refusal("--state-dir", tmp_path)
    assert (tmp_path / "ledger.db").read_bytes() == header

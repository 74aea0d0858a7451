"""Programs written against 0.1.0. Old names stand here and in `_compat`, and nowhere else."""

import argparse
import ast
import importlib.util
import mmap
import os
import pickle
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from unittest import mock

import pytest
from gpuledger._compat.lookup import RELEASED
from gpuledger._compat.moves import ADAPTERS, MODULES, NAMES

from scripts.servers import REPOSITORY
from tests.support.daemon import get
from tests.support.rig import START, A, Rig, census, job, reading


def run(program, **options):
    done = subprocess.run([sys.executable, "-W", "error", "-c", program], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize("module", RELEASED)
def test_every_name_imports(module):
    everything = {}
    exec(f"from gpuledger.{module} import *", everything)
    assert RELEASED[module].keys() <= everything.keys()


def test_our_own_code_uses_no_old_name():
    moved = {f"gpuledger.{name}" for name in MODULES if not importlib.util.find_spec(f"gpuledger.{name}").origin}
    renamed = {f"gpuledger.{name.replace(':', '.')}" for name in (*NAMES, *ADAPTERS)}
    folders = ("exporter", "bench", "scripts", "dashboards", "tests")
    for path in (path for folder in folders for path in (REPOSITORY / folder).rglob("*.py")):
        if "_compat" in path.parts or str(path) == __file__:
            continue
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                assert not {node.module, *(f"{node.module}.{n.name}" for n in node.names)} & (moved | renamed), path


def test_the_daemon_and_the_commands_never_look_an_old_name_up():
    program = """
import importlib, pkgutil, sys, gpuledger
for found in pkgutil.walk_packages(gpuledger.__path__, "gpuledger."):
    if "._" not in found.name and not found.name.endswith("migrations.env"):  # Alembic runs that one
        importlib.import_module(found.name)
print("gpuledger._compat.lookup" in sys.modules)
"""
    assert run(program) == "False"


def test_a_moved_name_is_the_same_object_and_a_wrong_one_is_an_error():
    from gpuledger import times
    from gpuledger.inputs.times import Period

    assert times.Period is Period
    assert pickle.loads(b"cgpuledger.jobs.census\nCensus\n.") is type(census())
    with pytest.raises(ImportError):
        from gpuledger.times import Nothing  # noqa: F401
    with pytest.raises(ModuleNotFoundError):
        import gpuledger.nothing  # noqa: F401


def test_a_limit_that_is_set_under_its_old_name_takes_effect():
    def published_jobs():
        rig = Rig()
        for number in range(5):
            rig.step([reading(A, 0)], census(job(number, "alice", A)))
        return len(rig.snapshot.accounts.jobs)

    with mock.patch("gpuledger.ledger.register.MAX_FINISHED_JOBS", 1):
        assert published_jobs() == 2
    assert published_jobs() == 5


def test_a_reading_has_its_values_by_metric_name():
    from gpuledger.devices.readings import Activity, Reading

    made = Reading(A, {"": Activity(1)}, {("gpu_power_watts",): 70}, steady_gauges={("gpu_temperature_celsius",): 40})
    assert made.gauges == {("gpu_power_watts",): 70, ("gpu_temperature_celsius",): 40}
    assert isinstance(reading(A, 1), Reading) and "moving_gauges" in made._asdict()
    scrape = Rig().run(1, [made._replace(counters={("gpu_ecc_errors_total", "corrected"): 3})], census())
    assert (scrape.value("gpu_temperature_celsius"), scrape.total("gpu_ecc_errors_total")) == (40, 3)


def test_the_readers_of_a_card_answer_by_metric_name(driver):
    with driver.changing():
        driver.cards[0].report_health()
    program = """
import mmap
from gpuledger.devices import health, nvml, plausible, sensors, surveyor, vitals
survey = surveyor.Surveyor(mmap.mmap(-1, surveyor.MAX_CARDS)).survey()
given = nvml.api.nvmlDeviceGetHandleByIndex(0), plausible.Sieve()
print(
    survey.readings[0].gauges["gpu_temperature_celsius",],
    sensors.ambient(*given)["gpu_temperature_celsius",],
    vitals.Vitals(*given).memory()["gpu_memory_total_bytes",] >> 30,
    health.Health(*given).check().counters["gpu_ecc_errors_total", "corrected"],
    {key[0] for key in health.Health(*given).throttling()},
)
"""
    assert run(program, env=os.environ | driver.environment) == "35 35 80 0 {'gpu_throttled'}"


def test_the_books_and_the_register_still_recall_a_requeued_job(tmp_path):
    from gpuledger.config import Config
    from gpuledger.devices.readings import Survey
    from gpuledger.ledger.books import Books
    from gpuledger.ledger.register import Register
    from gpuledger.ledger.tables import read_live

    rig, alice = Rig(tmp_path, keep_finished_jobs=1), job(11, "alice", A)
    rig.run(10, [reading(A, 1)], census(alice))
    rig.run(5, [reading(A, 0)], census())
    key, device, config = ("11", alice.job.uid), (A.uuid, ""), Config(keep_finished_jobs=1)
    rig.store.close()
    rig.restart()

    books = Books(rig.store.load(), config, 10, rig.store.recall)
    books.book(rig.now, Survey((reading(A, 1),)), census(alice))
    assert books.held(device)[key].usage.busy == 10e6
    register = Register(rig.store.load(), 1, rig.store.recall)
    assert register.take(key, alice, register.accounts.gpus[A.uuid], device, 1, rig.now.wall).usage.busy == 10e6
    rig.run(2, [reading(A, 0)], census())
    with closing(sqlite3.connect(tmp_path / "ledger.db")) as db:
        moment, _, ahead = read_live(db)
    assert moment == rig.now and ahead[1][:2] == (rig.now.wall, 10e6)


def test_the_lookout_polls_with_its_books_accounts(monkeypatch, tmp_path):
    from gpuledger.daemon.lookout import Lookout
    from gpuledger.daemon.poller import Poller

    books = Rig().pipeline.books
    monkeypatch.setattr(Poller, "poll", lambda self, known: known)
    settings = argparse.Namespace(state_dir=str(tmp_path), interval=1, procfs="/proc")
    with socket.socket() as control:
        assert Lookout(settings, books, control, mmap.mmap(-1, 64)).look() is books.accounts


def test_the_writer_and_a_server_with_one_format():
    from gpuledger.outputs.exposition import CONTENT_TYPE, Writer
    from gpuledger.outputs.families import FAMILIES
    from gpuledger.outputs.site import Reply
    from gpuledger.outputs.web import Server

    text = Writer("x_", FAMILIES).write([("gpu_up", ("0", 'a"b'), 1)])
    assert text.splitlines()[-1] == 'x_gpu_up{gpu="0",uuid="a\\"b"} 1.0'
    assert CONTENT_TYPE == "text/plain; version=0.0.4; charset=utf-8"
    listener = socket.create_server(("127.0.0.1", 0))
    Server(listener, lambda path: Reply(status=200, body=path.encode(), content_type="text/plain")).start()
    assert get(f"http://127.0.0.1:{listener.getsockname()[1]}/own") == (200, "/own")


def test_a_programs_own_history_needs_no_filters_and_flags_still_open_one(tmp_path):
    from gpuledger.analysis.report import Question, Reporter
    from gpuledger.cli import sources
    from gpuledger.documents.digest import letters
    from gpuledger.history.masking import Masked
    from gpuledger.pseudonyms import Pseudonyms
    from gpuledger.times import span

    rig = Rig(tmp_path, interval=60)
    for number, user in enumerate(("alice", "bob")):
        rig.run(3600, [reading(A, 0)], census(job(number, user, A)))
    parser = argparse.ArgumentParser()
    sources.add_source(parser)
    sources.add_period(parser, "30d")
    flags = ["--state-dir", str(tmp_path), "--since", f"@{START}", "--until", f"@{START + span('2h')}"]
    options = parser.parse_args(flags, argparse.Namespace(parser=parser))
    site, clock = sources.site(options), sources.clock(options)
    period, real = sources.period(options, clock), sources.history(options, site)
    assert period == (sources.moment(options, clock, "since"), START + 7200)

    class Own:
        name, capacity, devices = "own", real.capacity, real.devices

        def uses(self, period):
            return real.uses(period)

    rows = Reporter(Own(), site, clock).report(Question(period, "user", {"user": ["bob"]}))["rows"]
    assert [(row["user"], row["allocated_hours"]) for row in rows] == [("bob", 1)]
    assert "alice" in next(letters(Own(), site._replace(admin_addresses=("ops@example.org",)), clock, period)).text
    (tmp_path / "key").write_text("a secret that is long enough")
    names = Pseudonyms(str(tmp_path / "key"))
    assert {use.user for use in Masked(Own(), names).uses(period)} == {names.of("alice"), names.of("bob")}
    with pytest.raises(SystemExit):
        sources.clock(argparse.Namespace(parser=parser, timezone="Mars/Olympus"))

"""Nothing is lost or doubled when the disk fills, or the files are harmed."""

import os
import shutil
import sqlite3
from contextlib import closing, contextmanager

import pytest
from gpuledger import api
from gpuledger.devices.records import DeviceSample
from gpuledger.ledger import guarded_file, live_record, published_mark, tables
from pytest import approx

from tests.support.past import Past
from tests.support.rig import START, A, Rig, census, job, reading, states

BUSY, HELD = [reading(A, 1, watts=100)], census(job(11, "alice", A))
PERIOD = {"since": START - 100, "until": START + 86400}
OLD_JOBS = 600


def booked(directory, **source):
    rows = api.connect(**source or {"state_dir": directory}).report(**PERIOD)["rows"]
    return {row["user"]: round(row["allocated_hours"] * 3600, 3) for row in rows}


def first_seen(scrape):
    return {series: value for series, value in scrape.series.items() if "first_seen" in series[0]}


@contextmanager
def full_disk(monkeypatch):
    """tests/daemon has a file that really cannot grow, and tests/slurm a disk that is really full."""

    def refuse(*arguments):
        raise sqlite3.OperationalError("database or disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(live_record, "write", refuse)
        yield


def test_a_restart_on_a_full_disk_charges_each_second_once(tmp_path, monkeypatch):
    past, rig = Past(tmp_path / "prom"), Rig(tmp_path, interval=5)

    def run(seconds, seen=HELD):
        for _ in range(seconds // 5):
            past.scrape(rig.step(BUSY, seen))
        return rig.scrape()

    run(5, census())
    run(100)
    with full_disk(monkeypatch):
        for _ in range(2):
            before = run(200)
            rig.restart()
            assert not rig.pipeline.snapshot(0, DeviceSample(), None, {}).accounts.users
            after = rig.run(0, BUSY, HELD)
            assert all(first_seen(after)[series] > at for series, at in first_seen(before).items())
            assert after.value("job_start_timestamp_seconds") > before.value("job_start_timestamp_seconds")
            assert not any(after.counters().values())
    before = run(100)
    rig.restart()
    assert rig.run(0, BUSY, HELD).counters() == before.counters()
    run(300, census())
    assert booked(tmp_path) == {"alice": 600}
    assert len(api.connect(state_dir=tmp_path).job(11, **PERIOD)["runs"]) == 1
    with past.prometheus() as server:
        rule = "sum by (user) (sum_over_time(user:gpuledger_gpu_seconds:step1m[30d]))"
        # What a counter gained between the rules' last look and its reset is all that they can miss.
        assert 600 - 2 * 60 <= server.query(rule, "user", time=past.end)["alice"] <= 600
        assert booked(None, prometheus=server.url) == {"alice": approx(600, abs=10)}
        assert api.connect(prometheus=server.url).job(11, **PERIOD)["allocated_hours"] * 3600 == approx(600, abs=60)


def test_counters_stand_still_if_not_even_the_mark_can_be_written(tmp_path, monkeypatch):
    rig = Rig(tmp_path)
    rig.run(10, BUSY, HELD)
    with full_disk(monkeypatch), monkeypatch.context() as patch:
        patch.setattr(published_mark, "write", lambda *arguments: False)
        assert states(rig.run(10, BUSY, HELD), "gpu") == {"busy": 10}
    assert states(rig.run(1, BUSY, HELD), "gpu") == {"busy": 21}


@pytest.fixture(scope="module")
def long_ledger(tmp_path_factory):
    directory = tmp_path_factory.mktemp("long")
    rig = Rig(directory, interval=10, keep_finished_jobs=1)
    rig.run(0, BUSY, census())
    for number in range(OLD_JOBS):
        rig.step(BUSY, census(job(1000 + number, "bob", A)))
    rig.step(BUSY, census())
    rig.store.close()
    return directory, rig.now


@pytest.fixture
def rig(long_ledger, tmp_path):
    """With old jobs in the file alone, a finished one in the log, and one that runs."""
    shutil.copytree(long_ledger[0], tmp_path, dirs_exist_ok=True)
    rig = Rig(tmp_path, keep_finished_jobs=1)
    rig.now = long_ledger[1]
    rig.run(0, BUSY, census())
    rig.run(5, BUSY, census(job(10, "carol", A)))
    rig.run(10, BUSY, HELD)
    return rig


def overwrite(path, start=0, length=None):
    with path.open("r+b") as file:
        file.seek(start)
        file.write(b"\xa5" * (length or path.stat().st_size))


def replace(path):
    path.with_name("other").write_bytes(b"something else")
    path.with_name("other").replace(path)


HARMS = {"emptied": lambda path: os.truncate(path, 0), "deleted": os.unlink, "overwritten": overwrite}


@pytest.mark.parametrize("name", ["ledger.db", "ledger.db-wal"])
@pytest.mark.parametrize("harm", [*HARMS, "replaced"])
def test_harm_under_the_daemon_is_noticed_at_once_and_all_that_can_be_read_is_kept(rig, tmp_path, name, harm):
    before = rig.scrape()
    HARMS.get(harm, replace)(tmp_path / name)
    assert rig.run(1, BUSY, HELD).value("collector_success", collector="store") == 0
    assert rig.run(10, BUSY, HELD).value("collector_success", collector="store") == 1
    aside = set(tmp_path.glob("*damaged*"))
    rig.restart()
    after = rig.run(0, BUSY, HELD)
    assert (first_seen(after), states(after, "job_gpu")) == (first_seen(before), {"busy": 21})
    assert set(tmp_path.glob("*damaged*")) == aside
    found = booked(tmp_path)
    is_gone = name == "ledger.db" and harm in ("emptied", "overwritten")
    assert found.pop("bob", 0) <= 10 * OLD_JOBS if is_gone else found.pop("bob") == 10 * OLD_JOBS
    assert found == {"alice": 21, "carol": 5}
    capacity = api.connect(state_dir=tmp_path).report(**PERIOD)["capacity"]
    assert capacity["installed_hours"] * 3600 <= rig.now.wall - START + 0.01


@pytest.mark.parametrize("name", ["ledger.db", "ledger.db-wal"])
def test_a_file_deleted_from_a_full_disk_is_rebuilt_once_there_is_room(rig, tmp_path, monkeypatch, name):
    monkeypatch.setattr(guarded_file, "_RETRY_REBUILD_SECONDS", 0)
    (tmp_path / name).unlink()
    with full_disk(monkeypatch), monkeypatch.context() as patch:
        patch.setattr(tables, "write", live_record.write)
        assert "cannot be rebuilt" in rig.step(BUSY, HELD).collectors["store"].error
        assert rig.run(19, BUSY, HELD).value("collector_success", collector="store") == 0
    assert rig.run(10, BUSY, HELD).value("collector_success", collector="store") == 1
    assert booked(tmp_path) == {"alice": 40, "bob": 10 * OLD_JOBS, "carol": 5}


def test_a_stop_within_a_second_of_a_failed_commit_keeps_the_counters(tmp_path, monkeypatch):
    rig = Rig(tmp_path)
    rig.run(10, BUSY, HELD)
    with full_disk(monkeypatch):
        rig.step(BUSY, HELD, seconds=0.98)
    before = rig.scrape()
    rig.store.close()
    rig.restart()
    assert rig.run(0, BUSY, HELD).counters() == before.counters()


def test_a_job_that_ended_unsaved_does_not_come_back_lower(tmp_path, monkeypatch):
    rig = Rig(tmp_path)
    rig.run(10, BUSY, HELD)
    with full_disk(monkeypatch):
        rig.run(100, BUSY, HELD)
        before = rig.run(5, BUSY, census())
    rig.restart()
    rig.run(5, BUSY, census())
    assert rig.run(1, BUSY, HELD).value("job_start_timestamp_seconds") > before.value("job_start_timestamp_seconds")


def test_the_whole_state_directory_may_go(rig, tmp_path):
    shutil.rmtree(tmp_path)
    rig.run(1, BUSY, HELD)
    assert booked(tmp_path) == {"alice": 11, "bob": 10 * OLD_JOBS, "carol": 5}


@pytest.mark.parametrize("statement", ["PRAGMA wal_checkpoint(TRUNCATE)", "VACUUM", "CREATE INDEX own ON jobs (app)"])
def test_an_admins_own_sql_is_no_harm(rig, tmp_path, statement):
    with closing(sqlite3.connect(tmp_path / "ledger.db", isolation_level=None)) as db:
        db.execute(statement)
    assert {rig.step(BUSY, HELD).collectors["store"].error for _ in range(3)} == {""}
    assert not list(tmp_path.glob("*damaged*"))


def test_a_log_that_is_lost_while_the_daemon_is_down_gives_a_new_first_seen(rig, tmp_path, tmp_path_factory):
    before, rig.directory = rig.scrape(), tmp_path_factory.mktemp("state")
    shutil.copytree(tmp_path, rig.directory, ignore=shutil.ignore_patterns("*-wal", "*-shm"), dirs_exist_ok=True)
    rig.restart()
    after = rig.run(1, BUSY, HELD)
    assert after.value("gpu_first_seen_timestamp_seconds") > before.value("gpu_first_seen_timestamp_seconds")
    assert booked(rig.directory)["bob"] == 10 * OLD_JOBS


def test_whichever_page_is_broken_the_next_start_keeps_the_rest(long_ledger, tmp_path):
    pages, kept = (long_ledger[0] / "ledger.db").stat().st_size // 4096, []
    for page in (*range(1, 20), *range(20, pages, 9)):
        directory = shutil.copytree(long_ledger[0], tmp_path / str(page))
        overwrite(directory / "ledger.db", 4096 * page, 4096)
        rig = Rig(directory)
        rig.now = long_ledger[1]
        assert states(rig.run(3, BUSY, HELD), "user_gpu", user="alice") == {"busy": 3}
        kept.append(booked(directory).get("bob", 0) / (10 * OLD_JOBS))
    # Only the pages from which a table's others hang cost more than their own rows.
    assert max(kept) == 1 and sum(share < 0.8 for share in kept) <= 3, kept

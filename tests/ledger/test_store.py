import sqlite3
from contextlib import closing

import pytest
from gpuledger.common.errors import Problem
from gpuledger.ledger import live_record, tables

from tests.support.rig import A, Rig, census, job, reading, states

BUSY, HELD = [reading(A, 1, watts=100)], census(job(11, "alice", A))


def query(directory, sql):
    with closing(sqlite3.connect(directory / "ledger.db")) as db, db:
        return db.execute(sql).fetchall()


def test_a_restart_brings_back_every_series(tmp_path):
    rig = Rig(tmp_path)
    rig.run(320, BUSY, census(job(10, "bob", A)))
    before = rig.run(20, BUSY, HELD)
    rig.restart()
    after = rig.run(0, BUSY, HELD)
    assert after.counters() == before.counters()
    assert after.series.keys() == before.series.keys()


def test_history_adds_up_to_the_totals(tmp_path):
    rig = Rig(tmp_path)
    rig.run(700, BUSY, HELD)
    rig.wait(50)
    rig.restart()
    rig.run(100, BUSY, HELD)
    rig.store.close()
    for table in ("holding_spans", "gpu_spans"):
        assert query(tmp_path, f"SELECT sum(busy), sum(unmeasured), sum(until - since) FROM {table}") == [
            (800e6, 50e6, 850)
        ]


@pytest.mark.parametrize(
    "damage",
    [lambda whole: b"not a database" * 100, lambda whole: whole[:5000], lambda whole: whole[:4096] + b"\xff" * 60_000],
    ids=["foreign", "truncated", "overwritten"],
)
def test_a_damaged_ledger_is_set_aside(tmp_path, damage):
    rig = Rig(tmp_path)
    rig.run(10, BUSY, HELD)
    rig.store.close()
    damaged = damage((tmp_path / "ledger.db").read_bytes())
    (tmp_path / "ledger.db").write_bytes(damaged)
    rig.restart()
    assert states(rig.run(3, BUSY, HELD), "gpu") == {"busy": 3}
    assert [path.read_bytes() for path in tmp_path.glob("ledger.db.damaged-*Z")] == [damaged]


def test_a_newer_format_is_refused_untouched(tmp_path):
    rig = Rig(tmp_path)
    rig.run(10, BUSY, HELD)
    rig.store.close()
    query(tmp_path, "PRAGMA user_version = 99")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(Problem, match="has format 99"):
        rig.restart()
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_what_could_not_be_written_is_written_later(tmp_path):
    rig = Rig(tmp_path, interval=100, keep_finished_jobs=1)
    rig.run(100, BUSY, HELD)
    with closing(sqlite3.connect(tmp_path / "ledger.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        assert rig.run(300, BUSY, census(job(22, "bob", A))).value("collector_success", collector="store") == 0
    assert rig.run(100, BUSY, census()).value("collector_success", collector="store") == 1
    assert query(tmp_path, "SELECT user, busy FROM jobs JOIN holdings ON job = jobs.id") == [
        ("alice", 100e6),
        ("bob", 300e6),
    ]


def test_a_ledger_deleted_under_the_daemon_is_written_again(tmp_path):
    rig = Rig(tmp_path)
    rig.run(10, BUSY, HELD)
    for path in tmp_path.iterdir():
        path.unlink()
    rig.run(10, BUSY, HELD)
    rig.restart()
    assert states(rig.run(0, BUSY, HELD), "user_gpu") == {"busy": 20}


def test_history_is_bounded_by_the_retention(tmp_path):
    rig = Rig(tmp_path, interval=1800, retention=86400)
    for number in range(200):
        rig.step(BUSY, census(job(number, "alice", A)))
    for table in ("jobs", "holdings", "holding_spans", "gpu_spans"):
        assert 48 <= query(tmp_path, f"SELECT count(*) FROM {table}")[0][0] <= 52


def test_a_wrong_clock_does_not_wipe_the_history(tmp_path):
    rig = Rig(tmp_path, interval=1800)
    rig.run(86400, BUSY, HELD)
    rig.now = rig.now._replace(wall=rig.now.wall + 10 * 365 * 86400)
    rig.run(1800, BUSY, HELD)
    assert query(tmp_path, "SELECT count(*) FROM holding_spans")[0][0] >= 46


@pytest.mark.parametrize("fault", [TypeError, KeyError, IndexError, ValueError, sqlite3.ProgrammingError])
def test_a_fault_in_our_code_sets_no_ledger_aside(tmp_path, monkeypatch, fault):
    rig = Rig(tmp_path)
    rig.run(10, BUSY, HELD)

    def broken(*arguments):
        raise fault("a bug")

    with monkeypatch.context() as patch, pytest.raises((fault, Problem), match="a bug"):
        patch.setattr(tables, "card_from", broken)
        rig.restart()
    rig.restart()
    assert states(rig.run(0, BUSY, HELD), "gpu") == {"busy": 10}


@pytest.mark.parametrize("statement", ["SELECT nothing FROM jobs", "SELECT 1 FROM nowhere", "SELEKT"])
def test_a_wrong_statement_sets_no_ledger_aside(tmp_path, monkeypatch, statement):
    rig = Rig(tmp_path)
    rig.run(10, BUSY, HELD)
    with monkeypatch.context() as patch:
        patch.setattr(live_record, "write", lambda db, *arguments: db.execute(statement))
        assert rig.run(2, BUSY, HELD).value("collector_success", collector="store") == 0
    assert rig.run(2, BUSY, HELD).value("collector_success", collector="store") == 1
    assert not list(tmp_path.glob("*damaged*"))


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE live SET record = '[[1'",
        "UPDATE live SET record = '[]'",
        "UPDATE gpus SET card = '{}'",
        "DROP TABLE users",
    ],
)
def test_damage_that_sqlite_cannot_see_is_damage(tmp_path, damage):
    rig = Rig(tmp_path)
    rig.run(10, BUSY, HELD)
    rig.store.close()
    query(tmp_path, damage)
    rig.restart()
    assert len(list(tmp_path.glob("ledger.db.damaged-*Z"))) == 1


def test_the_order_of_a_tables_columns_does_not_matter(tmp_path):
    rig = Rig(tmp_path)
    before = rig.run(10, BUSY, HELD)
    rig.store.close()
    for statement in (
        "RENAME COLUMN partition TO old",
        "ADD COLUMN partition TEXT NOT NULL DEFAULT 'main'",
        "DROP COLUMN old",
    ):
        for table in ("jobs", "users"):
            query(tmp_path, f"ALTER TABLE {table} {statement}")
    rig.restart()
    assert rig.run(0, BUSY, HELD).counters() == before.counters()
    rig.run(1, BUSY, census(job(12, "bob", A, partition="debug")))
    assert query(tmp_path, "SELECT partition, account FROM jobs") == [("main", "lab"), ("debug", "lab")]

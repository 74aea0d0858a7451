"""Ledgers and arguments as they come: many, nested, damaged, repeated, in another encoding."""

import os
import random
import resource
import shutil
import sqlite3
from contextlib import closing

import pytest
from gpuledger import api
from gpuledger.history import ledger_search
from pytest import approx

from scripts.servers import REPOSITORY
from tests.report.cluster import Cluster, between, flags
from tests.support.daemon import answer, refusal

LATIN_1 = os.fsdecode("rené".encode("latin-1"))


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("one"))
    cluster.node("n1", "A100", "alice physics main", until=1.1)
    return cluster.directory / "n1/ledger.db"


def copy(ledger, folder, *statements):
    folder.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(shutil.copy(ledger, folder))) as db:
        db.executescript(";".join(("PRAGMA synchronous = OFF", *statements)))
    return folder / "ledger.db"


def test_more_ledgers_than_open_files_in_ansibles_folders(ledger, tmp_path):
    for number in range(100):
        copy(ledger, tmp_path / f"n{number}/var/lib/gpuledger", f"UPDATE node SET name = 'n{number}'")
    (tmp_path / "n1/var/loop").symlink_to(tmp_path)
    (tmp_path / "n2/var/lib/mlocate.db").write_text("another program's")
    copy(ledger, tmp_path / ".snapshot/n1")
    report = answer(
        *("report", "--state-dir", tmp_path, *flags(0, 1)),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40)),
    )
    total = report["total"]
    assert (total["jobs"], total["gpus_allocated"], total["allocated_hours"]) == (1, 100, approx(100))
    assert (report["capacity"]["gpus"], report["capacity"]["observed_share"]) == (200, 1)


def test_a_search_of_too_many_folders_is_refused(tmp_path, monkeypatch):
    (tmp_path / "a/b/c").mkdir(parents=True)
    monkeypatch.setattr(ledger_search, "MAX_FOLDERS", 3)
    with pytest.raises(api.Problem, match="over 3 folders"):
        api.connect(state_dir=tmp_path).report()


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE live SET record = substr(record, 1, 40) || char(0, 0, 0) || substr(record, 44)",
        "UPDATE live SET record = 7",
        """UPDATE live SET record = '[["b",1,2],9,[["gpus",null,0,0,0,0,0,0,0,0,0,1]]]'""",
        "UPDATE holdings SET until = 'x'",
        "UPDATE jobs SET user = x'ff'",
        "UPDATE gpus SET card = '{}'",
        "DELETE FROM node",
    ],
)
def test_damage_is_named(ledger, tmp_path, damage):
    with pytest.raises(api.Problem, match=r"cannot read .*ledger\.db"):
        api.connect(state_dir=copy(ledger, tmp_path, damage)).report_page(**between(0, 2))


def test_overwritten_bytes_give_an_answer_or_one_line(ledger, tmp_path):
    whole, chance, refused = ledger.read_bytes(), random.Random(1), 0
    used = [place for place, byte in enumerate(whole) if byte]
    for _ in range(200):
        place, data = chance.choice(used), bytearray(whole)
        data[place : place + 3] = chance.choice((bytes(3), chance.randbytes(3)))
        (tmp_path / "ledger.db").write_bytes(data)
        try:
            books = api.connect(state_dir=tmp_path)
            books.report(**between(0.2, 2))
            books.job("alice-1", **between(0, 2))
        except api.Problem:
            refused += 1
    assert 20 < refused < 180


def test_a_flag_that_takes_one_value_is_refused_twice(ledger):
    source = "--state-dir", ledger, *flags(0, 1)
    assert "--by takes one value" in refusal("report", *source, "--by", "account", "--by", "model", status=2)
    assert "--user takes one value" in refusal("job", 1, *source, "--user", "alice", "--user", "bob", status=2)
    assert answer("report", *source, "--by", "app", "--by", "app", *flags(0, 0.5))["total"]["allocated_hours"] == 0.5


def test_an_argument_in_another_encoding(ledger, tmp_path):
    assert "--user is not UTF-8" in refusal("report", "--state-dir", ledger, "--user", LATIN_1, status=2)
    assert "ID is not UTF-8" in refusal("job", LATIN_1, "--state-dir", ledger, status=2)
    assert answer("report", "--state-dir", copy(ledger, tmp_path / LATIN_1), *flags(0, 1))["rows"]
    with pytest.raises(api.UsageError, match="not UTF-8"):
        api.connect(state_dir=ledger).job(LATIN_1, **between(0, 1))


def test_sound_ledgers_are_not_blamed(sources, tmp_path):
    old = shutil.copytree(REPOSITORY / "tests/ledger/format-1", tmp_path / "old")
    books = api.connect(state_dir=[sources["ledgers"]["state_dir"], old])
    books.history.check()
    with pytest.raises(TypeError):
        books.report(limit="many")

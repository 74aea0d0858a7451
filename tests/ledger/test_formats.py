"""Ledgers that older versions wrote, under today's daemon and commands. Each folder's README says what it holds."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from gpuledger.history.ledger_file import LedgerFile
from gpuledger.jobs.records import HostUsage
from gpuledger.ledger import migrations
from gpuledger.ledger.store import Store
from gpuledger.settings.config import Config
from pytest import approx

from tests.support.daemon import answer, gpuledger, refusal
from tests.support.node import ALICE
from tests.support.rig import A, B, Rig, census, job, key, reading
from tests.support.scrape import Scrape

RELEASED = Path(__file__).with_name("format-1")
PERIOD = "--since", "@1700000000", "--until", "@1700003900"
HOURS = {"bob": (1, 0.75, 0), str(ALICE): (3800 / 3600, 1425 / 3600, 1000 / 3600)}


@pytest.fixture
def state(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "state", ignore=shutil.ignore_patterns("*.md", "*.prom"))


def version(path):
    with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return migrations.version_of(db)


def assert_whole(ledger):
    rows = answer("report", "--state-dir", ledger, *PERIOD)["rows"]
    found = {row["user"]: (row["allocated_hours"], row["busy_hours"], row["dormant_hours"]) for row in rows}
    assert found == {user: approx(hours) for user, hours in HOURS.items()}


def test_the_files_last_minutes_are_only_in_its_log(state):
    (state / "ledger.db-wal").unlink()
    with pytest.raises(AssertionError):
        assert_whole(state)


def test_the_daemon_goes_on_from_it_and_keeps_a_copy(state, node, driver, serve):
    node.slurm_task(11, 100, ALICE, gpus="0,1")
    driver.cards[0].start(100)
    driver.cards[0].load(100)
    daemon = serve(config="retention: 100y")
    growth, before = daemon.watch(), Scrape((RELEASED / "last.prom").read_text())
    after = growth.after

    for series, value in before.series.items():
        if ("user", "bob") not in series[1]:  # his series have expired since
            assert after.series[series] == value if "first_seen" in series[0] else after.series[series] >= value
    assert after.total("job_gpu_seconds_total", jobid=11, state="busy") > 1425
    assert after.total("job_dormant_seconds_total", jobid=11) == 1000
    assert growth.rate("job_gpu_seconds_total", jobid=11) == approx(2)
    daemon.stop()

    assert "ledger.db.format-1" in daemon.log
    assert (version(state / "ledger.db"), version(state / "ledger.db.format-1")) == (migrations.FORMAT_VERSION, 1)
    assert_whole(state)
    assert_whole(state / "ledger.db.format-1")


def test_every_command_reads_it_unmigrated(state, tmp_path):
    source, before = ("--state-dir", state), [(state / name).read_bytes() for name in ("ledger.db", "ledger.db-wal")]
    assert_whole(state)
    assert [row["job"] for row in answer("report", "--by", "job", "--user", "bob", *source, *PERIOD)["rows"]] == ["5_1"]
    assert "physics" in gpuledger("report", "--by", "account", "--format", "html", *source, *PERIOD).stdout
    assert [finding["kind"] for finding in answer("job", 5, *source, *PERIOD)["findings"]][-1] == "xid"
    assert answer("job", 11, *source, *PERIOD)["dormant_hours"] == approx(1000 / 3600)
    assert "no GPU has a current reading" in refusal("top", *source)
    ledger = LedgerFile(str(state / "ledger.db"))
    assert [status.jobid for status in ledger.seats(ledger.opening(), is_current=True)] == ["11", "11"]
    assert answer("advise", 11, *source, *PERIOD)["subjects"][0]["peak_memory_bytes"] == 8 << 30
    assert len(answer("ranks", "--job", 11, *source, *PERIOD)["rows"]) == 2
    assert answer("whatif", "--gpus", 2, *source, *PERIOD)["jobs"] == 2
    (tmp_path / "site.yml").write_text("admin_addresses: ops@example.org")
    digest = gpuledger("digest", "--dry-run", "--until", "2023-11-21", "--site", tmp_path / "site.yml", *source)
    assert str(ALICE) in digest.stdout, digest.stderr
    (tmp_path / "sacct").write_text(
        "JobID|JobIDRaw|User|Start|End|AllocTRES|NodeList\n5_1|7|bob|1700000100|1700001900|gres/gpu=2|gpu1\n"
    )
    rows = answer("report", "--reconcile", tmp_path / "sacct", "--user", "bob", *source, *PERIOD)["rows"]
    assert [row["explanation"] for row in rows] == ["agree"]
    assert [(state / name).read_bytes() for name in ("ledger.db", "ledger.db-wal")] == before


def test_a_step_that_fails_halfway_leaves_nothing_behind(state, tmp_path, monkeypatch):
    (tmp_path / "step.sql").write_text("DELETE FROM jobs; CREATE TABLE half (x); SELECT no_such_function();")
    monkeypatch.setitem(migrations.SCRIPTS, 2, str(tmp_path / "step.sql"))
    assert ("11", ALICE) in Store(str(state), Config()).load().accounts.jobs
    assert version(state / "ledger.db") == 1
    assert not list(state.glob("*format*"))
    assert_whole(state)


@pytest.mark.parametrize("kibibytes", [1, 40, 72, 76, 80, 1000])
def test_a_disk_that_fills_at_any_point_leaves_it_whole(state, kibibytes):
    """The sizes stop the copy, the step and the merging of the log, and the last stops nothing."""
    program = f"from gpuledger.ledger.store import *; print(len(Store({str(state)!r}, Config()).load().accounts.gpus))"
    command = ["bash", "-c", f'ulimit -f {kibibytes}; exec "$@"', "-", sys.executable, "-B", "-c", program]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout == "2\n", done.stderr
    assert ("cannot be upgraded" in done.stderr) == (version(state / "ledger.db") == 1)
    assert kibibytes > 40 or version(state / "ledger.db") == 1
    assert_whole(state)
    assert not list(state.glob("*partial*")) and not list(state.glob("*damaged*"))
    Store(str(state), Config()).load()
    assert version(state / "ledger.db") == migrations.FORMAT_VERSION
    assert_whole(state / "ledger.db.format-1")


def test_an_upgraded_ledger_has_the_tables_of_a_new_one(state):
    Store(str(state), Config()).load()
    with closing(sqlite3.connect(state / "ledger.db")) as old, closing(sqlite3.connect(":memory:")) as new:
        migrations.apply(new, migrations.FORMAT_VERSION)
        assert set(old.execute("SELECT type, name FROM sqlite_master")) == set(
            new.execute("SELECT type, name FROM sqlite_master")
        )
        assert migrations.columns_of(old) == migrations.columns_of(new)


def test_format_2_is_read_as_it_is_and_goes_on_after_its_upgrade(tmp_path):
    state = shutil.copytree(RELEASED.with_name("format-2"), tmp_path / "state")

    def hours():
        rows = answer("report", "--by", "account", "--state-dir", state, *PERIOD)["rows"]
        return {row["account"]: (3600 * row["allocated_hours"], 3600 * row["busy_hours"]) for row in rows}

    assert hours() == {"lab": approx((600, 300)), "other": approx((500, 500))}
    assert len(answer("job", 11, "--state-dir", state, *PERIOD)["runs"]) == 2

    again = job(11, "alice", A, account="other")
    cards, jobs = [reading(A, 1, 100, watts=200), reading(B, 0)], census(again, pids={100: again})
    rig = Rig(state, interval=10, node="gpu1")
    rig.wait(1300)
    assert rig.run(0, cards, jobs).series.items() >= Scrape((state / "last.prom").read_text()).series.items()
    rig.step(cards, jobs, hosts={key(again): HostUsage(cpu=5_000_000)})
    assert rig.scrape().value("job_cpu_seconds_total") == 5
    assert hours() == {"lab": approx((600, 300)), "other": approx((510, 510))}
    assert (version(state / "ledger.db"), version(state / "ledger.db.format-2")) == (migrations.FORMAT_VERSION, 2)

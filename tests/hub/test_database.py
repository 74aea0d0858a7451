"""Its format, and backups."""

import os
import shutil
import subprocess
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from gpuledger.hub import schema
from gpuledger.hub.database import Database, DatabaseProblem
from gpuledger.hub.history import HubHistory
from sqlalchemy import inspect, text

from scripts import tools
from tests.support.daemon import gpuledger, refusal
from tests.support.hub import Site
from tests.support.waiting import free_port


def test_the_migrations_make_the_schema(database):
    with database.reading() as db:
        assert compare_metadata(MigrationContext.configure(db), schema.metadata) == []
        for table in schema.metadata.sorted_tables:  # compaction reads rows by position
            assert [column["name"] for column in inspect(db).get_columns(table.name)] == table.c.keys()


def test_a_newer_database_is_refused_untouched(database, url, tmp_path):
    with database.writing() as db:
        db.execute(text("UPDATE alembic_version SET version_num = '0099'"))
    database.close()
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    for command in (["serve", "--web.listen-address", f"127.0.0.1:{free_port()}"], ["token", "root"]):
        assert "format 99, from a newer gpuledger" in refusal("hub", *command, "--database", url)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before
    with database.reading() as db:
        assert db.scalar(text("SELECT version_num FROM alembic_version")) == "0099"
        assert db.scalar(text("SELECT count(*) FROM tokens")) == 0


def test_what_is_no_hubs_database_is_refused_in_a_line(tmp_path):
    (tmp_path / "hub.db").write_text("a letter, and no database" * 100)
    assert "not a database" in refusal("hub", "nodes", "--state-dir", tmp_path)
    shutil.copy(os.path.join(os.path.dirname(__file__), "../ledger/format-2/ledger.db"), tmp_path / "hub.db")
    assert "holds other tables" in refusal("hub", "nodes", "--state-dir", tmp_path)
    assert "there is no" in refusal("hub", "nodes", "--state-dir", tmp_path / "typo")
    line = refusal("hub", "nodes", "--database", f"postgresql://me:hunter2@127.0.0.1:{free_port()}/x")
    assert "Connection refused" in line and "hunter2" not in line


def test_a_restored_backup_catches_up_from_the_nodes(site, url, tmp_path, request):
    site.add("a").run(1, "alice", 0, busy=0.3)
    site.wait(22)
    site.pull()
    if site.database.is_sqlite:
        assert gpuledger("hub", "backup", "--database", url, tmp_path / "copy.db").returncode == 0
        assert (tmp_path / "copy.db").stat().st_mode & 0o77 == 0
        assert "database itself" in refusal("hub", "backup", "--database", url, tmp_path / "hub.db")
        restored = f"sqlite:///{tmp_path}/copy.db"
    else:
        assert "pg_dump" in refusal("hub", "backup", "--database", url, tmp_path / "copy")
        restored = request.getfixturevalue("postgresql").new_database()
        subprocess.run([tools.find("pg_dump"), "--format=custom", f"--file={tmp_path}/copy", url], check=True)
        subprocess.run([tools.find("pg_restore"), "--no-owner", f"--dbname={restored}", tmp_path / "copy"], check=True)
    site.add("b").run(2, "bob", 0)
    site.wait(31)
    site.pull()
    whole = site.states()

    with closing(Database.open("", restored)) as site.database:
        site.history = HubHistory(site.database)
        assert site.held_minutes() == {"alice": 22}
        site.list_targets()
        site.pull()
        assert (site.states(), site.held_minutes()) == (whole, {"alice": 53, "bob": 31})


def test_a_full_disk_loses_nothing(tmp_path):
    with closing(Database.open(str(tmp_path))) as database:
        site = Site(database, tmp_path)
        site.add("a").run(1, "alice", 0)
        site.wait(300)
        with database.connection() as db:
            db.exec_driver_sql("PRAGMA max_page_count = 1")
        with pytest.raises(DatabaseProblem, match="disk is full"):
            site.pull(size=10)
        database.close()
        site.list_targets()
        site.pull()
        assert site.held_minutes() == {"alice": 300}

"""Closing a month, and what comes after. The site begins two hours before December."""

import shutil
from contextlib import closing
from decimal import Decimal

import pytest
from alembic import command, config
from gpuledger.common.errors import Problem
from gpuledger.hub import erasure, migrations, nodes, schema
from gpuledger.hub.billing import copies
from gpuledger.hub.billing.bills import Bills, Terms
from gpuledger.hub.database import Database, _url
from gpuledger.hub.history import HubHistory
from gpuledger.ledger.accounts import SECOND
from gpuledger.settings.site import SiteSettings
from sqlalchemy import MetaData, select, text

from tests.support.hub import Site
from tests.support.slurm import ScriptedSlurm

DECEMBER, JANUARY = 1_701_388_800, 1_704_067_200
FORGED = {"account": "rich", "account_source": "environment"}


@pytest.fixture
def site(database, tmp_path):
    return Site(database, tmp_path, DECEMBER - 7200)


def bills(site, price=1.10, **settings):
    terms = Terms.of(SiteSettings(**{"price_per_gpu_hour": price, "timezone": "UTC"} | settings))
    return Bills(site.database, (), terms, site.now)


def bill(site, month, **settings):
    own = bills(site, **settings)
    found = own.document(own.of(month))
    for part in ("lines", "rows", "accounts"):
        assert sum(Decimal(row["amount"]) for row in found[part]) == Decimal(found["total"]["amount"])
    return found


def close(site, month, accept=False, **settings):
    own = bills(site, **settings)
    return own.document(own.close(month, "root", accept))


def amounts(found):
    return {(row["account"], row["adjusts"]): row["amount"] for row in found["rows"]}


def two_nodes(site):
    """Each has a job from two hours before December to one hour after."""
    a, b = site.add("a"), site.add("b")
    a.run(1, "alice", 0, account="physics")
    b.run(2, "bob", 0, 1, account="biology")
    site.wait(10)
    site.pull()
    site.wait(170)
    a.end(0), b.end(0)
    site.wait(1)
    return a, b


def go_to(site, at):
    for node in site.nodes:
        node.reboot()
    site.now = at
    for node in site.nodes:
        node.start()
    site.pull()


def test_a_closed_month_never_changes(site):
    two_nodes(site)
    site.pull()
    closed = close(site, "2023-11")
    assert amounts(closed) == {("physics", ""): "2.20", ("biology", ""): "4.40"} and closed["closed_by"] == "root"
    site.maintain(days_later=60)
    other = {"price": 9, "currency": "NOK", "timezone": "Asia/Kolkata"}
    assert bill(site, "2023-11", **other) == closed == close(site, "2023-11", **other)
    assert amounts(bill(site, "2023-12", price=9)) == {("physics", ""): "9.00", ("biology", ""): "18.00"}
    # December begins where November was closed, whatever the time zone is now.
    assert bill(site, "2023-12", **other)["total"]["gpu_hours"] == 3


def test_a_missing_node_blocks_closing_and_its_hours_come_as_an_adjustment_once(site):
    a, _ = two_nodes(site)
    site.pull(a)
    with pytest.raises(Problem, match=r"not closed. The hub is behind on b \(2 GPUs\)"):
        close(site, "2023-11")
    assert not bill(site, "2023-11")["closed"]
    closed = close(site, "2023-11", accept=True)
    assert amounts(closed) == {("physics", ""): "2.20", ("biology", ""): "0.37"}
    assert "behind on b" in closed["reservations"][0]

    go_to(site, JANUARY + 60)
    assert bill(site, "2023-11") == closed
    december = close(site, "2023-12", price=2)
    assert amounts(december) == {("physics", ""): "2.00", ("biology", ""): "4.00", ("biology", "2023-11"): "4.03"}
    site.maintain(days_later=60)
    assert bill(site, "2024-01")["lines"] == [] and bill(site, "2023-12") == december


def test_a_retired_node_does_not_block_it_and_an_unfinished_month_does(site):
    a, _ = two_nodes(site)
    site.pull(a)
    with pytest.raises(Problem, match="2023-12 cannot be closed before it is over"):
        close(site, "2023-12", accept=True)
    with pytest.raises(Problem, match="no record of any GPU in 2023-09"):
        close(site, "2023-09")
    nodes.retire(site.database, "b", None, round(site.now * SECOND))
    assert close(site, "2023-11")["reservations"] == []


def test_an_unconfirmed_account_is_marked_then_unassigned_and_then_moved(site):
    node, slurm = site.add("a"), ScriptedSlurm(site)
    slurm.run(1, "alice", node, 0, account="physics", in_the_books=FORGED)
    site.wait(60)
    slurm.end(1, node)
    late = slurm.records.pop()
    site.wait(70)
    site.pull()
    (line,) = bill(site, "2023-11")["lines"]
    assert (line["account"], line["unconfirmed_account"]) == ("rich", "rich")

    slurm.read()
    with pytest.raises(Problem, match=r"differ from Slurm's records on 1 job, by 1\.00 GPU-hours"):
        close(site, "2023-11")
    assert bill(site, "2023-11", slurm_tolerance=3601)["reservations"] == []
    assert amounts(close(site, "2023-11", accept=True)) == {("(unassigned)", ""): "1.10"}
    slurm.records.append(late)
    slurm.read()
    assert amounts(bill(site, "2023-12")) == {("(unassigned)", "2023-11"): "-1.10", ("physics", "2023-11"): "1.10"}


def test_slurms_records_must_be_read_unless_they_are_hidden_and_a_suspension_is_no_obstacle(site):
    node, slurm = site.add("a"), ScriptedSlurm(site)
    slurm.run(1, "alice", node, 0, qos="high", suspended=1800)
    site.wait(60)
    slurm.end(1, node)
    slurm.read()
    site.wait(70)
    site.pull()
    assert "does not know Slurm's jobs for a part of this period" in bill(site, "2023-11")["reservations"][0]
    slurm.hides = {"jobs": "PrivateData hides that"}
    slurm.read()
    found = bill(site, "2023-11")
    assert found["reservations"] == [] and any("PrivateData" in note for note in found["notes"])
    slurm.hides = {}
    slurm.read()
    closed = close(site, "2023-11", prices=[{"qos": "high", "per_gpu_hour": 3}])
    assert closed["total"]["amount"] == "3.00" and "1 for a known cause" in closed["notes"][-1]


def test_a_month_comes_back_after_an_older_backup_is_restored(tmp_path):
    with closing(Database.open(str(tmp_path / "hub"))) as database:
        site = Site(database, tmp_path, DECEMBER - 7200)
        a, _ = two_nodes(site)
        database.flush_log()
        shutil.copy(database.name, tmp_path / "backup.db")
        site.pull()
        closed = close(site, "2023-11")
        copies.synchronize(database, "")
    shutil.copy(tmp_path / "backup.db", database.name)
    with closing(Database.open(str(tmp_path / "hub"))) as site.database:
        copies.synchronize(site.database, "")
        assert bill(site, "2023-11", price=5) == closed
        site.list_targets()
        site.pull(a)
        december = bill(site, "2023-12")
        assert amounts(december) == {("physics", ""): "1.10"} and "Nothing is adjusted" in december["notes"][-1]
        site.pull()
        assert amounts(bill(site, "2023-12")) == {("physics", ""): "1.10", ("biology", ""): "2.20"}
    (tmp_path / "hub/hub.db").unlink()
    with closing(Database.open(str(tmp_path / "hub"))) as site.database:
        copies.synchronize(site.database, "")
        assert site.rows(schema.closed_months) == 0


def test_erasure_takes_the_names_out_of_a_closed_month_and_leaves_its_amounts(site, tmp_path):
    a, _ = two_nodes(site)
    site.pull(a)
    closed = close(site, "2023-11", accept=True)
    copies.synchronize(site.database, str(tmp_path))
    (first,) = tmp_path.glob("closed-months/*/*")
    erasure.erase_user(site.database, "alice", round(site.now * SECOND))
    copies.synchronize(site.database, str(tmp_path))
    erased = bill(site, "2023-11")
    assert (erased["rows"], erased["total"]) == (closed["rows"], closed["total"])
    assert {line["user"] for line in erased["lines"]} == {"(erased)", "bob"}
    assert not first.exists() and len(list(tmp_path.glob("closed-months/*/*"))) == 1
    site.pull()
    assert [line["user"] for line in bill(site, "2023-12")["lines"] if line["adjusts"]] == ["bob"]


def test_a_database_of_format_1_is_brought_up_whole(site, request, tmp_path):
    two_nodes(site)
    site.pull()
    site.maintain()
    is_sqlite = site.database.is_sqlite
    old_url = f"sqlite:///{tmp_path}/old.db" if is_sqlite else request.getfixturevalue("postgresql").new_database()
    with closing(Database(_url(old_url))) as old, old.writing() as db, site.database.reading() as new:
        settings = config.Config(attributes={"connection": db})
        settings.set_main_option("script_location", migrations.__path__[0])
        command.upgrade(settings, "0001")
        (tables := MetaData()).reflect(db)
        for table in (table for table in tables.sorted_tables if table.name != "alembic_version"):
            columns = (schema.metadata.tables[table.name].c[column.name] for column in table.c)
            if rows := new.execute(select(*columns)).mappings().all():
                db.execute(table.insert(), list(map(dict, rows)))
        assert db.scalar(text("SELECT count(*) FROM runs WHERE summary > 0")) == 2
    expected = site.held_minutes(), bill(site, "2023-11")
    with closing(Database.open("", old_url)) as site.database:
        site.history = HubHistory(site.database)
        assert (site.held_minutes(), bill(site, "2023-11")) == expected

"""Closing a month, and what comes after. The site begins two hours before December."""

import shutil
from contextlib import closing
from decimal import Decimal

import pytest
from alembic import command, config
from gpuledger import api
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
        assert amounts(december) == {("physics", ""): "1.10"}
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


def test_erasure_neither_reprices_a_job_nor_takes_its_price_from_its_late_hours(site):
    a, b, slurm = site.add("a"), site.add("b"), ScriptedSlurm(site)
    prices = {"price": None, "prices": [{"account": "alice", "qos": "low", "per_gpu_hour": 0.1}]}
    slurm.submit(1, "alice", gpus=2, account="alice", qos="low")
    for node in (a, b):
        slurm.start(1, node, 0)
    site.wait(60)
    slurm.read()
    site.wait(30)
    for node in (a, b):
        slurm.end(1, node)
    site.wait(40)
    b.kill()
    slurm.read()
    assert close(site, "2023-11", accept=True, **prices)["total"]["amount"] == "0.25"
    b.start()
    slurm.read()
    erasure.erase_user(site.database, "alice", round(site.now * SECOND))
    assert amounts(bill(site, "2023-12", **prices)) == {("(erased)", "2023-11"): "0.05"}


def test_hours_or_records_that_are_lost_later_change_no_bill_and_hide_no_late_job(site):
    a, b, slurm = site.add("a"), site.add("b"), ScriptedSlurm(site)
    prices = {"prices": [{"qos": "low", "per_gpu_hour": 0.1}]}
    for jobid, index in ((1, 0), (2, 1)):
        slurm.run(jobid, "alice", a, index, qos="low", account="physics", in_the_books=FORGED)
    site.wait(60)
    slurm.end(1, a), slurm.end(2, a)
    slurm.read()
    slurm.run(3, "bob", b, 0, account="biology")
    site.wait(30)
    slurm.end(3, b)
    site.wait(40)
    b.kill()
    slurm.read()
    assert amounts(close(site, "2023-11", accept=True, **prices)) == {("physics", ""): "0.20"}
    with site.database.writing() as db:  # as after a restore, when Slurm has purged them and the node has lost one
        db.execute(schema.runs.update().values(qos="", **FORGED))
        lost = db.scalar(schema.runs.delete().where(schema.runs.c.jobid == "2").returning(schema.runs.c.id))
        db.execute(schema.holdings.delete().where(schema.holdings.c.run == lost))
    b.start()
    site.pull()
    assert amounts(bill(site, "2023-12", **prices)) == {("biology", "2023-11"): "0.55"}
    assert "0.50 GPU-hours and 0.55 USD" in bill(site, "2023-12", currency="NOK", **prices)["notes"][-1]


def test_closing_waits_for_slurm(site):
    node, slurm = site.add("a"), ScriptedSlurm(site)
    slurm.run(1, "alice", node, 0, in_the_books=FORGED)
    site.wait(115)
    slurm.is_down = True
    with pytest.raises(Problem):
        slurm.read()
    assert "not yet been able to read Slurm" in bill(site, "2023-11")["reservations"][-1]
    slurm.is_down = False
    slurm.read()
    site.wait(7)
    site.pull()
    with pytest.raises(Problem, match="yet to get the end of 2023-11 from Slurm"):
        close(site, "2023-11", accept=True)
    slurm.read()
    assert amounts(close(site, "2023-11")) == {("lab", ""): "2.20"}


def test_the_hubs_prices_and_zone_count_for_commands_too(site, url, hubs, tmp_path):
    two_nodes(site)
    site.pull()
    (tmp_path / "hub.yml").write_text("timezone: Europe/Oslo\ncurrency: NOK\nprices: [{model: A100, per_gpu_hour: 10}]")
    hub = hubs(url, [], "--site", tmp_path / "hub.yml", "--state-dir", tmp_path, interval=3600).start()
    plain, other = (
        api.connect(hub=hub.url, hub_token_file=str(hub.token_file), **own) for own in ({}, {"price_per_gpu_hour": 2})
    )
    report = plain.report(since="2023-11", until="2023-12")
    assert (report["currency"], report["total"]["cost"]) == ("NOK", pytest.approx(30))
    draft = other.bill("2023-11")
    assert (draft["currency"], draft["total"]["amount"]) == ("NOK", "30.00") and "restart the hub" in draft["warnings"][
        0
    ]
    with pytest.raises(Problem, match=r"not closed\. The prices"):
        other.bill("2023-11", close=True)
    assert plain.bill("2023-11", close=True)["rows"] == draft["rows"] == other.bill("2023-11")["rows"]
    assert len(list(tmp_path.glob("closed-months/*/2023-11.*"))) == 1

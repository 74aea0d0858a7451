from pathlib import Path

import pytest
from gpuledger.hub import erasure, schema
from gpuledger.ledger.accounts import SECOND
from sqlalchemy import select

from tests.support.daemon import gpuledger
from tests.support.hub import EVER


def everything(site):
    """As text, and for SQLite with the files' free pages."""
    with site.database.reading() as db:
        rows = repr([db.execute(select(table)).all() for table in schema.metadata.sorted_tables])
    files = Path(site.database.name).parent.glob("hub.db*") if site.database.is_sqlite else ()
    return rows + "".join(path.read_text("latin-1") for path in files)


def figures(site):
    totals = site.history.totals(EVER)
    return site.states(), totals.total(), totals.by("account")["physics"], totals.by("user")["bob"]


def two_users(site):
    a, b = site.add("a"), site.add("b")
    for node in (a, b):
        node.run(4711, "mallory", 0, account="physics", app="thesis.py")
    a.run(2, "bob", 1, account="physics")
    site.wait(10)
    a.end(0), b.end(0)
    b.run(4712, "mallory", 1, account="mallory")
    site.wait(10)
    b.end(1)
    site.wait(10)
    site.pull()
    site.maintain()
    return a, b


def test_an_erased_user_leaves_no_name_and_the_totals_whole(site, url):
    a, b = two_users(site)
    before = figures(site)
    assert gpuledger("hub", "token", "mallory", "--database", url).returncode == 0
    assert "mallory" in everything(site)
    assert "Erased 2 jobs" in gpuledger("hub", "erase", "mallory", "--database", url).stdout
    for _ in range(2):
        assert figures(site) == before and site.held_minutes() == {"bob": 30, erasure.ERASED: 30}
        assert not [word for word in ("mallory", "thesis.py", "'4711'") if word in everything(site)]
        site.cursors = dict.fromkeys(site.cursors, "")
        site.pull()
        site.import_(a.back_up()), site.import_(b.back_up())
        site.maintain()


def test_a_ledger_that_comes_later_does_not_bring_the_name_back(site):
    node = site.add("a")
    node.run(1, "mallory", 0)
    site.wait(10)
    node.end(0)
    site.wait(10)
    erasure.erase_user(site.database, "mallory", round(site.now * SECOND))
    site.wait(1)
    node.run(2, "mallory", 0)
    site.wait(5)
    site.pull()
    site.maintain()
    assert site.held_minutes() == {erasure.ERASED: 10, "mallory": 5}


def test_nor_does_a_copy_from_when_the_job_ran(site, url):
    node = site.add("a")
    node.run(1, "mallory", 0)
    site.wait(10)
    assert "no job of 'mallory'" in gpuledger("hub", "erase", "mallory", "--database", url).stderr
    assert gpuledger("hub", "import", node.back_up().path, "--database", url).returncode == 0
    assert site.held_minutes() == {erasure.ERASED: 10} and "mallory" not in everything(site)


@pytest.mark.parametrize(("silence", "counts"), [(0, (0, 1)), (30, (1, 0))])
def test_a_running_job_is_erased_when_it_has_ended(site, silence, counts):
    node = site.add("a")
    node.run(1, "mallory", 0)
    site.wait(10)
    site.pull()
    site.wait(silence)
    assert erasure.erase_user(site.database, "mallory", round(site.now * SECOND)) == counts
    for _ in range(2):
        site.wait(5)
        site.pull()
        site.maintain()
        node.end(0)
    assert site.held_minutes() == {erasure.ERASED: 15 + silence} and "mallory" not in everything(site)


def test_names_go_when_the_retention_has_passed(site):
    two_users(site)
    states, total = figures(site)[:2]
    site.maintain(days_later=89, personal_data_retention=90 * 86400)
    assert set(site.held_minutes()) == {"bob", "mallory"}
    site.maintain(days_later=91, personal_data_retention=90 * 86400)
    assert (site.held_minutes(), site.held_minutes("account")["physics"]) == ({erasure.ERASED: 60}, 50)
    assert (site.states(), site.history.totals(EVER).total()) == (states, total)
    assert "mallory" not in everything(site)

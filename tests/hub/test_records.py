"""Single mishaps, with their right values."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from gpuledger.analysis.report import ReportBuilder, ReportQuery
from gpuledger.hub import importer, nodes, schema
from gpuledger.hub.ingest.validation import Refused
from gpuledger.hub.targets import Target
from gpuledger.inputs.times import Clock, Period
from gpuledger.ledger import salvage
from gpuledger.ledger.accounts import SECOND
from gpuledger.settings.site import SiteSettings
from pytest import approx

from tests.support.daemon import gpuledger
from tests.support.hub import EVER, in_format_1
from tests.support.rig import START


def report(site, since=0, minutes=60, **query):
    period = Period(START + 60 * since, START + 60 * (since + minutes))
    return ReportBuilder(site.history, SiteSettings(), Clock.in_zone("UTC")).report(ReportQuery(period, **query))


def test_a_span_that_came_five_times_is_one_row(site):
    site.add("a", gpus=1).run(1, "alice", 0, busy=0.25)
    for _ in range(30):
        site.wait(1)
        site.pull()
    assert site.minutes() == {"busy": 7.5, "idle": 22.5}
    assert site.rows(schema.gpu_spans) <= 8 and site.rows(schema.holding_spans) <= 8


def test_a_node_that_is_behind_is_named_and_its_gpus_are_unknown(site):
    a, b = site.add("a"), site.add("b")
    site.add("never")
    a.run(1, "alice", 0, 1)
    b.run(2, "bob", 0, 1)
    site.wait(15)
    site.pull(a, b)
    site.wait(45)
    site.pull(a)
    nodes.note_failure(site.database, site.poll(b), "it is down")

    found = report(site)
    assert [(node["node"], node["gpus"]) for node in found["missing_nodes"]] == [("b", 2), ("never:19400", None)]
    assert (found["capacity"]["gpus"], found["capacity"]["unknown_hours"]) == (4, approx(1.5))
    assert found["capacity"]["observed_share"] == approx(0.625)
    assert [node["node"] for node in report(site, minutes=15)["missing_nodes"]] == ["never:19400"]

    nodes.retire(site.database, "b", None, 1)
    retired = report(site)
    assert (retired["capacity"]["unknown_hours"], retired["total"]) == (0, found["total"])
    site.pull(b)
    assert report(site)["total"]["allocated_hours"] == approx(4)


def test_no_node_can_write_anothers_history(site):
    honest, rogue = site.add("a"), site.add("rogue")
    honest.run(1, "alice", 0, 1)
    site.wait(20)
    site.pull()
    before = report(site, filters={"node": ["a"]}, minutes=20)

    def forged(page, later=0, **card):
        moved = [span._replace(total=span.total + later * SECOND) for span in page.spans]
        cards = [each._replace(**card) for each in page.cards]
        return page._replace(cards=cards, spans=moved, runs=[run._replace(user="victim") for run in page.runs])

    # Its name and its accounts: as they are, and placed where it has yet to book.
    for page in (forged(honest.page()), forged(honest.page(), 1200), forged(honest.page(), 1200, is_present=False)):
        for _ in range(2):
            try:
                site.take(rogue, page)
            except Refused as refusal:
                assert "a" in str(refusal)
            site.pull(honest)
    assert "victim" not in site.held_minutes()
    # Its GPUs, under accounts of the rogue's own.
    site.take(rogue, forged(honest.page(), first_seen=1))
    site.wait(20)
    site.pull(honest)
    after = report(site, filters={"node": ["a"]}, minutes=20)
    assert (after["rows"], after["selection"]) == (before["rows"], before["selection"])
    assert {user: own.held for user, own in site.history.totals(EVER, {"node": ["a"]}).by("user").items()} == {
        "alice": 80 * 60
    }


def test_a_clone_adds_only_the_past_that_its_original_has_lost(site):
    original = site.add("a", gpus=1)
    original.run(1, "alice", 0)
    site.wait(10)
    early = original.back_up()
    site.wait(13)
    clone = site.add("clone", gpus=1, start=False)
    clone.restore(original.back_up())
    original.reboot(), clone.reboot()
    original.restore(early)
    site.wait(2)
    original.start(), clone.start()
    site.wait(5)
    site.pull(original)
    assert site.minutes() == {"busy": 10, "unknown": 15, "free": 5}
    with pytest.raises(Refused, match="copy of a's, so it waits"):
        site.pull(clone)
    site.pull(original, clone)
    assert site.minutes() == {"busy": 23, "unknown": 2, "free": 10}


def test_a_renamed_node_and_a_diskless_one_keep_one_history(site):
    node = site.add("a", gpus=1)
    for number in range(3):
        node.run(number, "alice", 0)
        site.wait(10)
        site.pull()
        node.reboot()
        if number == 1:
            node.name, node.target = "b", Target("b:19400")
            site.list_targets()
        else:
            node.restore(None)
        node.start()
    assert site.held_minutes() == {"alice": 30}
    assert [each.name for each in site.history.nodes()] == ["b"]
    assert report(site, minutes=30)["capacity"]["gpus"] == 1


@pytest.mark.parametrize("step", [-3600, -90, 400])
def test_a_step_of_the_nodes_clock_changes_no_total(site, step):
    site.add("a", gpus=1).run(1, "alice", 0, busy=0.5)
    for minute in range(80):
        site.clock_error = step if minute >= 7 else 0
        site.wait(1)
        if minute % 3 == 0:
            site.pull()
    site.pull()
    assert (site.minutes(), site.held_minutes()) == ({"busy": 40, "idle": 40}, {"alice": 80})
    assert site.rows(schema.runs) == 1


def test_a_diskless_node_that_boots_into_the_past_loses_nothing(site):
    node = site.add("a", gpus=1)
    node.run(1, "alice", 0)
    site.wait(30)
    site.pull()
    node.reboot(), node.restore(None)
    site.wait(2)
    site.clock_error = -1200
    node.start().run(2, "bob", 0)
    site.wait(15)
    site.clock_error = 0
    site.wait(10)
    site.pull()
    assert site.import_(node.back_up()) == 0
    assert site.held_minutes() == {"alice": 30, "bob": 25}


@pytest.mark.parametrize("pulled_at", [0, 32, 62])
@pytest.mark.parametrize("lost", ["holding_spans WHERE rowid <= 10", "gpu_spans WHERE rowid > 4"])
def test_a_repaired_ledger_charges_nobody_twice(site, monkeypatch, lost, pulled_at):
    node = site.add("a", gpus=1)
    node.run(1, "alice", 0, busy=0.25)
    site.wait(pulled_at)
    site.pull()
    site.wait(63 - pulled_at)
    in_memory, damaged = list(node.store._in_memory().values()), node.back_up()
    node.restore(None)
    monkeypatch.setattr(salvage, "_copy_whole", lambda *_: False)
    with closing(sqlite3.connect(damaged.path, isolation_level=None)) as db:
        db.execute(f"DELETE FROM {lost}")
        salvage.rebuild(str(node.directory / "ledger.db"), [db], in_memory)
    node.start()
    site.wait(37)
    site.pull(size=2)
    assert site.sums(schema.holdings, "busy", "idle") == {"busy": 25 * 60 * SECOND, "idle": 75 * 60 * SECOND}


def test_a_node_that_was_listed_twice_for_a_while_keeps_one_history(site):
    node = site.add("a", gpus=1)
    node.run(1, "alice", 0)
    site.wait(10)
    site.pull()
    both = node.target, Target("a.example.org:19400")
    site.cursors, node.target = nodes.set_targets(site.database, "hub", both, SECOND), both[1]
    site.wait(1)
    with pytest.raises(Refused):
        site.pull()
    site.list_targets()
    site.wait(9)
    site.pull()
    assert [(each.name, each.address) for each in site.history.nodes()] == [("a", both[1].address)]
    assert (site.held_minutes(), site.history.totals(EVER).total().gpus_allocated) == ({"alice": 20}, 1)


def test_compaction_keeps_totals_local_midnights_and_knows_a_second_copy(site):
    node = site.add("a", gpus=1)
    midnight = (START + 19800) // 86400 * 86400 + 86400 - 19800  # in India, half an hour off UTC's hours
    node.kill()
    site.now = midnight - 7200
    node.start().run(1, "alice", 0, busy=0.9)
    site.wait(120)
    node.busy[node.cards[0].uuid] = 0.1
    site.wait(120)
    site.pull()

    def figures():
        sides = [site.history.totals(Period(*edges)).total() for edges in ((0, midnight), (midnight, EVER.until))]
        (host,) = site.history.host_totals(EVER)
        return site.states(), [approx(side.busy) for side in sides], host.cpu, host.cores

    before, rows = figures(), site.rows(schema.holding_spans)
    site.maintain(days_later=30)
    assert site.rows(schema.holding_spans) == rows
    site.maintain(days_later=33, timezone="Asia/Kolkata")
    assert site.rows(schema.holding_spans) <= 6 < rows / 4 and figures() == before
    backup = node.back_up()
    assert [site.import_(copy) for copy in (backup, in_format_1(backup), backup)] == [0, 0, 0]
    assert figures() == before


@pytest.mark.parametrize(("name", "held"), [("format-1", 7400), ("format-2", 1100)])
def test_released_ledgers_are_imported_whole_and_left_as_they_are(site, url, tmp_path, name, held):
    folder = shutil.copytree(Path(__file__).parents[1] / "ledger" / name, tmp_path / "fetched/gpu1/var/lib")
    (tmp_path / "fetched/broken").mkdir()
    (tmp_path / "fetched/broken/ledger.db").write_text("not a ledger")
    before = (folder / "ledger.db").read_bytes()
    done = gpuledger("hub", "import", "--database", url, tmp_path / "fetched")
    assert (done.returncode, "broken" in done.stderr, "new GPU-hours for gpu1" in done.stdout) == (1, True, True)
    assert importer.import_ledger(site.database, str(folder / "ledger.db")) == ("gpu1", 0)
    assert site.history.totals(Period(0, 2**32)).total().held == approx(held)
    assert (folder / "ledger.db").read_bytes() == before

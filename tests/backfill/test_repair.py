"""`backfill` between real ledgers and a real Prometheus, against what the nodes' own counters came to."""

import copy
import shutil
import subprocess
from urllib.parse import urlsplit

import pytest
from gpuledger import api
from gpuledger.backfill import repair
from gpuledger.history.base import History
from gpuledger.history.client import Client
from gpuledger.history.ledgers import Ledgers
from gpuledger.inputs.times import Clock, Period
from gpuledger.settings.site import SiteSettings
from pytest import approx

from bench import remote_write
from scripts import backfill, tools
from tests.support.daemon import COMMAND, answer, gpuledger, refusal
from tests.support.grafana import View
from tests.support.outage import HOUR, START, Outage, at
from tests.support.waiting import until

USERS, CARDS = "user:gpuledger_gpu_seconds:step", "cluster:gpuledger_gpu_seconds:step"
UNSCRAPED = {"sim-node2": [(0, 2.3), (15.2, 15.8)], "sim-node3": [(16.05, 19.2)]}
MISSED = {"regrouped": (4.2, 4.9), "cluster-energy": (13, 13.03), "hourly": (13, 14)}
MISSED |= dict.fromkeys(("user-time", *(f"user-time-{part}" for part in range(1, 5))), (3, 3.5))


def is_down(hour):
    """For six hours, in which the daily roll-up is due, and again for twelve minutes."""
    return 6.1 < hour < 12.1 or 14.5 < hour < 14.7


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return Outage(
        tmp_path_factory.mktemp("outage"),
        20,
        lambda node, hour: is_down(hour) or any(since <= hour < until for since, until in UNSCRAPED.get(node, ())),
        lambda group, hour: is_down(hour) or (group in MISSED and MISSED[group][0] < hour < MISSED[group][1]),
    )


@pytest.fixture
def outage(original, tmp_path):
    own = copy.copy(original)
    own.data = shutil.copytree(original.data, tmp_path / "prometheus", ignore=shutil.ignore_patterns("*.txt"))
    return own


def flags(outage, server):
    edges = (part for edge, time in outage.period.items() for part in (f"--{edge}", f"@{time}"))
    return "backfill", "--prometheus", server.url, "--state-dir", outage.ledgers, "--timezone", "UTC", *edges


def repaired(outage, ledgers=None, **more):
    with outage.prometheus() as server:
        books = api.connect(state_dir=ledgers or outage.ledgers, timezone="UTC")
        document = books.backfill(server.url, output=outage.data / "added.txt", **outage.period | more)
    backfill.load(outage.data, outage.data / "added.txt")
    return document


def assert_whole(outage, server):
    """The books resolve five minutes, so at a gap's edge some work can be taken for idling.

    No user's time is lost. The cards' held and unheld time are recorded at different moments, so their sum can be off
    by the seconds between those, for a card that changed hands just then.
    """
    errors = outage.errors(server)
    assert len(errors) == 18 * 3
    assert {rule: off for rule, off in errors.items() if abs(off) > (2e-3 if "user:" in rule else 5e-4)} == {}
    for stem, seconds in ((USERS, 2), (CARDS, 60)):
        for grain in ("1m", "1h", "1d"):
            total = sum(outage.recorded(server, stem, grain).values())
            assert total == approx(outage.truth[stem].total(), abs=seconds)


def test_every_rule_comes_out_right_and_a_second_run_adds_nothing(outage):
    with outage.prometheus() as server:
        assert all(off < -0.01 for off in outage.errors(server).values())
        before = sum(outage.recorded(server, USERS, "1m").values())
        blocks = set((outage.data / "data").iterdir())
        shown = answer(*flags(outage, server))
        assert set((outage.data / "data").iterdir()) == blocks
        into = "--into", outage.data / "data", "--promtool", tools.find("promtool")
        command = subprocess.Popen([*COMMAND, *map(str, (*flags(outage, server), *into))], stdout=subprocess.PIPE)
        until(lambda: set((outage.data / "data").glob("0*")) - blocks, 120)
        assert "another backfill is writing" in refusal(*flags(outage, server), *into)
    # A restart stands in for the minute after which Prometheus looks for new blocks.
    with outage.prometheus(port=urlsplit(server.url).port) as server:
        assert b"Prometheus has them" in command.communicate(timeout=120)[0]
        assert_whole(outage, server)
        again = gpuledger(*flags(outage, server), *into)
        assert (again.returncode, again.stdout.splitlines()[1:]) == (0, ["There is nothing to add."])

        in_gap = View(server, "cluster", 5 * HOUR, at(12))
        assert in_gap.figure("Range recorded") == approx(1, abs=1e-3)
        assert {
            round(sum(cards))
            for cards in zip(*(in_gap.rows("GPUs in each state", n)[0][1] for n in range(6)), strict=True)
        } == {20}
        hourly = f'max(count_over_time({CARDS}1h{{state="busy"}}[19h]))'  # by which a week is called partial
        assert server.query(hourly, time=at(20)) == {(): 19}
    assert shown["allocated_hours"] == approx((outage.truth[USERS].total() - before) / HOUR, rel=1e-4)
    every = [f"sim-node{number}" for number in range(1, 6)]
    assert [(row["since"][11:16], row["until"][11:16], row["nodes"]) for row in shown["rows"]] == [
        ("00:00", "02:20", ["sim-node2"]),
        ("02:55", "03:30", ["sim-node1", "sim-node2", "sim-node4", "sim-node5"]),  # the other had no job
        ("06:00", "12:10", every),
        ("12:55", "13:05", every),
        ("14:25", "14:30", every),
        ("16:00", "19:15", ["sim-node3"]),
    ]
    assert (shown["lacking"], shown["notes"], shown["written_to"]) == ([], [], None)


def test_missing_ledgers_and_periods_that_cut_a_gap_are_made_up_for_later(outage):
    with outage.prometheus() as server:
        before = outage.recorded(server, USERS, "1d")
    first = repaired(
        outage, [outage.ledgers / "sim-node1", outage.ledgers / "sim-node3"], since=at(7.3), until=at(11.5)
    )
    assert first["gpu_hours"] == approx(8 * 4.25)
    assert [(own["node"], own["hours"]) for own in first["lacking"]] == [(f"sim-node{n}", 4.25) for n in (2, 4, 5)]
    assert "The books have nothing of sim-node2 (4 h 15 min), sim-node4 (4 h 15 min)" in first["notes"][0]
    with outage.prometheus() as server:
        after = outage.recorded(server, USERS, "1d")
        assert all(after[key] >= total for key, total in before.items())
    assert repaired(outage)["run"] == 2
    with outage.prometheus() as server:
        assert_whole(outage, server)


def test_deleting_the_label_undoes_a_run_and_a_file_imported_twice_counts_once(outage):
    with outage.prometheus() as server:
        before = outage.errors(server)
    repaired(outage)
    backfill.load(outage.data, outage.data / "added.txt")
    with outage.prometheus(flags=["--web.enable-admin-api"]) as server:
        assert_whole(outage, server)
        server.post("api/v1/admin/tsdb/delete_series?match[]=%7Bbackfill=%221%22%7D")
        assert {rule: abs(off) for rule, off in outage.errors(server).items()} == approx(
            {r: abs(o) for r, o in before.items()}
        )
    repaired(outage)
    with outage.prometheus() as server:
        assert_whole(outage, server)


def run_at(outage, server, hour, books=None):
    request = repair.Request(Period(START, at(hour)), None, None, outage.data / "added.txt", "")
    clock = Clock.in_zone("UTC")._replace(now=at(hour))
    client = Client(server.url, SiteSettings())
    document = repair.run(books or Ledgers([outage.ledgers]), client, request, SiteSettings(), clock, iter)
    return document, [line.rsplit(" ", 2) for line in request.output.read_text().splitlines()[:-1]]


def test_what_the_rules_may_still_count_is_left_to_them(outage):
    """At 17:00, sim-node3 has been silent for under an hour, and the day's roll-up is due next morning."""
    with outage.prometheus() as server:
        document, samples = run_at(outage, server, 17)
    assert document["until"][11:16] == "15:50"
    assert document["notes"] == [
        "The time after 2023-11-14 15:50 UTC was not looked at, since Prometheus is still writing it. "
        "For a gap there, run this again after 2023-11-14 20:00 UTC."
    ]
    assert max(int(time) for _, _, time in samples) < at(15.85)
    assert {int(time) for series, _, time in samples if ":step1d" in series} == {at(8.4)}


def test_nothing_is_written_that_the_retention_would_delete(outage):
    with outage.prometheus(retention="1d2h") as server:
        document, _ = run_at(outage, server, 26 + 17)
    assert document["rows"][0]["since"][11:16] == "17:00"
    assert "The time before 2023-11-14 17:00 UTC is left out: it is past Prometheus's retention." in document["notes"]


def test_books_without_the_cards_energy_say_so(outage):
    class Plain(Ledgers):
        node_totals = History.node_totals

    with outage.prometheus() as server:
        document, samples = run_at(outage, server, 3.5, Plain([outage.ledgers]))
    assert document["gpu_hours"] == approx(4 * 2.3, abs=0.1)
    assert "do not have the cards' whole energy" in document["notes"][0]
    assert not any(series.startswith("cluster:gpuledger_energy_joules:step1m") for series, _, _ in samples)


def test_no_block_reaches_into_what_prometheus_holds_in_memory(outage):
    """It would drop that at its next start. Here it is behind, and still holds all since 10:00."""
    shutil.rmtree(outage.data / "data")
    with outage.prometheus(flags=[remote_write.FLAG]) as server:
        card = {"instance": "sim-node1", "uuid": Ledgers([outage.ledgers]).devices(Period(START, at(1)))[0].uuid}
        remote_write.Writer(server, [at(10.01)]).write(
            [
                (card | {"__name__": f"gpuledger_{name}"}, [START])
                for name in ("gpu_first_seen_timestamp_seconds", "build_info")
            ]
        )
        document, samples = run_at(outage, server, 20)
    assert (document["until"][11:16], document["gpu_hours"]) == ("10:00", approx(4 * 10, abs=0.01))
    assert max(int(time) for _, _, time in samples) < at(10)
    assert document["never_scraped"] == ["sim-node2", "sim-node3", "sim-node4", "sim-node5"]


def test_wrong_use_is_refused_and_writes_nothing(outage, tmp_path):
    with outage.prometheus() as server:
        usual, data = flags(outage, server), outage.data / "data"
        before = set(data.iterdir())
        (site := tmp_path / "site.yml").write_text(f"prometheus_url: {server.url}")
        assert "cannot be repaired from itself" in refusal("backfill", "--site", site, status=2)
        assert "give --prometheus" in refusal("backfill", "--state-dir", outage.ledgers, status=2)
        assert 'no GPU with cluster="other"' in refusal(*usual, "--cluster", "other")
        assert "has no folder `wal`" in refusal(*usual, "--into", tmp_path, "--promtool", "true")
        assert "cannot find" in refusal(*usual, "--into", data, "--promtool", tmp_path / "promtool")
        short = "--until", f"@{at(1)}"
        assert "false failed, and nothing was added" in refusal(*usual, *short, "--into", data, "--promtool", "false")
        assert "cannot write" in refusal(*usual, *short, "--output", tmp_path)
        (key := tmp_path / "key").write_text("k" * 32)
        assert "knows none of these pseudonyms" in refusal(*usual, "--pseudonyms", key)
        assert set(data.iterdir()) == before
    assert "cannot reach" in refusal(*flags(outage, server))

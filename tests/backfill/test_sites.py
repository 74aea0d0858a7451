"""Sites with labels and settings of their own."""

import pytest
from gpuledger import api
from gpuledger.backfill.nodes import Nodes
from gpuledger.devices.records import DeviceSample
from gpuledger.history.records import DeviceInfo
from gpuledger.outputs.masking import SnapshotMask
from gpuledger.outputs.snapshot import CollectorStatus
from gpuledger.settings.pseudonyms import Pseudonyms
from pytest import approx

from scripts import backfill, servers
from tests.support.churn import Churn
from tests.support.outage import Outage
from tests.support.past import Past
from tests.support.rig import START, A, Rig, census, job, reading


def test_pseudonyms_shards_two_clusters_and_targets_that_are_addresses(tmp_path):
    def target(name, hour):
        """sim-node1 gets another address while it is not scraped."""
        host = 100 if name == "sim-node1" and hour > 2 else name[-1]
        return 'the "first"' if name < "sim-node3" else "second", f"192.0.2.{host}:19400"

    for name in ("key", "another"):
        (tmp_path / name).write_text(name * 16)
    outage = Outage(
        tmp_path,
        7,
        lambda node, hour: 1.2 < hour < 3.4,
        lambda group, hour: group in ("user-time-1", "cluster-time-2") and 4 < hour < 5.5,
        shards=3,
        target=target,
        mask=SnapshotMask(Pseudonyms(str(tmp_path / "key"), True)),
    )

    def repair(**settings):
        books = api.connect(state_dir=outage.ledgers, **settings)
        return books.backfill(server.url, output=tmp_path / "added.txt", **outage.period)

    with outage.prometheus() as server:
        for settings, complaint in (
            ({}, "give --pseudonyms"),
            ({"pseudonyms": tmp_path / "another"}, "the nodes' own key"),
            ({"pseudonyms": tmp_path / "key"}, "give --mask-accounts-and-pods"),
        ):
            with pytest.raises(api.Problem, match=complaint):
                repair(**settings)
        assert not (tmp_path / "added.txt").exists()
        right = {"pseudonyms": tmp_path / "key", "mask_accounts_and_pods": True}
        one = api.connect(state_dir=outage.ledgers, **right).backfill(server.url, cluster="second", **outage.period)
        assert {node for row in one["rows"] for node in row["nodes"]} == {"sim-node3", "sim-node4", "sim-node5"}
        assert repair(**right)["lacking"] == []
    assert "sim-" not in (tmp_path / "added.txt").read_text()
    backfill.load(outage.data, tmp_path / "added.txt")
    with outage.prometheus() as server:
        for stem in ("user:gpuledger_gpu_seconds:step", "cluster:gpuledger_gpu_seconds:step"):
            for grain in ("1m", "1d"):
                found, truth = outage.recorded(server, stem, grain), outage.truth[stem]
                assert found.keys() == truth.keys()
                for key in {key[:-1] for key in truth}:
                    sums = (sum(total for own, total in each.items() if own[:-1] == key) for each in (found, truth))
                    assert next(sums) == approx(next(sums), rel=1e-3)
        assert repair(**right)["samples"] == 0


def test_users_who_first_came_late_in_a_gap_are_not_counted_twice(tmp_path):
    """The rules count such a counter whole. Here, short jobs of ever new users fill a gap of two hours."""
    (tmp_path / "state").mkdir()
    past, rig, churn = Past(tmp_path / "prom"), Rig(tmp_path / "state", interval=15, node="n1"), Churn(1, users=150)
    past.scrape(churn.start(rig))
    for step in range(1, 4 * 240 + 1):
        snapshot = churn.step(rig)
        if step % 4 == 0 and not 200 < step < 700:
            past.scrape(snapshot)
    held = "sum by (user) (sum_over_time(user:gpuledger_gpu_seconds:step1m[30d]))"
    with past.prometheus() as server:
        assert sum(server.query(held, "user", time=past.end).values()) < 0.6 * churn.held.total()
        books = api.connect(state_dir=tmp_path / "state")
        books.backfill(server.url, since=START, until=rig.now.wall, output=tmp_path / "added.txt")
    backfill.load(past.directory, tmp_path / "added.txt")
    with servers.prometheus(past.directory, {}) as server:
        assert server.query(held, "user", time=past.end) == approx(churn.held, abs=1)


def test_downtime_that_the_rules_counted_in_one_leap_is_not_added_again(tmp_path):
    """Three daemons are down for four hours, and all but the last serve their saved counters at their first scrape.

    The rules run at 17 s past the minute, so they see n1's leap, but begin with n2's second scrape.
    """
    past, ends = Past(tmp_path / "prom"), []
    for name, offset in (("n1", 40), ("n2", 10), ("n3", 40)):
        (tmp_path / "state" / name).mkdir(parents=True)
        rig, card = Rig(tmp_path / "state" / name, 30, START + offset, name), A._replace(uuid=f"GPU-{name}")
        work = [reading(card, 1)], census(job(1, name, card))
        for step in range(120):
            snapshot = rig.step(*work, seconds=30 * bool(step))
            if step < 60:  # the network fails first
                past.scrape(snapshot)
        rig.restart()
        rig.wait(4 * 3600 + 30)
        if name != "n3":
            waiting = {"devices": CollectorStatus("no answer yet")}
            past.scrape(rig.pipeline.snapshot(rig.now.wall, DeviceSample(), None, waiting))
        for _ in range(60):
            past.scrape(rig.step(*work))
        ends.append(rig.now.wall - START - offset)
    held = "sum by (user) (sum_over_time(user:gpuledger_gpu_seconds:step1m[30d]))"
    books = api.connect(state_dir=tmp_path / "state")
    with past.prometheus() as server:
        before = server.query(held, "user", time=past.end)
        assert before["n1"] > 4 * 3600 > before["n2"]
        # This period ends long before the nodes are back.
        books.backfill(server.url, since=START, until=START + 7200, output=tmp_path / "added.txt")
    backfill.load(past.directory, tmp_path / "added.txt")
    with servers.prometheus(past.directory, {}) as server:
        books.backfill(server.url, since=START, until=rig.now.wall, output=tmp_path / "added.txt")
    backfill.load(past.directory, tmp_path / "added.txt")
    with servers.prometheus(past.directory, {}) as server:
        assert list(server.query(held, "user", time=past.end).values()) == approx(ends, abs=1)
        cards = "sum(sum_over_time(cluster:gpuledger_gpu_seconds:step1d[30d]))"
        assert server.query(cards, time=past.end) == {(): approx(sum(ends), abs=1)}


def matched(books, targets):
    devices = [DeviceInfo(node, 0, uuid, "") for node, uuids in books for uuid in uuids]
    cards = [{"cluster": cluster, "instance": name, "uuid": uuid} for cluster, name, uuids in targets for uuid in uuids]
    return {node.targets: node.is_in_books and node.name for node in Nodes(devices, cards)}


def test_nodes_are_found_by_their_cards():
    two_clusters = [("one", "n1", "ab"), ("two", "n1", "cd"), ("three", "n1", "ef")]
    assert matched([("n1", "ab"), ("n1", "cd")], two_clusters) == {
        (("one", "n1"),): "n1",
        (("two", "n1"),): "n1",
        (("three", "n1"),): False,
    }
    moved_card = [("", "x", "abc"), ("", "y", "cde")]
    assert matched([("n1", "abc"), ("n2", "cde")], moved_card) == {(("", "x"),): "n1", (("", "y"),): "n2"}
    clones = [("", "vm1.example.org:19400", "a"), ("", "192.0.2.1", "a")]
    assert matched([("vm1", "a"), ("vm2", "a")], clones) == {(clones[0][:2],): "vm1", (clones[1][:2],): False}

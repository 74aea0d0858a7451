"""A report's figures are about what was chosen, and say what was not observed."""

import pytest
from gpuledger import api
from gpuledger.analysis.report import ReportBuilder, ReportQuery
from gpuledger.analysis.report_notes import SIMULATED
from gpuledger.common.units import percents
from gpuledger.devices.records import Card
from gpuledger.inputs.times import Period
from pytest import approx

from tests.report.cluster import Cluster, between, flags, hours
from tests.support.daemon import gpuledger
from tests.support.rig import A, B, census, job, reading


def notes(report):
    return " ".join(note for note in report["notes"] if note != SIMULATED)


def charted(books, since, until, **filters):
    question = ReportQuery(Period(hours(since), hours(until)), filters=filters, with_charts=True)
    return ReportBuilder(books.history, books.site, books.clock()).report(question)


@pytest.mark.parametrize(
    ("filters", "gpus", "allocated"),
    [
        ({"node": "h1"}, 2, 4),
        ({"model": "H100"}, 4, 4),
        ({"partition": "fast"}, 4, 4),
        ({"partition": "main", "user": "alice"}, 4, 4),
        ({"model": "A100", "node": ["a1", "h1"]}, 2, 2),
    ],
)
def test_a_filter_that_chooses_gpus_has_its_own_installed_hours(connect, filters, gpus, allocated):
    report = connect().report(**between(9, 11), **filters)
    figures = [report["selection"][name] for name in ("gpus", "installed_hours", "allocated_hours", "observed_share")]
    assert figures == approx([gpus, 2 * gpus, allocated, 1])
    assert (report["capacity"]["gpus"], report["capacity"]["installed_hours"]) == (8, approx(16))


@pytest.mark.parametrize(
    ("filters", "held", "free"),
    [
        ({}, 4, 4),
        ({"node": ["h1"]}, 2, 0),
        ({"partition": ["fast"]}, 2, 2),
        ({"account": ["physics"]}, 1, None),
        ({"app": ["bob.py"]}, 2, None),
        ({"account": ["biology"], "model": ["A100"]}, 1, None),
        ({"account": ["biology"], "node": ["h1"]}, 2, None),
    ],
)
def test_the_trend_is_of_what_was_chosen(connect, filters, held, free):
    steps = charted(connect(), 9, 10.25, **filters)["charts"]["steps"]
    assert len(steps) == 15
    for step in steps:
        assert (step["busy"], step["idle"], step.get("free")) == approx((150 * held, 150 * held, free and 300 * free))


def test_pseudonyms_choose_the_same_trend(sources, tmp_path):
    (tmp_path / "key").write_text("a secret that is long enough")
    books = api.connect(**sources["ledgers"], pseudonyms=str(tmp_path / "key"))
    (bob,) = (row["user"] for row in books.report(**between(9, 11), node="h1")["rows"])
    steps = charted(books, 9, 11, user=[bob], partition=["fast"])["charts"]["steps"]
    assert bob != "bob" and sum(step["busy"] for step in steps) == approx(7200)


def test_a_silent_node_is_named_counted_and_not_compared(connect):
    report = connect().report(**between(18, 24), compare=True)
    assert report["silent_nodes"][0]["node"] == "h2" and len(report["silent_nodes"]) == 1
    expected = {"gpus": 8, "silent_gpus": 2, "installed_hours": 36, "unrecorded_hours": 12, "observed_share": 0.75}
    assert {name: report["capacity"][name] for name in expected} == approx(expected)
    assert "on h2 (2 GPUs)" in notes(report) and "2024-03-25 12:00" in notes(report)
    assert report["earlier"], "it was silent in both periods"

    report = connect().report(**between(12.5, 18), compare=True)
    assert report["earlier"] is None and "previous_efficiency" not in report["total"]
    assert "6 GPUs were observed in this period and 8 before it, because of h2" in notes(report)
    assert connect().report(**between(12.5, 18), compare=True, model="A100")["earlier"], "a new name is no new node"
    assert connect().report(**between(18, 24), partition="fast")["selection"]["observed_share"] == approx(0.5)
    with pytest.raises(api.Problem, match="nothing was observed on h2"):
        connect().report(**between(18, 24), node="h2")


def test_a_retired_node_is_missed_no_more(connect):
    for since, gpus in ((18, 6), (10, 8)):
        report = connect(retired_nodes=("h2*",)).report(**between(since, 24))
        assert (report["capacity"]["gpus"], report["capacity"]["observed_share"], notes(report)) == (gpus, 1, "")


def test_a_node_renamed_in_the_period_counts_once(connect):
    report = connect().report(**between(7, 10))
    assert (report["capacity"]["gpus"], report["capacity"]["observed_share"], report["gaps"]) == (8, 1, [])


def test_records_that_begin_or_end_in_the_period_are_named(connect):
    (gap,) = connect().report(**between(10, 14))["gaps"]
    assert (gap["node"], gap["since"][11:16], gap["until"][11:16]) == ("h2", "12:00", "14:00")
    report = connect().report(**between(-2, 2))
    assert "a1, h1, h2 and old" in notes(report) and report["capacity"]["observed_share"] == approx(0.5)


@pytest.mark.parametrize(("since", "until", "lost"), [(4.5, 7.5, 1.5), (1, 5, 2), (5.5, 7.5, 0.5), (1, 3.5, 0.5)])
def test_a_period_that_begins_or_ends_in_a_gap_names_it(sources, since, until, lost):
    report = api.connect(**sources["prometheus"]).report(**between(since, until))
    assert [gap["node"] for gap in report["gaps"]] == ["a1"] and "gap of about" in report["notes"][0]
    assert report["capacity"]["unrecorded_hours"] == approx(2 * lost)


def test_the_page_has_the_same_figures_as_the_table_across_a_gap(sources):
    books = api.connect(**sources["prometheus"])
    report = charted(books, 1, 7)
    assert report["capacity"] == approx(books.report(**between(1, 7))["capacity"])
    assert report["capacity"]["allocated_hours"] == approx(report["total"]["allocated_hours"])


def test_a_short_gap_puts_no_more_gpus_in_the_trend_than_there_are(sources):
    steps = charted(api.connect(**sources["prometheus"]), 9, 9.5)["charts"]["steps"]
    assert [sum(step.values()) / 60 for step in steps] == approx([8] * 30)


def test_the_node_that_spoils_a_comparison_is_the_one_named(sources):
    report = api.connect(**sources["prometheus"]).report(**between(1, 5), compare=True)
    assert ": a1 was not observed alike" in report["no_comparison"]


def test_a_period_that_was_hardly_observed_is_not_compared(connect):
    for since, reason in ((0, "none of the period before"), (1, "only 10% of the period before")):
        report = connect().report(**between(since, since + 10), compare=True)
        assert report["earlier"] is None and reason in report["no_comparison"]
    assert "of this period was observed" in connect().report(**between(23, 43), compare=True)["no_comparison"]


@pytest.fixture(scope="module")
def outage(tmp_path_factory):
    """A job is 90% busy for 2 hours, and then the daemon is down for 2. The other card is free."""
    cluster = Cluster(tmp_path_factory.mktemp("outage"))
    rig, seen = cluster.rig("n1"), census(job(11, "alice", A))
    rig.run(7200, [reading(A, 0.9), reading(B, 0)], seen)
    rig.wait(7200)
    rig.restart()
    rig.run(7200, [reading(A, 0.9), reading(B, 0)], seen)
    rig.store.close()
    return cluster.directory


def test_an_outage_is_named_and_its_unmeasured_time_is_not_compared(outage):
    books = api.connect(state_dir=outage, timezone="UTC")
    assert "outage of about 1 h 00 min on n1, from 2024-03-25 02:00" in notes(books.report(**between(0, 3)))
    assert "none of the allocated time" in books.report(**between(4, 6), compare=True)["no_comparison"]


def test_the_parts_add_up_where_time_is_unmeasured(outage, page):
    source = "--state-dir", outage, *flags(0, 4)
    assert "4.00 GPU-hours, 45% busy, 5% idle, 50% unmeasured" in gpuledger("job", 11, *source).stdout
    sentence = "8.00 installed, of which 4.00 allocated (1.80 busy, 0.20 idle and 2.00 unmeasured), 2.00 free and 2.00"
    assert sentence in gpuledger("report", *source).stdout
    page.set_content(api.connect(state_dir=outage).report_page(**between(0, 4)))
    assert "45% busy, 5% idle and 50% unmeasured" in page.inner_text(".summary")
    assert page.locator(".tiles b").all_inner_texts()[:5] == ["8.00", "4.00", "1.80", "0.20", "2.00"]
    assert list(percents({"a": 1, "b": 1, "c": 1}).values()) == ["34%", "33%", "33%"]


def test_a_replaced_card_is_one_gpu_and_a_hole_is_named(tmp_path):
    rig, seen = Cluster(tmp_path).rig("n1"), census(job(11, "alice", A))
    rig.run(3600, [reading(A, 1), reading(B, 0)], seen)
    rig.set_clock(3600)
    rig.run(3600, [reading(A, 1), reading(B, 0)], seen)
    rig.store.close()
    report = api.connect(state_dir=tmp_path).report(**between(0, 3))
    assert report["capacity"]["observed_share"] == approx(2 / 3, abs=0.001) and report["gaps"][0]["kind"] == "hole"

    (tmp_path / "n1").rename(tmp_path / "n1-before-the-repair")
    rig = Cluster(tmp_path).rig("n1", since=3)
    rig.run(3600, [reading(A, 1), reading(Card("GPU-C", 1, 1, "A100"), 0)], seen)
    capacity = api.connect(state_dir=tmp_path).report(**between(2.5, 4))["capacity"]
    assert (capacity["gpus"], capacity["observed_share"]) == (2, 1)


def test_a_value_among_several_that_matches_nothing(connect):
    for filters, meant in (
        ({"account": ["physics", "biolgy"]}, "biology"),
        ({"model": ["A100", "h100"]}, "H100"),
        ({"user": ["alice", "bob,dave"]}, "bob"),
    ):
        with pytest.raises(api.Problem, match=f"did you mean '{meant}'"):
            connect().report(**between(9, 11), **filters)
    for absent in ("carol", "zachary"):
        assert f"has the user '{absent}'" in notes(connect().report(**between(9, 11), user=["alice", absent]))
    assert not notes(connect().report(**between(9, 11), user=["alice", "bob"], node=["a1", "h1"]))


def test_a_silent_node_stays_in_its_partition_until_it_is_forgotten(tmp_path):
    cluster = Cluster(tmp_path)
    cluster.node("gone", "A100", "alice physics main", until=1)
    for days, gpus in ((60, 4), (200, 2)):
        period = between(24 * days, 24 * days + 1)
        cluster.node(f"n{days}", "A100", "bob physics main", since=24 * days, until=24 * days + 1, job_until=9999)
        assert api.connect(state_dir=tmp_path).report(**period, partition="main")["selection"]["gpus"] == gpus

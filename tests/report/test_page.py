"""The report as real Chromium shows it."""

import re
from itertools import pairwise

import pytest
from gpuledger import api
from gpuledger.documents import time_axis
from gpuledger.inputs.times import Clock, Period
from pytest import approx

from tests.report.cluster import MONDAY, Cluster, between, flags
from tests.support.daemon import gpuledger
from tests.support.rig import A, B, census, job, reading

RATES = {"price_per_gpu_hour": 300, "price_per_kwh": 0.125, "co2_kg_per_kwh": 0.3}
TEXT_SIZES = """[...document.querySelectorAll('body *')].filter(e => e.checkVisibility() && e.textContent.trim())
    .map(e => parseFloat(getComputedStyle(e).fontSize))"""
OVERFLOW = "Math.max(...[...document.querySelectorAll('html, {}')].map(e => e.scrollWidth - e.clientWidth))"


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    """120 jobs of 30 users with long names, some of them unmeasured."""
    cluster = Cluster(tmp_path_factory.mktemp("many"))
    rig = cluster.rig("n1")
    for number in range(120):
        seen = census(job(10_000_000 + number, f"firstname.lastname{number % 30}", A, B, app="a_long_name" * 8))
        rig.run(1200, [reading(A, number % 3 / 2, watts=300), reading(B, 0, watts=50)], seen)
        if number % 10 == 0:
            rig.wait(300)
            rig.restart()
            rig.run(0, [reading(A, 0), reading(B, 0)], seen)
    rig.store.close()
    return cluster.directory


@pytest.fixture(scope="module")
def pages(many):
    return [
        api.connect(state_dir=many, timezone="UTC", **rates).report_page(by, **between(20, 40), limit=25)
        for by, rates in (("user", RATES), ("job", {}))
    ]


def test_it_opens_with_use_waste_and_change_and_labels_what_is_cluster_wide(sources, page):
    books = api.connect(**sources["ledgers"], price_per_gpu_hour=2)
    page.set_content(books.report_page(**between(10, 12), partition="fast"))
    use, waste, change = page.locator(".summary li").all_inner_texts()
    assert "4.00 GPU-hours, 50% of the time of these 4 GPUs" in use and "No GPU lay dormant" in waste
    assert "efficiency stayed at 50%" in change
    assert all(text in page.inner_text("body") for text in ("on 4 GPUs", "50% of installed", "2.00 USD per GPU-hour"))
    page.set_content(books.report_page(**between(13, 23), account="physics"))
    use, _, change = page.locator(".summary li").all_inner_texts()
    assert "6 of the whole cluster's 8 GPUs" in use and "none of it on h2" in use and "nothing to compare" in change
    assert "Installed, whole cluster" in page.inner_text(".tiles")


def test_it_fits_a_phone_a_desktop_and_paper(pages, page):
    for html in pages:
        page.emulate_media(media="screen")
        page.set_viewport_size({"width": 390, "height": 700})
        page.set_content(html)
        assert page.evaluate(OVERFLOW.format(".bars")) == 0
        for chart in page.locator(".chart > svg").all():
            boxes = [label.bounding_box() for label in chart.locator("g text:visible").all()]
            assert len(boxes) >= 2 and min(box["height"] for box in boxes) >= 12
            assert all(left["x"] + left["width"] < right["x"] for left, right in pairwise(boxes))
        table = page.locator("div.totalled .scroll").first
        table.evaluate("e => { e.scrollIntoView(); e.scrollTo(1000, 1000) }")
        corner = table.bounding_box()
        assert table.evaluate("e => e.scrollLeft > 100 && e.scrollTop > 100")
        assert table.locator("th").last.bounding_box()["y"] == approx(corner["y"], abs=1)
        assert table.locator("td:first-child").last.bounding_box()["x"] == approx(corner["x"], abs=1)
        for media, width in (("screen", 1024), ("print", 700)):
            page.emulate_media(media=media)
            page.set_viewport_size({"width": width, "height": 700})
            assert page.evaluate(OVERFLOW.format(".scroll")) == 0
        assert min(page.evaluate(TEXT_SIZES)) * 72 / 96 >= 9


def test_it_is_dark_on_a_dark_screen_and_white_on_paper(pages, page):
    page.set_content(pages[0])
    for media, is_dark in (("screen", True), ("print", False)):
        page.emulate_media(media=media, color_scheme="dark")
        ink, paper = page.evaluate("[getComputedStyle(document.body)].flatMap(s => [s.color, s.backgroundColor])")
        assert (int(re.findall(r"\d+", paper)[0]) < 50, int(re.findall(r"\d+", ink)[0]) > 200) == (is_dark, is_dark)


def test_cuts_and_rates_are_stated_and_a_column_has_one_format(pages, page, many):
    page.set_content(pages[0])
    text = page.inner_text("body")
    assert "the 25 most dormant of 30 users" in text and "the first 10 of 30" in text
    assert "300.00 USD per GPU-hour, 0.125 USD per kWh and 0.30 kg of CO2 per kWh" in text
    for table in page.locator("table").all():
        rows = table.evaluate("t => [...t.tBodies[0].rows].map(r => [...r.cells].slice(1).map(c => c.innerText))")
        for column in zip(*rows, strict=True):
            assert len({"." in cell for cell in column if cell != "-"}) == 1, column
    command = "report", "--state-dir", many, *flags(0, 42), "--by", "job", "--price-per-gpu-hour", 20
    printed = gpuledger(*command).stdout
    assert "the 50 most dormant of 120 jobs" in printed and "20.00 USD per GPU-hour" in printed
    assert re.search(r"^Total .* 1,640\.00 ", printed, re.M)
    assert "the 3 most dormant of 120 jobs" in gpuledger(*command, "--limit", 3, "--format", "csv").stderr


@pytest.mark.parametrize("days", [0.01, 0.3, 1, 3, 14, 30, 90, 365, 3000])
def test_the_time_axis_has_round_and_even_labels(days):
    period, clock = Period(MONDAY + 12_345, MONDAY + 12_345 + days * 86400), Clock.in_zone("Europe/Oslo")
    for most in (4, 8):
        places = [place for place, _ in time_axis.labels(period, clock, most)]
        steps = [right - left for left, right in pairwise(places)]
        assert 1 <= len(places) <= most + 1 and steps == approx(steps[:1] * len(steps), rel=0.11)
        for place in places:
            local = clock.local(round(period.since + place * period.seconds))
            assert local.second == 0 and (days < 14 or (local.hour, local.minute) == (0, 0))

from itertools import pairwise

import pytest
from gpuledger import api
from gpuledger.settings.site import SiteSettings
from pytest import approx

from tests.support.daemon import answer, gpuledger, refusal
from tests.support.past import Past
from tests.support.rig import START, A, B, Rig, census, job, reading

CHAIN = "JobID|Partition|Submit|Eligible|Start|Elapsed|AllocTRES\n" + "".join(
    f"{hour}|gpu|2026-03-01T01:00:00|2026-03-01T0{hour}:00:00|2026-03-01T0{hour}:00:00|04:00:00|gres/gpu=1\n"
    for hour in (1, 5, 9)
)


def test_waiting_for_another_job_is_not_queueing(tmp_path):
    (tmp_path / "chain").write_text(CHAIN)
    result = answer("whatif", "--jobs", tmp_path / "chain", "--gpus", 1)
    assert (result["mean_wait_seconds"], result["recorded"]["mean_wait_seconds"], result["notes"]) == (0, 0, [])
    result = answer("whatif", "--jobs", "-", "--gpus", 1, input=CHAIN.replace("Eligible", "Other"))
    assert result["mean_wait_seconds"] == 4 * 3600 and "no column Eligible" in result["notes"][0]


def test_jobs_that_were_running_do_not_overfill_a_smaller_pool(data):
    flags = ("--partition", "mig", "--gpus", "1,2,7", "--since", "2025-03-20T12:05:13+01:00")
    rows = answer("whatif", "--jobs", data / "trace-fox-queue/fox-sacct.psv", *flags)["rows"]
    assert all(0.9 < row["utilization"] <= 1 + 1e-9 for row in rows)
    assert len({round(row["gpu_hours"], 6) for row in rows}) == 1


@pytest.mark.parametrize("dormant_after", [300, 3600])
def test_idle_time_is_the_same_whatever_the_nodes_dormant_after(dormant_after, tmp_path):
    """Each job is idle for two hours: one at its end, and one before it works again."""
    past, rig = Past(tmp_path / "prom"), Rig(tmp_path, interval=60, dormant_after=dormant_after)
    jobs = census(job(1, "alice", A), job(2, "bob", B))
    for minute in range(245):
        cards = [reading(A, minute <= 120), reading(B, not 60 < minute <= 180)]
        past.scrape(rig.step(cards, jobs if minute <= 240 else census(), 60 * bool(minute)))
    with past.prometheus(rules=False) as server:
        for source in ({"state_dir": tmp_path}, {"prometheus": server.url}):
            books = api.connect(site=SiteSettings(), **source)
            result = books.whatif(2, end_idle_after="30m", since=START - 60, until=rig.now.wall)
            assert result["gpu_hours_saved"] == approx(3, abs=0.07), source


def test_a_mistyped_partition_is_refused_and_a_files_escapes_stay_text(tmp_path):
    (tmp_path / "chain").write_text(CHAIN.replace("|gpu|", "|g\x1b[2Jpu|"))
    assert "it has g?[2Jpu" in refusal("whatif", "--jobs", tmp_path / "chain", "--gpus", 1, "--partition", "gpu")


def test_the_page_says_what_it_shows_and_can_be_read_on_a_phone(tmp_path, page):
    (tmp_path / "<b>chain").write_text(CHAIN)
    flags = ("--partition", "gpu", "--since", "2026-03-01", "--timezone", "UTC", "--format", "html")
    page.set_viewport_size({"width": 390, "height": 800})
    page.set_content(gpuledger("whatif", "--jobs", tmp_path / "<b>chain", "--gpus", "8,16,64,256,512", *flags).stdout)
    assert "<b>chain, partition gpu, from 2026-03-01 00:00 UTC to 2026-03-01 09:00 UTC" in page.inner_text("body")
    assert page.locator(".axis-title").all_inner_texts() == [
        *("Wait in minutes", "Number of GPUs", "Share of GPU-hours allocated", "Number of GPUs")
    ]
    for chart in page.locator(".chart").all():
        boxes = [label.bounding_box() for label in chart.locator("g text:visible").all()]
        assert len(boxes) > 2 and all(a["x"] + a["width"] + 4 < b["x"] for a, b in pairwise(boxes))
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_a_file_with_no_jobs_is_not_blamed_on_filters(tmp_path):
    (tmp_path / "empty").write_text(CHAIN.splitlines()[0])
    assert refusal("whatif", "--jobs", tmp_path / "empty", "--gpus", 1).rstrip().endswith("no job that ran on a GPU")

"""`advise --all`."""

import csv

import pytest
from gpuledger import api
from pytest import approx

from tests.support.daemon import answer, gpuledger, refusal
from tests.support.site import A100, H100, ONE_A100, ONE_H100, Site


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("books"))
    site.run(H100, 240, user="stuck", stuck=30)
    site.run(ONE_A100, 330, user="away", idle=15)
    site.run(A100, 120, user="no-kernel", used=0)
    for _ in range(2):
        site.run(A100, 90, user="half", used=1, busy=0.6)
        site.run(ONE_A100, 120, user="mover")
        site.run(ONE_H100, 60, user="mover")
        site.run(ONE_A100, 60, "=load.py", user="starved", busy=0.3, host={"cpu": 2, "cores": 2})
        site.run(ONE_H100, 60, user="fine")
    return site


def test_each_saving_is_listed_once_with_who_what_and_why(site):
    rows = site.savings()["rows"]
    assert [(row["user"], row["kind"], row["gpu_hours_saved"]) for row in rows] == [
        ("stuck", "stuck", approx(6)),
        ("away", "dormant", approx(5)),
        ("no-kernel", "no_gpu", approx(4)),
        ("half", "unused_gpus", approx(3)),
        ("mover", "other_gpus", approx(2)),
        ("starved", "more_cores", approx(0.7)),
    ]
    assert (rows[0]["jobs"], rows[0]["evidence"]) == (["1"], "1 job got stuck")
    assert rows[4]["advice"] == "Ask for 1 x NVIDIA H100" and "by its 2 runs there" in rows[4]["evidence"]


def test_it_has_all_the_waste_of_the_report(site):
    total = api.connect(state_dir=site.directory).report(**site.period)["total"]
    measured = sum(row["gpu_hours_saved"] for row in site.savings()["rows"] if not row["is_predicted"])
    before_dormancy = 4 * 0.25  # of the four GPUs that were never used
    assert measured == approx(total["dormant_hours"] + total["stuck_hours"] + before_dormancy)


def test_a_job_that_began_before_the_period_is_not_said_to_need_no_gpu(site):
    rows = site.savings(since=site.period["since"] + 6 * 3600, user="away")["rows"]
    assert [row["kind"] for row in rows] == ["dormant"]


def test_a_cut_list_says_so_in_each_format(site):
    asked, cut = ("advise", "--all", "--limit", 4, *site.flags), "Not shown: 2 smaller savings, of 2.70 GPU-hours"
    assert cut in gpuledger(*asked).stdout
    done = gpuledger(*asked, "--format", "csv")
    assert cut in done.stderr and len(list(csv.DictReader(done.stdout.splitlines()))) == 4
    assert answer(*asked) == site.savings(limit=4)


def test_a_csv_with_no_saving_has_its_header(tmp_path):
    site = Site(tmp_path)
    site.run(ONE_A100, 30, busy=0.95)
    (header,) = gpuledger("advise", "--all", "--format", "csv", *site.flags).stdout.splitlines()
    assert header.startswith("user,app,kind,gpu_hours_saved,")


def test_it_gives_the_cost_and_names_time_that_it_did_not_see(site):
    books = api.connect(state_dir=site.directory, price_per_gpu_hour=2)
    document = books.savings(since=site.period["since"], until=site.period["until"] + 7200)
    assert (document["cost"], document["predicted_gpu_hours"]) == (approx(2 * 20.7), approx(2.7))
    assert document["notes"][0].startswith("The records of n1 end at")


def test_gpus_that_wait_for_host_memory_are_a_saving(tmp_path):
    site = Site(tmp_path)
    for _ in range(2):
        site.run(ONE_A100, 30, busy=0.4, host={"peak": 16, "limit": 16, "memory_pressure": 0.5})
    (row,) = site.savings()["rows"]
    assert (row["advice"], row["gpu_hours_saved"]) == ("Ask for 32.0 GiB of host memory", approx(0.3))


def test_bad_requests_are_refused(site):
    assert "not both" in refusal("advise", 1, "--all", *site.flags, status=2)
    assert "--limit needs --all" in refusal("advise", 1, "--limit", 3, *site.flags, status=2)
    with pytest.raises(api.Problem, match="no job of nobody"):
        site.savings(user="nobody")

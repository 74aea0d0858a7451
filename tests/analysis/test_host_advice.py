"""Advice on cores, host memory and the time limit."""

import pytest
from gpuledger import api

from tests.support.daemon import gpuledger
from tests.support.past import Past
from tests.support.site import A100, ONE_A100, Site


def flags(subject):
    """An empty flag means "the same"."""
    return {row["resource"]: row["sbatch"] for row in subject["requests"]}


def test_one_run_gets_wide_margins_and_several_get_the_most_of_any(site):
    first = site.run(ONE_A100, 60, host={"cpu": 2, "peak": 16})
    assert flags(site.advise(first)) == {"cores": "--cpus-per-gpu=3", "memory": "--mem=24G", "time": "--time=01:30:00"}
    site.run(ONE_A100, 120, host={"cpu": 3, "peak": 32})
    site.run(ONE_A100, 60, host={"cpu": 2, "peak": 16})
    site.run(ONE_A100, 300, memory=40, host={"cpu": 7, "peak": 60})
    assert flags(site.advise(first)) == {"cores": "--cpus-per-gpu=5", "memory": "--mem=40G", "time": "--time=02:30:00"}
    text = gpuledger("advise", first, *site.flags).stdout
    assert "--mem=40G" in text and "does not know the time limit that was asked for" in text


@pytest.mark.parametrize(
    ("busy", "host", "resource", "flag"),
    [
        (0.4, {"cpu": 1.95, "cores": 2}, "cores", "--cpus-per-gpu=4"),
        (0.95, {"cpu": 1.95, "cores": 2}, "cores", ""),
        (0.4, {"cpu": 1}, "cores", ""),
        (0.9, {"cpu": 1, "cpu_pressure": 0.2}, "cores", ""),
        (0.9, {"cpu": 0.1}, "cores", "--cpus-per-gpu=2"),
        (0.9, {"peak": 48}, "memory", ""),
        (0.9, {"peak": 62}, "memory", "--mem=93G"),
        (0.4, {"peak": 62, "memory_pressure": 0.4}, "memory", "--mem=128G"),
        (0.4, {"io_pressure": 0.4}, "memory", ""),
        (0.9, {"peak": 0.1}, "memory", "--mem=3G"),
        (0.9, {"limit": None}, "memory", "--mem=24G"),
    ],
)
def test_what_one_run_is_told(site, busy, host, resource, flag):
    assert flags(site.advise(site.run(ONE_A100, 60, busy=busy, host=host)))[resource] == flag


def test_cores_are_for_the_gpus_that_it_used(site):
    assert flags(site.advise(site.run(A100, 60, host={"cpu": 4, "cores": 32})))["cores"] == "--cpus-per-gpu=3"
    alone = site.run(A100, 60, "alone.py", used=1, host={"cpu": 4, "cores": 32})
    assert flags(site.advise(alone))["cores"] == "--cpus-per-gpu=6"


def test_never_less_memory_for_what_was_killed(site):
    """The spike that killed it may never have been read, and it may come in the first minutes."""
    killed = site.run(ONE_A100, 5, host={"peak": 2, "limit": 32, "killed": True})
    assert flags(site.advise(killed)) == {"memory": "--mem=64G"}
    generous = site.run(ONE_A100, 60, host={"peak": 2, "limit": 256})
    other_work = site.run(ONE_A100, 60, memory=40, host={"peak": 2, "limit": 32})
    assert flags(site.advise(generous))["memory"] == flags(site.advise(other_work))["memory"] == ""


def test_a_job_that_still_runs_has_not_shown_what_it_needs(site):
    assert flags(site.advise(site.run(ONE_A100, 60, host={}, ends=False))).keys() == {"cores"}


def test_nor_has_one_in_which_nothing_ran(site):
    assert not flags(site.advise(site.run(ONE_A100, 60, used=0, host={"cpu": 0, "peak": 0.01})))


def test_with_no_host_readings_there_is_only_a_time_limit(site):
    assert flags(site.advise(site.run(ONE_A100, 1200))) == {"time": "--time=1-06:00:00"}


def test_prometheus_and_pseudonyms_give_the_same(tmp_path):
    past = Past(tmp_path / "prom")
    site = Site(tmp_path, past, interval=30)
    jobs = [site.run(ONE_A100, 20, host={"cpu": 3}), site.run(ONE_A100, 20, "big.py", host={"killed": True})]
    site.run(ONE_A100, 25, host={"cpu": 3, "peak": 20})
    site.run(A100, 20, user="bob", used=1, host={})
    site.run(ONE_A100, 5, user="carol")
    (tmp_path / "key").write_text("k" * 64)
    (tmp_path / "key").chmod(0o600)
    masked = api.connect(state_dir=tmp_path, pseudonyms=str(tmp_path / "key"))
    with past.prometheus(rules=False) as server:
        for books in (api.connect(state_dir=tmp_path), api.connect(prometheus=server.url), masked):
            assert [flags(books.advise(job, **site.period)["subjects"][0]) for job in jobs] == [
                {"cores": "--cpus-per-gpu=5", "memory": "--mem=30G", "time": "--time=00:45:00"},
                {"memory": "--mem=128G"},
            ]
            (row,) = books.savings(**site.period)["rows"]
            assert (row["kind"], row["gpu_hours_saved"]) == ("unused_gpus", pytest.approx(1 / 3, rel=0.05))
            assert (row["user"] == "bob") == (books is not masked)

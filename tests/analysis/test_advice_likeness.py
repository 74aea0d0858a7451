"""advise compares runs only where they did the same work, and only runs that show its speed."""

import pytest
from gpuledger import api
from gpuledger.analysis import advice_evidence
from pytest import approx

from tests.support.site import A100, H100, ONE_A100, ONE_H100


def on(subject, choice):
    return next((row for row in subject["rows"] if row["choice"] == choice), None)


def test_the_same_work_on_two_models_is_compared_and_the_other_work_is_not(site):
    asked = site.run(ONE_A100, 60, host={})
    for minutes, memory in ((30, 8), (200, 40), (30, 8), (200, 40), (200, 40)):
        site.run(ONE_H100, minutes, memory=memory, host={})
    row = on(site.advise(asked), "1 x NVIDIA H100")
    assert (row["predicted_seconds"], row["basis"]) == (approx(1800), "its 2 runs there")


@pytest.mark.parametrize(
    ("here", "there", "why"),
    [
        ({}, [{"minutes": 90, "memory": 30}] * 2, "another amount of GPU memory"),
        ({"host": {}}, [{"minutes": 90, "host": {"peak": 50}}] * 2, "another amount of host memory"),
        ({}, [{"minutes": 90, "busy": 0.3}] * 2, "another share of the time"),
        ({}, [{"minutes": minutes} for minutes in (20, 90, 240)], "vary too much"),
        ({"memory": 74}, [{"minutes": 90, "memory": 74}] * 2, "fill the card's memory"),
        ({}, [{"minutes": 30}] * 2, "weaker hardware ended sooner"),
        ({}, [{"minutes": 420}] * 2, "by more than the hardware does"),
    ],
)
def test_it_says_that_it_cannot_tell(site, here, there, why):
    asked = site.run(ONE_H100, 60, **here)
    for run in there:
        site.run(ONE_A100, **run)
    subject = site.advise(asked)
    assert not subject["rows"]
    (note,) = subject["notes"]
    assert note.startswith("Cannot tell how it would do on 1 x NVIDIA A100") and why in note


def test_fewer_gpus_are_compared_only_with_the_same_work(site):
    asked, other = site.run(A100, 60), site.run(A100, 60, "other.py")
    for _ in range(2):
        site.run(ONE_A100, 80, memory=16)
        site.run(ONE_A100, 20, "other.py")
    assert on(site.advise(asked), "1 x NVIDIA A100")["predicted_seconds"] == approx(4800)
    assert not on(site.advise(other), "1 x NVIDIA A100")


def test_other_users_scripts_count_only_where_each_pair_is_alike(site):
    asked, starved = site.run(ONE_A100, 60, "new.py"), site.run(ONE_A100, 60, "starved.py", busy=0.3)
    for user in "bcd":
        site.run(ONE_A100, 20, user=user)
        site.run(ONE_H100, 60, user=user, memory=40)
    assert not site.advise(asked)["rows"]
    for user in "efg":
        site.run(ONE_A100, 40, user=user)
        site.run(ONE_H100, 20, user=user)
    row = on(site.advise(asked), "1 x NVIDIA H100")
    assert (row["predicted_seconds"], row["basis"]) == (approx(1800), "3 applications that ran on both")
    assert not site.advise(starved)["rows"]


@pytest.mark.parametrize("odd", [{"stuck": 5}, {"idle": 5}, {"hot": True}, {"host": {"killed": True}}])
def test_a_run_that_was_not_paced_by_its_work_is_no_evidence_of_speed(site, odd):
    asked = site.run(ONE_A100, 120)
    site.run(ONE_H100, 60)
    site.run(ONE_H100, 60, **odd)
    assert not site.advise(asked)["rows"]
    site.run(ONE_H100, 60)
    assert on(site.advise(asked), "1 x NVIDIA H100")["basis"] == "its 2 runs there"


def test_nor_is_a_run_that_an_edge_of_the_period_cuts(site):
    since = site.rig.now.wall + 600
    site.run(ONE_H100, 60)
    asked = site.run(ONE_A100, 120)
    site.run(ONE_H100, 60)
    site.run(ONE_H100, 60)
    until = site.rig.now.wall - 900
    assert not site.advise(asked, since=since, until=until)["rows"]
    assert site.advise(asked, since=since)["rows"] and site.advise(asked, until=until)["rows"]


def test_a_stuck_run_is_waste_and_shows_no_need(site):
    stuck = site.run(H100, 180, stuck=30, used=1, host={})
    subject = site.advise(stuck)
    assert (subject["rows"], subject["requests"], subject["stuck_gpu_hours"]) == ([], [], approx(2))
    assert "It got stuck, which wasted 2.00 GPU-hours." in subject["notes"]


def test_a_run_that_worked_for_most_of_its_time_is_still_advised(site):
    # The GPU that it never used is dormant too, after its first 15 minutes.
    for odd, stuck, dormant in (("stuck", 0.5, 3.75), ("idle", 0, 4.5)):
        subject = site.advise(site.run(H100, 240, used=1, **{odd: 180}))
        assert on(subject, "1 x NVIDIA H100")["basis"] == "it never used the others"
        assert (subject["stuck_gpu_hours"], subject["dormant_gpu_hours"]) == approx((stuck, dormant))


def test_the_length_of_a_run_that_got_stuck_is_not_scaled_to_other_gpus(site):
    for _ in range(2):
        site.run(ONE_A100, 60)
        site.run(ONE_H100, 30)
    assert not site.advise(site.run(ONE_A100, 120, stuck=60))["rows"]


def test_weaker_hardware_is_never_said_to_be_faster(site):
    for _ in range(2):
        asked = site.run(ONE_H100, 100)
        site.run(ONE_A100, 95)
    row = on(site.advise(asked), "1 x NVIDIA A100")
    assert (row["predicted_seconds"], row["gpu_hours_saved"]) == (approx(6000), 0)
    assert not site.savings()["rows"]


def test_nor_do_other_users_runs_make_it_so(site):
    asked = site.run(ONE_H100, 60, "new.py")
    for user in "bcd":
        site.run(ONE_A100, 20, user=user)
        site.run(ONE_H100, 60, user=user)
    assert not site.advise(asked)["rows"]


def test_what_others_gain_is_not_promised_to_a_program_that_draws_far_less_power(site):
    light, heavy = site.run(ONE_A100, 30, "light.py", watts=140), site.run(ONE_A100, 30, "heavy.py")
    for user in "bcd":
        site.run(ONE_A100, 40, user=user)
        site.run(ONE_H100, 20, user=user)
    assert site.advise(heavy)["rows"] and not site.advise(light)["rows"]


def test_a_user_sees_each_request_of_theirs_that_has_a_saving(site):
    for cards, minutes in [(ONE_H100, 20)] * 3 + [(ONE_A100, 40), (H100, 10)] * 2:
        site.run(cards, minutes, memory=8 if minutes > 10 else 60)
    document = api.connect(state_dir=site.directory).advise(user="alice", **site.period)
    assert [subject["asked_for"] for subject in document["subjects"]] == ["1 x NVIDIA H100", "1 x NVIDIA A100"]
    assert [row["asked_for"] for row in document["rows"] if row["gpu_hours_saved"] > 0] == ["1 x NVIDIA A100"]


def test_among_too_many_jobs_the_latest_are_read_and_it_says_so(site, monkeypatch):
    for _ in range(12):
        asked = site.run(ONE_A100, 30, host={})
    monkeypatch.setattr(advice_evidence, "MOST_RECORDS", 6)
    document = api.connect(state_dir=site.directory).advise(asked, **site.period)
    assert "some were compared only from" in document["notes"][0]
    assert 3 <= int(document["subjects"][0]["requests"][0]["basis"].split()[-2]) <= 6

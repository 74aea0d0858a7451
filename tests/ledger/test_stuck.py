"""Stuck and throttled time in the books."""

import pytest
from gpuledger.devices.records import Activity, Process, Reading
from gpuledger.devices.sensors import Sensor
from gpuledger.history.ledgers import Ledgers
from gpuledger.inputs.times import Period
from gpuledger.settings.config import Config
from pytest import approx

from bench import stuck as evaluation
from tests.support.rig import START, A, Rig, census, job

CARD = A._replace(power_limit_watts=400)
JOB = job(1, "alice", A)
JOBS = census(JOB, pids={100: JOB})


def cards(busy=1.0, watts=90, memory=0.0, engine=None, tensor=None, card=CARD, **throttled):
    activity = Activity(busy, (Process(100),), None, memory, engine, tensor)
    flags = {(Sensor.THROTTLED, reason): flag for reason, flag in throttled.items()}
    return [Reading(card, {"": activity}, flags, watts)]


WORKING = cards(watts=350, memory=0.4)


def test_it_counts_after_half_an_hour_and_survives_a_restart(tmp_path):
    rig = Rig(tmp_path, interval=5)
    early = rig.run(1800, cards(), JOBS)
    assert early.value("job_stuck_seconds_total") == early.value("user_stuck_seconds_total") == 0
    assert not early.select("job_stuck_for_seconds")
    rig.run(600, cards(), JOBS)
    rig.restart()
    late = rig.run(100, cards(), JOBS)
    assert late.value("job_stuck_seconds_total") == late.value("user_stuck_seconds_total") == 700
    assert late.value("job_stuck_for_seconds") == late.value("job_gpu_seconds_total", state="busy") == 2500
    history = Ledgers([str(tmp_path)])
    assert sum(use.stuck for use in history.uses(Period(START, START + 9999))) == approx(700)
    assert sum(use.stuck for use in history.uses(Period(START, START + 2100))) == approx(300, abs=5)
    assert [status.stuck_seconds for status in history._files[0].seats(history._files[0].opening(), True)] == [2500]


def test_work_ends_it_within_seconds_and_one_odd_reading_does_not():
    rig = Rig()
    rig.run(2000, cards(), JOBS)
    rig.run(1, cards(busy=0.5, watts=200, memory=0.1), JOBS)
    assert rig.run(99, cards(), JOBS).value("job_stuck_for_seconds") == 2100
    after = rig.run(600, WORKING, JOBS)
    assert after.value("job_stuck_seconds_total") == approx(300, abs=4)
    assert not after.select("job_stuck_for_seconds")


@pytest.mark.parametrize(
    "readings",
    [
        cards(watts=350),
        cards(memory=0.05),
        cards(busy=0.9),
        cards(engine=0.3),
        cards(memory=None),
        cards(watts=None),
        cards(card=A),
    ],
    ids=["power", "memory", "pauses", "video", "no memory figure", "no power figure", "no limit"],
)
def test_each_sign_must_be_measured_and_present(readings):
    scrape = Rig(interval=10).run(3600, readings, JOBS)
    assert not scrape.select("job_stuck_seconds_total") + scrape.select("user_stuck_seconds_total")


def test_the_config_has_the_thresholds():
    rig = Rig(stuck_after=60, stuck_power_ratio=0.9, stuck_memory_ratio=0.5)
    assert rig.run(100, WORKING, JOBS).value("job_stuck_seconds_total") == 40


def test_slowed_time_and_tensor_activity_follow_the_jobs_work():
    rig = Rig(interval=10)
    assert not rig.run(100, cards(0.5, power_cap=1, tensor=0.2), JOBS).select("job_throttled_seconds_total")
    rig.run(200, cards(0.5, sw_thermal=1, hw_thermal=1, power_brake=0), JOBS)
    scrape = rig.run(40, cards(0.5, power_brake=1), JOBS)
    assert [scrape.value("job_throttled_seconds_total", reason=r) for r in ("heat", "power_brake")] == [100, 20]
    assert scrape.value("job_tensor_active_seconds_total") == 20


def test_no_healthy_published_run_is_called_stuck_but_a_hung_one_is(data):
    healthy = evaluation.milabench(data)["4xL40S"]
    hung = evaluation.Run("hung", "made up", 5, [[(1, 0.25, 0)]])
    assert len(healthy) == 109
    assert evaluation.called_stuck([*healthy, hung], evaluation.steady_state, Config()) == [hung]

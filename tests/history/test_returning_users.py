"""A user whose counters the node dropped, and who came back the same day, has all their hours in Prometheus."""

import pytest
from gpuledger import api
from gpuledger.devices.records import Activity, Process, Reading
from gpuledger.devices.sensors import Sensor
from gpuledger.history.client import Client
from gpuledger.history.prometheus import Prometheus
from gpuledger.inputs.times import Period
from gpuledger.settings.site import SiteSettings
from pytest import approx

from tests.support.past import Past
from tests.support.rig import START, A, Rig, census, job

CARD = A._replace(power_limit_watts=400)
JOBS = {1: range(10, 130), 2: range(310, 370), 3: range(450, 470), 4: range(540, 570)}
"""Alice's, with their minutes. The first gets stuck, and no scrape sees the third."""
NOT_SCRAPED = range(445, 490)


def reading(number, minute):
    watts, memory = (80, 0) if number == 1 and minute > 40 else (300, 0.4)
    activity = Activity(1, (Process(number),), None, memory) if number else Activity(0, ())
    return Reading(CARD, {"": activity}, {(Sensor.POWER,): watts, (Sensor.POWER_LIMIT,): 400}, watts)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("returning")


@pytest.fixture(scope="module")
def server(directory):
    past, rig = Past(directory / "prom"), Rig(directory, interval=60, keep_past_users=3600, keep_finished_jobs=120)
    for minute in range(700):
        number = next((number for number, minutes in JOBS.items() if minute - 1 in minutes), None)
        own = job(number, "alice", A)
        seen = census(own, pids={number: own}) if number else census()
        snapshot = rig.step([reading(number, minute)], seen, 60 * bool(minute))
        if minute not in NOT_SCRAPED:
            past.scrape(snapshot)
    with past.prometheus(rules=False) as prometheus:
        yield prometheus


PERIODS = [(0, 690), (100, 690), (150, 550), (185, 400), (330, 600), (0, 320)]


@pytest.mark.parametrize(("since", "until"), PERIODS)
def test_the_chart_of_one_user_has_each_visit(server, since, until):
    history = Prometheus(Client(server.url, SiteSettings()))
    (step,) = history.trend(Period(START + 60 * since, START + 60 * until), 1, {"user": ["alice"]})
    minutes = sum(since <= minute < until for own in JOBS.values() for minute in own)
    assert step["busy"] == approx(60 * minutes, abs=1)


@pytest.mark.parametrize(("since", "until"), PERIODS)
def test_a_report_has_the_job_that_no_scrape_saw_and_no_stuck_time_twice(server, directory, since, until):
    period = {"since": f"@{START + 60 * since}", "until": f"@{START + 60 * until}"}
    found, booked = (
        api.connect(**source).report(**period)["total"]
        for source in ({"prometheus": server.url}, {"state_dir": directory})
    )
    assert found["allocated_hours"] == approx(booked["allocated_hours"], abs=1 / 3600)
    assert bool(booked["stuck_hours"]) == (since < 130)
    assert found["stuck_hours"] == approx(booked["stuck_hours"], abs=1 / 60)

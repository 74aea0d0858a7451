"""The wall clock steps. The books keep every second, and no record lies in the future."""

import pytest
from gpuledger import api
from pytest import approx

from tests.support.past import Past
from tests.support.rig import START, A, Rig, census, job, reading, states

BUSY, HELD = [reading(A, 1)], census(job(11, "alice", A))
HOUR, DAY, YEAR = 3600, 86400, 365 * 86400


def booked(rig, last=30 * DAY):
    """As a command sees it at the node's present time."""
    books, period = api.connect(state_dir=rig.directory), {"since": rig.now.wall - last, "until": rig.now.wall}
    report = books.report(**period)
    seconds = {row["user"]: round(row["allocated_hours"] * 3600, 3) for row in report["rows"]}
    assert report["capacity"]["allocated_hours"] * 3600 == approx(sum(seconds.values()))
    job_11 = books.job(11, **period)
    assert (job_11["allocated_hours"] * 3600, len(job_11["runs"])) == (approx(seconds["alice"]), 1)
    return seconds


@pytest.mark.parametrize("is_down", [False, True])
@pytest.mark.parametrize("earlier", [0, 5 * HOUR])
@pytest.mark.parametrize("step", [-60, -HOUR, 60, HOUR])
def test_a_running_job_keeps_all_its_time(tmp_path, step, earlier, is_down):
    rig = Rig(tmp_path, interval=20)
    rig.run(earlier, BUSY, census(job(10, "bob", A)) if earlier else census())
    before = rig.run(40, BUSY, HELD)
    rig.set_clock(step)
    if is_down:
        rig.restart()
    rig.run(20, BUSY, HELD)
    bob = {"bob": earlier} if earlier else {}
    assert booked(rig) == {"alice": 60} | bob
    after = rig.run(600, BUSY, census())
    assert booked(rig) == {"alice": 60} | bob
    assert states(after, "user_gpu", user="alice") == {"busy": 60}
    for name in ("gpu", "user"):
        first_seen = f"{name}_first_seen_timestamp_seconds"
        assert after.total(first_seen) == before.total(first_seen)


def test_a_job_that_ended_before_its_cards_first_seen_is_recalled(tmp_path):
    rig = Rig(tmp_path, interval=20, keep_finished_jobs=600)
    rig.run(20, BUSY, census())
    rig.set_clock(-2 * HOUR)
    rig.run(40, BUSY, HELD)
    rig.run(700, BUSY, census())
    rig.restart()
    assert rig.run(20, BUSY, HELD).total("job_gpu_seconds_total", state="busy") == 60


def test_a_reboot_into_an_earlier_time(tmp_path):
    rig = Rig(tmp_path, interval=20)
    rig.run(600, BUSY, HELD)
    rig.reboot(-HOUR)
    rig.run(20, BUSY, census())
    assert booked(rig) == {"alice": 600}


@pytest.mark.parametrize("retention", [DAY, YEAR])
def test_a_clock_far_ahead_prunes_nothing_and_its_time_comes_back(tmp_path, retention):
    rig = Rig(tmp_path, interval=300, start=START - 10 * YEAR, retention=retention)
    rig.run(2 * HOUR, BUSY, census(job(10, "bob", A)))
    rig.set_clock(10 * YEAR)
    rig.run(10 * HOUR, BUSY, HELD)
    assert booked(rig) == {"alice": 10 * HOUR}
    rig.set_clock(-10 * YEAR)
    rig.run(HOUR, BUSY, HELD)
    assert booked(rig, last=13 * HOUR) == {"alice": 11 * HOUR, "bob": 2 * HOUR}
    assert booked(rig, last=11 * HOUR) == {"alice": 11 * HOUR}


@pytest.mark.parametrize("step", [3 * DAY, 20 * YEAR])
def test_a_clock_that_contradicts_a_long_history_is_not_followed(tmp_path, step):
    rig = Rig(tmp_path, interval=1800)
    rig.run(5 * DAY, BUSY, HELD)
    rig.set_clock(-step)
    rig.run(HOUR, BUSY, HELD)
    rig.restart()
    rig.run(HOUR, BUSY, census(job(10, "bob", A)))
    rig.set_clock(step)
    rig.run(HOUR, BUSY, census())
    assert booked(rig) == {"alice": 5 * DAY + HOUR, "bob": HOUR}
    assert booked(rig, last=3 * HOUR) == {"alice": HOUR, "bob": HOUR}


def test_a_boot_into_the_future_leaves_no_false_downtime_in_history(tmp_path):
    rig = Rig(tmp_path, interval=20, start=START - 10 * YEAR)
    rig.run(600, BUSY, census())
    rig.reboot(10 * YEAR + 100)
    rig.run(600, BUSY, HELD)
    rig.set_clock(-10 * YEAR)
    rig.run(600, BUSY, HELD)
    capacity = api.connect(state_dir=tmp_path).report(since=rig.now.wall - DAY, until=rig.now.wall)["capacity"]
    assert capacity["installed_hours"] * 3600 == approx(1900)


@pytest.mark.parametrize(("step", "lasts"), [(YEAR, 1), (-HOUR, 1000), (HOUR, 1000)])
def test_prometheus_whose_own_clock_is_right_has_the_same_totals(tmp_path, step, lasts):
    """The job begins while the node's clock is wrong, and goes on for over two days."""
    past, rig = Past(tmp_path), Rig(interval=300)
    for number in range(620):
        rig.set_clock(step * ((number == 10) - (number == 10 + lasts)))
        snapshot = rig.step(BUSY, HELD if 10 <= number < 610 else census())
        past.scrape(snapshot._replace(wall=START + 300 * number))
    with past.prometheus(rules=False) as server:
        books, period = api.connect(prometheus=server.url), {"since": START - HOUR, "until": START + 3 * DAY}
        assert books.report(**period)["total"]["allocated_hours"] == approx(50, abs=0.1)
        assert books.job(11, **period)["allocated_hours"] == approx(50, abs=0.1)

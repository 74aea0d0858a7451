"""The wall clock steps. The books keep every second, and no record lies in the future."""

import pytest
from gpuledger import api
from pytest import approx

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


def test_a_clock_that_contradicts_a_long_history_moves_none_of_it(tmp_path):
    rig = Rig(tmp_path, interval=1800)
    rig.run(5 * DAY, BUSY, census(job(10, "bob", A)))
    rig.run(HOUR, BUSY, census())
    rig.set_clock(-20 * YEAR)
    rig.run(HOUR, BUSY, census())
    rig.set_clock(20 * YEAR)
    rig.run(HOUR, BUSY, HELD)
    assert booked(rig) == {"alice": HOUR, "bob": 5 * DAY}

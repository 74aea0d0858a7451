"""The energy counter is read seldom, and the totals are still its own."""

import random
from itertools import pairwise

import pytest
from gpuledger.devices.nvidia import energy_counter
from gpuledger.ledger import energy
from gpuledger.ledger.accounts import SECOND, Meter
from pytest import approx

from tests.support.node import ALICE
from tests.support.rig import A, reading
from tests.support.waiting import until


def booked(readings):
    """The card's total after each second, and the sum of what the intervals' holders were given."""
    meter, totals, given = Meter(), [], 0
    for second, (watts, counter) in enumerate(readings):
        each = reading(A, 0, watts=watts, energy_millijoules=counter)
        meter, part, credible = energy.advance(meter, each, SECOND if second else 0, bool(second))
        assert credible
        totals.append(meter.energy)
        given += part
    return totals, given


@pytest.mark.parametrize("bias", [0, 0.5, 1, 2])
@pytest.mark.parametrize("restarts", [False, True])
def test_a_power_reading_that_is_biased_and_noisy_leaves_the_total_exact(monkeypatch, bias, restarts):
    chance, second, true, readings = random.Random(1), 0, 10**9, []
    monkeypatch.setattr(energy_counter.time, "monotonic", lambda: second)
    for second in range(600):
        if second == 0 or (restarts and second % 37 == 0):
            counter = energy_counter.EnergyCounter(lambda: true)  # noqa: B023
        true += 1000 * chance.choice([60, 400]) if second else 0
        watts = bias * chance.choice([60, 400])
        readings.append((watts, counter.millijoules(watts, is_due=second % 10 == 0 or second > 570)))
    totals, given = booked(readings)
    assert all(earlier <= later for earlier, later in pairwise(totals))
    assert totals[-1] == given == true - 10**9


@pytest.mark.parametrize("watts", [150, 210])
def test_the_counter_settles_what_the_power_stood_in_for(watts):
    totals, given = booked((watts, None if second % 10 else 10**9 + 200_000 * second) for second in range(31))
    assert totals[5] == 5000 * watts
    assert totals[10::10] == [2_000_000, 4_000_000, 6_000_000] and given == totals[-1]


def test_a_steady_card_spends_little_time_in_the_driver(driver, node, serve):
    card = driver.cards[0]
    card.values |= {"load": [(0, 90)], "load.3": [(0, 0)], "load.4": [(0, 0)], "true_milliwatts": 300_000}
    card.values["milliwatts"] = 200_000
    node.slurm_task(11, 100, ALICE)
    card.start(100)
    driver.cost_as_real()
    daemon = serve("--interval", 0.1)
    counts = driver.trace()
    until(lambda: counts(card)["nvmlDeviceGetPowerUsage"] > 10)  # a new process's engines are watched at first
    counts = driver.trace()
    growth = daemon.watch(5)
    for name in ("gpu_energy_joules_total", "job_energy_joules_total"):
        assert growth.rate(name, gpu=0) == approx(300, rel=0.03)
    calls = counts(card)
    intervals = calls["nvmlDeviceGetPowerUsage"]
    assert calls["nvmlDeviceGetTotalEnergyConsumption"] <= intervals / 10 + 2
    assert calls["nvmlDeviceGetSamples"] <= 1.4 * intervals + 8
    assert not calls["nvmlDeviceGetProcessUtilization"]


def test_an_idle_cards_counter_is_read_less_often_and_its_energy_is_still_the_counters(driver, node, serve):
    card = driver.cards[0]
    card.values |= {"load": [(0, 0)], "true_milliwatts": 60_000, "milliwatts": 50_000}
    node.slurm_task(11, 100, ALICE)
    card.start(100)
    daemon = serve("--interval", 0.1)
    counts = driver.trace()
    until(lambda: counts(card)["nvmlDeviceGetPowerUsage"] > 35)  # by then the power's bias is known
    counts = driver.trace()
    assert daemon.watch(6).rate("job_energy_joules_total", gpu=0) == approx(60, rel=0.03)
    calls = counts(card)
    assert 0 < calls["nvmlDeviceGetTotalEnergyConsumption"] <= calls["nvmlDeviceGetPowerUsage"] / 30 + 1

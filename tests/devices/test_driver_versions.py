"""What differs between drivers and cards, and gives wrong figures rather than errors."""

import pytest
from pytest import approx

from tests.fake_nvml.driver import GIB, NOT_SUPPORTED, build
from tests.support.node import ALICE, BOB


def test_pcie_traffic_that_wraps_the_counters_many_times_a_second(driver, serve):
    for card, rate in zip(driver.cards, (25 * 10**9, 10**9), strict=True):
        card.values |= {"field.197": (0, rate), "field.198": (2**32 - 1, rate // 2)}
    daemon = serve()
    for gpu, direction, rate in ((0, "transmit", 25e9), (0, "receive", 12.5e9), (1, "transmit", 1e9)):
        labels, expected = {"gpu": gpu, "direction": direction}, approx(rate, rel=0.02)
        daemon.when(lambda s, labels=labels, rate=expected: s.value("gpu_pcie_bytes_per_second", **labels) == rate)


def test_pcie_traffic_under_a_driver_without_the_counters(driver, serve):
    driver.values["driver"] = "535.183.01"
    driver.cards[0].values |= {"field.197": (0, 5), "pcie_kilobytes.0": 20 << 20, "pcie_kilobytes.1": 1}
    scrape = serve().when(lambda scrape: scrape.select("gpu_pcie_bytes_per_second"))
    found = {(s.labels["gpu"], s.labels["direction"]): s.value for s in scrape.select("gpu_pcie_bytes_per_second")}
    assert found == {("0", "transmit"): 20 * GIB, ("0", "receive"): 1024}


def test_a_periodic_load_reads_the_same_whatever_the_stamps(driver, serve):
    kinds = [{}, {"sample_microseconds": 200_000}, {"stamp_drift": 300}, {"empty_when_idle": 1}]
    driver.cards.clear()
    for values in kinds:
        card = driver.add_card()
        card.stamp_from_boot()
        card.values |= values
    daemon = serve("--interval", 1)
    with driver.changing():
        for card in driver.cards:
            card.load(100, period=1, on=0.4)
    growth = daemon.watch(6, settle=2)
    for gpu in range(len(kinds)):
        assert growth.rate("gpu_seconds_total", gpu=gpu, state="stray") == approx(0.4, abs=0.04), kinds[gpu]
    assert growth("dropped_readings_total") == 0


def test_sharers_are_told_apart_with_stamps_since_boot_and_after_that_clock_restarts(driver, node, serve):
    card = driver.cards[0]
    card.stamp_from_boot()
    card.values["load"] = [(0, 80)]
    for job, pid, uid, use in ((11, 100, ALICE, 60), (22, 200, BOB, 20)):
        node.slurm_task(job, pid, uid)
        card.start(pid, use=use)
    daemon = serve()
    assert daemon.watch().rate("user_gpu_seconds_total", user=ALICE, state="busy") == approx(0.6, abs=1e-3)
    with driver.changing():
        card.values["stamps_from"] += 50 * 10**6
    growth = daemon.watch(2, settle=2.5)
    assert growth.rate("user_gpu_seconds_total", user=ALICE, state="busy") == approx(0.6, abs=1e-3)
    assert growth("dropped_readings_total") == 0


def test_spot_readings_that_stand_in_for_samples_are_counted(driver, serve):
    driver.cards[0].fail(NOT_SUPPORTED, "nvmlDeviceGetSamples")
    serve().when(lambda scrape: scrape.total("dropped_readings_total", reading="utilization_samples") >= 3)


def test_the_longer_process_rows_of_early_535_drivers(driver, node, serve, tmp_path):
    driver.library = build(tmp_path / "long", "-DLONG_ROWS")
    for card, count in zip(driver.cards, (8, 30), strict=True):
        for number in range(count):
            pid = 100 * count + number
            node.slurm_task(pid, pid, ALICE)
            card.start(pid, memory=pid << 20)
    scrape = serve().watch(0.2).after
    sizes = {int(s.labels["jobid"]): s.value for s in scrape.select("job_memory_used_bytes")}
    assert sizes == {pid: pid << 20 for pid in (*range(800, 808), *range(3000, 3030))}


@pytest.mark.parametrize(
    ("version", "expected"),
    [("570.172.08", [0, 0, 0]), ("575.57.08", [1, 2, 3]), ("580.65.06", [1, 2, 3]), ("580.105.08", [1, 2, 3])],
)
def test_the_slowdown_counters_under_each_numbering(driver, serve, version, expected):
    driver.values["driver"] = version
    driver.cards[0].report_health()
    driver.cards[0].values |= {f"field.{268 + n}": n * 10**9 for n in (1, 2, 3)} | {"power_smoothing": 77 * 10**9}
    scrape, reasons = serve().scrape(), ("sw_thermal", "hw_thermal", "power_brake")
    assert [scrape.value("gpu_throttled_seconds_total", reason=reason) for reason in reasons] == approx(expected)

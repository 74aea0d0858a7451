import pytest
from pytest import approx

from tests.fake_nvml.driver import GIB, NOT_FOUND, UNKNOWN, build
from tests.support.node import ALICE, BOB


def test_a_periodic_workload_cannot_hide_between_readings(driver, serve):
    driver.cards[0].load(100, period=1, on=0.5)
    assert serve("--interval", 1).watch(5).rate("gpu_seconds_total", gpu=0, state="stray") == approx(0.5, abs=0.06)


def test_a_burst_between_two_scrapes_is_booked(driver, node, serve):
    node.slurm_task(11, 100, ALICE, gpus="0")
    driver.cards[0].start(100)
    daemon = serve()
    before = daemon.watch(0.2).after
    with driver.changing():
        driver.cards[0].load(100, period=3600, on=2)
    busy = daemon.watch(3).after.total("user_gpu_seconds_total", state="busy")
    assert before.total("user_gpu_seconds_total", state="busy") == 0
    assert busy == approx(2, abs=0.5)


def test_with_no_new_sample_the_spot_reading_is_used(driver, serve):
    driver.cards[0].fail(NOT_FOUND, "nvmlDeviceGetSamples")
    driver.cards[0].values["load"] = [(0, 40)]
    assert serve().watch().rate("gpu_seconds_total", gpu=0, state="stray") == approx(0.4, abs=1e-4)


def test_unsupported_is_absent_and_never_idle(driver, node, serve):
    node.slurm_task(11, 100, ALICE, gpus="0")
    driver.cards[0].lack("load", "fan")
    driver.cards[0].start(100, memory=2**64 - 1)
    scrape = serve().watch().after
    for name in ("gpu_utilization_ratio", "gpu_fan_speed_ratio", "job_memory_used_bytes"):
        assert scrape.value(name, gpu=0) is None
    assert (scrape.value("gpu_temperature_celsius", gpu=0), scrape.value("gpu_up", gpu=0)) == (35, 1)
    assert scrape.total("job_gpu_seconds_total") == scrape.value("job_gpu_seconds_total", state="unmeasured") > 0


def test_the_drivers_reserve_is_not_used_memory(serve):
    scrape = serve().watch().after
    assert (scrape.value("gpu_memory_used_bytes", gpu=0), scrape.value("gpu_memory_reserved_bytes", gpu=0)) == (
        0,
        2**29,
    )
    assert scrape.total("gpu_seconds_total") == scrape.total("gpu_seconds_total", state="free")


def test_unified_memory_has_process_figures_only(driver, node, serve):
    node.slurm_task(11, 100, ALICE)
    driver.cards[0].lack("memory")
    driver.cards[0].start(100, 4 * GIB)
    scrape = serve().scrape()
    assert (scrape.value("job_memory_used_bytes"), scrape.value("gpu_memory_total_bytes", gpu=0)) == (4 * GIB, None)


@pytest.mark.parametrize("has_counter", [True, False])
def test_energy(driver, serve, has_counter):
    driver.cards[0].draw(200)
    if not has_counter:
        driver.cards[0].lack("energy")
    assert serve().watch(3).rate("gpu_energy_joules_total", gpu=0) == approx(200, rel=0.05)


def test_impossible_values_are_dropped_and_counted(driver, serve):
    driver.cards[0].values |= {
        "load": [(0, 250)],
        "milliwatts": 2**32 - 1,
        "celsius.0": 9000,
        "memory": (GIB, 2**62, 0),
    }
    driver.cards[0].start(0)
    scrape = serve().watch().after
    for name in ("utilization_ratio", "power_watts", "temperature_celsius", "memory_used_bytes"):
        assert scrape.value(f"gpu_{name}", gpu=0) is None
    dropped = {reading for (reading,) in scrape.labels("dropped_readings_total", "reading")}
    assert dropped >= {"utilization", "power", "temperature", "memory", "pid"}
    assert scrape.value("gpu_seconds_total", gpu=0, state="stray") == 0


def test_one_broken_sensor_does_not_take_the_card_down(driver, serve):
    driver.cards[0].fail(UNKNOWN, "nvmlDeviceGetFanSpeed")
    driver.cards[0].values["name"] = "bad \udcff bytes"
    scrape = serve().scrape()
    assert (scrape.value("gpu_up", gpu=0), scrape.value("gpu_fan_speed_ratio", gpu=0)) == (1, None)


def test_an_old_driver_lists_processes_too(driver, node, serve, tmp_path):
    driver.library = build(tmp_path / "old", "-DOLD_DRIVER")
    node.slurm_task(11, 100, ALICE)
    driver.cards[1].start(100)
    assert serve().scrape().holdings() == {("11", str(ALICE), "1", "process")}


@pytest.mark.parametrize("kind", ["compute", "mps"])
def test_sharers_are_charged_by_their_measured_use(driver, node, serve, kind):
    card = driver.cards[0]
    card.values["load"] = [(0, 80)]
    for job, pid, uid, use in ((11, 100, ALICE, 60), (22, 200, BOB, 20)):
        node.slurm_task(job, pid, uid)
        card.start(pid, kind=kind, use=use)
    if kind == "mps":
        node.process(50, 0, "system.slice/mps.service", ["nvidia-cuda-mps-server"])
        card.start(50)
    growth = serve().watch()
    assert growth.rate("user_gpu_seconds_total", user=ALICE, state="busy") == approx(0.6, abs=1e-4)
    assert growth.rate("user_gpu_seconds_total", user=BOB, state="busy") == approx(0.2, abs=1e-4)
    assert growth.rate("user_gpu_seconds_total") == approx(1)
    assert growth("user_energy_joules_total") == approx(growth("gpu_energy_joules_total", gpu=0), abs=0.05)


def test_mig_instances_and_a_change_of_layout(driver, node, serve):
    card = driver.cards[0]
    card.draw(210)
    for instance, job, pid, uid in zip(
        driver.partition(card, {1: 3, 7: 1}), (11, 22), (100, 200), (ALICE, BOB), strict=True
    ):
        node.slurm_task(job, pid, uid)
        instance.start(pid)
    daemon = serve()
    growth = daemon.watch()
    assert growth.after.labels("job_gpu_info", "jobid", "mig") == {("11", "1"), ("22", "7")}
    assert growth.rate("user_gpu_seconds_total", user=ALICE) == approx(3 / 7, abs=1e-4)
    assert growth.rate("user_gpu_seconds_total", user=BOB) == approx(1 / 7, abs=1e-4)

    with driver.changing():
        new = driver.partition(card, dict.fromkeys(range(7, 14), 1))
    scrape = daemon.when(lambda scrape: len(scrape.select("mig_info")) == 7)
    assert scrape.labels("mig_info", "mig_uuid") == {(instance.uuid,) for instance in new}
    assert scrape.total("gpu_power_watts") == 270
    assert scrape.value("gpu_seconds_total", gpu=1, state="unknown") == 0

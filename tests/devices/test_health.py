import pytest
from pytest import approx

from tests.fake_nvml.driver import LOST, build
from tests.support.node import ALICE, BOB


def test_xids_are_counted_by_code_with_the_jobs_on_the_card_and_survive_a_restart(driver, node, serve):
    card = driver.cards[0]
    node.slurm_task(11, 100, ALICE, gpus="0")
    node.slurm_task(22, 200, BOB, gpus="1")
    daemon = serve()
    for code in (31, 31):
        with driver.changing():
            card.xid(code)
    with driver.changing():
        card.fail(LOST)
        for code in (79, 45, 2**40):
            card.xid(code)
    daemon.when(lambda scrape: scrape.value("dropped_readings_total", reading="xid"))
    before = daemon.watch(0.2).after
    daemon.kill()
    scrape = daemon.start().scrape()
    for name, labels in (("gpu_xid_errors_total", {}), ("job_xid_errors_total", {"jobid": 11})):
        assert {code: scrape.value(name, gpu=0, xid=code, **labels) for code in (31, 79, 45)} == {31: 2, 79: 1, 45: 1}
    assert scrape.labels("job_xid_errors_total", "jobid") == {("11",)}
    assert scrape.value("gpu_xid_last_timestamp_seconds", xid=79) == before.value(
        "gpu_xid_last_timestamp_seconds", xid=79
    )


def test_an_xid_in_one_mig_instance_is_not_its_neighbours(driver, node, serve):
    card = driver.cards[0]
    for instance, job, uid in zip(driver.partition(card, {1: 3, 2: 3}), (11, 22), (ALICE, BOB), strict=True):
        node.slurm_task(job, job * 10, uid)
        instance.start(job * 10)
    daemon = serve()
    with driver.changing():
        card.xid(13, instance_id=2)
    assert daemon.when(lambda s: s.select("job_xid_errors_total")).labels("job_xid_errors_total", "jobid") == {("22",)}


@pytest.mark.parametrize("fault", ["xid", "ecc", "recovery"])
def test_waiting_on_a_faulty_card_is_not_dormant(driver, node, serve, fault):
    node.slurm_task(11, 100, ALICE, gpus="0,1")
    daemon = serve(config="dormant_after: 1s")
    with driver.changing():
        if fault == "xid":
            driver.cards[0].xid(119)
        else:
            driver.cards[0].values |= {"ecc.1": (1, 1)} if fault == "ecc" else {"field.230": 1}
    signs = ("gpu_xid_errors_total", "gpu_ecc_errors_since_reset", "gpu_recovery_action")
    daemon.when(lambda scrape: any(map(scrape.total, signs)))
    growth = daemon.watch(settle=1.2)
    assert (growth("job_dormant_seconds_total", gpu=0), growth.rate("job_dormant_seconds_total", gpu=1)) == (
        0,
        approx(1),
    )


def test_health_readings_and_a_driver_reload_that_restarts_their_counters(driver, serve):
    card = driver.cards[0]
    card.report_health()
    card.values |= {"ecc.0": (3, 40), "remapped": (2, 1, 1, 0), "field.94": 7, "field.270": 12 * 10**9, "link_width": 8}
    daemon = serve("--interval", 0.05)
    scrape = daemon.scrape()
    assert scrape.value("gpu_ecc_errors_total", kind="corrected") == 40
    assert scrape.value("gpu_ecc_errors_since_reset", kind="corrected") == 3
    assert scrape.value("gpu_remapped_rows", kind="uncorrected") == scrape.value("gpu_row_remap_pending") == 1
    assert (scrape.value("gpu_pcie_link_width"), scrape.value("gpu_pcie_link_max_width")) == (8, 16)
    assert scrape.value("gpu_throttled_seconds_total", reason="hw_thermal") == approx(12)
    assert not scrape.select("gpu_ecc_errors_total", gpu=1)
    for replays, width in ((0, 16), (2, 4)):
        with driver.changing():
            card.values |= {"field.94": replays, "link_width": width}
        scrape = daemon.when(lambda scrape, width=width: scrape.value("gpu_pcie_link_width") == width)
        assert scrape.value("gpu_pcie_replays_total") == 7 + replays


@pytest.mark.parametrize("flags", [(), ("-DOLD_DRIVER",)])
def test_throttling_reads_the_same_under_either_name_of_the_call(driver, serve, tmp_path, flags):
    driver.library = build(tmp_path / "lib", *flags)
    driver.cards[0].values["throttle"] = 0x4
    scrape = serve("--interval", 0.05).when(lambda scrape: scrape.total("gpu_throttled_seconds_total") > 1)
    for name in ("gpu_throttled", "gpu_throttled_seconds_total"):
        assert {s.labels["reason"]: s.value > 0 for s in scrape.select(name)} == {
            "power_cap": True,
            "sw_thermal": False,
            "hw_thermal": False,
            "power_brake": False,
        }


def test_sm_activity_is_booked_to_jobs_and_users(driver, node, serve):
    card = driver.cards[0]
    card.values |= {"load": [(0, 100)], "gpm.20": 3, "gpm.21": 4, "gpm.60": 5, "gpm.61": 6}
    card.monitor(any=100, sm=25, tensor=10, dram="nan")
    node.slurm_task(11, 100, ALICE)
    card.start(100)
    growth = serve().watch()
    for name in ("job_sm_active_seconds_total", "user_sm_active_seconds_total"):
        assert growth.rate(name) == approx(0.25, abs=1e-4)
    scrape = growth.after
    assert [scrape.value(f"gpu_{unit}_active_ratio") for unit in ("sm", "tensor", "dram")] == [0.25, 0.1, None]
    assert scrape.value("gpu_pcie_bytes_per_second", direction="transmit") == 3 * 2**20
    assert scrape.value("gpu_nvlink_bytes_per_second", direction="transmit") == 6 * 2**20


def test_with_gpm_a_mig_instance_is_measured(driver, node, serve):
    driver.cards[0].monitor()
    (instance,) = driver.partition(driver.cards[0], {2: 3})
    instance.monitor(any=70, sm=35)
    node.slurm_task(11, 100, ALICE)
    instance.start(100)
    growth = serve().watch()
    assert growth.rate("job_gpu_seconds_total", state="busy") == approx(0.3, abs=1e-4)
    assert growth.rate("job_sm_active_seconds_total") == approx(0.15, abs=1e-4)
    assert growth.after.value("mig_sm_active_ratio", mig=2) == 0.35


def test_without_gpm_traffic_comes_from_the_counters(driver, serve):
    driver.cards[0].values |= {"field.197": (0, 5_000_000), "field.139": (0, 1000)}
    daemon = serve()
    daemon.when(lambda s: s.value("gpu_pcie_bytes_per_second", direction="transmit") == approx(5e6, rel=0.05))
    scrape = daemon.when(lambda s: s.value("gpu_nvlink_bytes_per_second") == approx(1_024_000, rel=0.05))
    assert scrape.labels("gpu_nvlink_bytes_per_second", "gpu", "direction") == {("0", "receive")}

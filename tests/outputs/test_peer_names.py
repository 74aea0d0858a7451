"""The peers' own queries, on a real Prometheus."""

import pytest
from pytest import approx

from scripts import servers
from tests.fake_nvml.driver import GIB
from tests.support.cgroup_files import MIB, V2, fill
from tests.support.node import ALICE, BOB, SCOPE
from tests.support.waiting import until


@pytest.fixture
def prometheus(driver, node, serve, tmp_path):
    """Job 11 has a whole card, and job 22 one of two MIG instances of the other."""
    whole, split = driver.cards
    whole.values |= {"load": [(0, 80)], "memory": (80 * GIB, 2 * GIB, GIB // 2), "minor": 3, "encoder": (7, 0)}
    whole.draw(210)
    whole.report_health()
    whole.monitor(tensor=30)
    split.monitor()
    instance, _ = driver.partition(split, {1: 3, 7: 1})
    instance.monitor(any=40)
    instance.values["memory"] = (30 * GIB, 5 * GIB, 0)
    for job, pid, uid, device in ((11, 100, ALICE, whole), (22, 200, BOB, instance)):
        node.slurm_task(job, pid, uid)
        device.start(pid)
        fill(node.cgroups / SCOPE / f"job_{job}", V2 | {"cpu.stat": f"usage_usec {job}500000\n"})
    daemon = serve("--compat", "dcgm", "--compat", "jobstats")
    daemon.when(lambda scrape: len(scrape.holdings()) == 2 and scrape.select("DCGM_FI_PROF_PIPE_TENSOR_ACTIVE"))
    with driver.changing():
        whole.xid(31)
    daemon.watch(2)
    targets = [{"targets": [daemon.address], "labels": {"cluster": "C"}}]
    with servers.prometheus(tmp_path / "prom", servers.scraping(daemon.address, static_configs=targets)) as server:
        until(lambda: server.query("count_over_time(gpuledger_build_info[1m]) > 2"))
        yield server


def test_the_six_of_dcgms_dashboard_and_the_units_of_the_rest(prometheus, driver):
    expected = {"SM_CLOCK": 1410, "GPU_TEMP": 35, "POWER_USAGE": 210, "GPU_UTIL": 80, "FB_USED": 2048}
    expected |= {"FB_FREE": 77.5 * 1024, "FB_RESERVED": 512, "ENC_UTIL": 7, "XID_ERRORS": 31, "MEMORY_TEMP": 40}
    for name, value in expected.items():
        assert prometheus.query(f'DCGM_FI_DEV_{name}{{instance=~".+", gpu=~"0"}}') == {(): value}, name
    assert prometheus.query('DCGM_FI_PROF_PIPE_TENSOR_ACTIVE{gpu="0"}') == {(): 0.3}
    labelled = prometheus.query("DCGM_FI_DEV_GPU_UTIL", "UUID", "device", "modelName", "hpc_job")
    assert labelled == {(driver.cards[0].uuid, "nvidia0", "Fake A100", "11"): 80}
    assert prometheus.query("sum(DCGM_FI_DEV_POWER_USAGE)") == {(): 270}
    assert prometheus.query('DCGM_FI_DEV_FB_USED{gpu="1"}', "GPU_I_PROFILE", "GPU_I_ID") == {
        ("3g.30gb", "1"): 5120,
        ("1g.10gb", "7"): 0,
    }
    joules = "sum(DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION) / sum(gpuledger_gpu_energy_joules_total)"
    assert prometheus.query(joules) == {(): approx(1000)}


def test_the_queries_of_jobstats(prometheus):
    for job, minor, memory, duty, uid in ((11, "3", 2 * GIB, 80, ALICE), (22, "1", 5 * GIB, 40, BOB)):
        own = f"{{cluster='C',jobid='{job}'}}"
        for query, value in (
            (f"max_over_time(nvidia_gpu_memory_used_bytes{own}[9s:1s])", memory),
            (
                f"avg_over_time((nvidia_gpu_duty_cycle{own} or (nvidia_gpu_graphics_util_percent{own} * 100))[9s:1s])",
                duty,
            ),
            (
                f"max_over_time((nvidia_gpu_memory_used_bytes{{cluster='C'}} and nvidia_gpu_jobId == {job})[9s:1s])",
                memory,
            ),
            (f"nvidia_gpu_jobUid{own}", uid),
        ):
            assert prometheus.query(query, "minor_number") == {minor: approx(value)}, query
        host = {
            "memory_total_bytes": 1000 * MIB,
            "memory_rss_bytes": 300 * MIB,
            "cpu_total_seconds": job + 0.5,
            "cpus": 4,
        }
        (node,) = prometheus.query(f"nvidia_gpu_jobUid{own}", "instance")
        for name, value in host.items():
            query = f"max_over_time(cgroup_{name}{{cluster='C',jobid='{job}',step='',task=''}}[9s])"
            assert prometheus.query(query, "instance", "minor_number") == {(node, ""): value}, query
    assert prometheus.query("sum(nvidia_gpu_power_usage_milliwatts)") == {(): 270_000}

"""A job's use of the host, from made-up cgroups and from real processes. tests/slurm has real cgroups."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil
from gpuledger.jobs.host.cgroup_files import CgroupFiles
from gpuledger.jobs.host.monitor import HostMonitor, HostReader, HostSource
from gpuledger.jobs.host.processes import ProcessTotals
from gpuledger.jobs.procfs import Procfs
from gpuledger.jobs.records import HostUsage
from pytest import approx

from tests.support.cgroup_files import MIB, V2, fill
from tests.support.node import ALICE, SCOPE
from tests.support.waiting import until


@contextmanager
def python(code):
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process
        process.kill()


def test_the_daemon_publishes_a_cgroups_figures_under_its_own_names_and_jobstats(node, driver, serve):
    node.slurm_task(7, 100, ALICE, gpus="0")
    node.slurm_task(8, 101, ALICE)
    for number in (7, 8):
        fill(node.cgroups / SCOPE / f"job_{number}", V2)
    driver.cards[0].start(100)
    daemon = serve("--compat", "jobstats")
    scrape = daemon.when(lambda scrape: scrape.select("job_cpu_seconds_total"))
    expected = {
        "cpu_seconds_total": 123,
        "cpu_cores": 4,
        "oom_kills_total": 2,
        "host_memory_bytes": 300 * MIB,
        "host_memory_peak_bytes": 400 * MIB,
        "host_memory_limit_bytes": 1000 * MIB,
    }
    assert {name: scrape.value(f"job_{name}") for name in expected} == expected
    assert [scrape.value("job_pressure_seconds_total", resource=r) for r in ("cpu", "memory", "io")] == [1, 2, 3]
    assert [scrape.value("job_storage_bytes_total", direction=d) for d in ("read", "write")] == [1100, 220]
    assert 'cgroup_cpu_total_seconds{jobid="7",step="",task=""} 123.0' in scrape.text
    assert 'cgroup_cpus{jobid="7",step="",task=""} 4.0' in scrape.text
    fill(node.cgroups / SCOPE / "job_7", {"cpu.stat": "usage_usec 124000000\n"})
    daemon.when(lambda scrape: scrape.value("job_cpu_seconds_total") == 124)


def test_version_1_is_spread_over_hierarchies_and_counts_kills_in_the_victims_cgroup(tmp_path):
    memory = {
        "memory.usage_in_bytes": f"{500 * MIB}\n",
        "memory.max_usage_in_bytes": f"{500 * MIB}\n",
        "memory.limit_in_bytes": "9223372036854771712\n",
        "memory.stat": f"cache 0\nshmem 0\ntotal_cache {300 * MIB}\ntotal_shmem {50 * MIB}\n",
        "memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 0\n",
        "step_0/task_0/memory.oom_control": "oom_kill_disable 0\nunder_oom 0\noom_kill 1\n",
    }
    cpu = {"cpuacct.usage": "5000000000\n", "cpu.stat": "nr_periods 0\n"}
    cpu |= {"cpu.cfs_quota_us": "150000\n", "cpu.cfs_period_us": "100000\n"}
    parts = {"memory": memory, "cpu": cpu, "cpuset": {"cpuset.cpus": "0-7\n"}}
    usage = CgroupFiles([fill(tmp_path / name, files) for name, files in parts.items()]).read(with_limits=True)
    assert usage == HostUsage(5_000_000, 1, cores=1.5, memory_bytes=250 * MIB, memory_peak_bytes=250 * MIB)


def test_the_kernels_cache_of_names_is_not_the_jobs_memory(tmp_path):
    for version, files in enumerate(
        (
            {"memory.usage_in_bytes": f"{90 * MIB}", "memory.kmem.usage_in_bytes": f"{60 * MIB}"},
            {"memory.current": f"{90 * MIB}", "memory.stat": f"slab_reclaimable {60 * MIB}\nslab {61 * MIB}\n"},
        )
    ):
        usage = CgroupFiles([fill(tmp_path / str(version), files | {"memory.peak": f"{90 * MIB}"})]).read(True)
        assert usage.memory_bytes == usage.memory_peak_bytes == 30 * MIB


def test_a_frozen_job_does_not_wait_for_storage(node, serve):
    for job, state in ((7, "FROZEN"), (8, "THAWED")):
        step = f"slurm/uid_{ALICE}/job_{job}/step_0"
        node.process(100 + job, ALICE, step, env={"SLURM_JOB_GPUS": job - 7}, hierarchy="freezer")
        node.write(node.cgroups / "freezer" / step / "freezer.state", f"{state}\n")
        node.write((node.cgroups / "freezer" / step).with_name("freezer.state"), "THAWED\n")
        node.write(node.proc / f"{100 + job}/stat", f"{100 + job} (python) D 1 {'0 ' * 17}7 {'0 ' * 30}\n")
    daemon = serve()
    scrape = daemon.when(lambda scrape: (scrape.value("job_blocked_seconds_total", jobid=8) or 0) > 1)
    assert scrape.value("job_blocked_seconds_total", jobid=7) == 0


def test_without_pressure_files_the_wait_for_a_core_is_the_longest_of_its_processes(node):
    totals = ProcessTotals(Procfs(str(node.proc)))

    def wait(queued, **known):
        for pid, seconds in queued.items():
            node.write(node.proc / f"{pid}/schedstat", f"5 {seconds * 10**9} 9\n")
        return totals.read(queued, HostUsage(**known)).cpu_pressure

    for pid in (100, 101, 102):
        node.process(pid, ALICE)
    assert wait({100: 0}) is None
    assert wait({100: 500, 101: 7}) == 0
    assert wait({100: 502, 101: 10}) == 3_000_000
    assert wait({100: 503, 102: 4}) == 7_000_000
    assert wait({100: 900}, cpu_pressure=1) == 1


def test_garbled_files_give_no_figures(tmp_path):
    for text in ("", "max\n", "\udcff\0", "usage_usec -1\noom_kill x\n", "9" * 30 + "x"):
        assert (
            CgroupFiles([fill(tmp_path, dict.fromkeys(V2.keys() - {"cpuset.cpus.effective"}, text))]).read(True)
            == HostUsage()
        )


def test_a_spike_between_readings_is_a_peak_and_the_page_cache_is_not(tmp_path):
    def read(current, cached, peak):
        files = {"memory.current": str(current), "memory.stat": f"file {cached}\n", "memory.peak": str(peak)}
        fill(tmp_path, files)
        return cgroup.read(with_limits=True).memory_peak_bytes

    cgroup = CgroupFiles([str(tmp_path)])
    assert [read(100, 0, 100), read(100, 0, 400), read(1000, 900, 1000), read(100, 0, 1000)] == [100, 400, 100, 100]


def test_with_no_cgroup_the_processes_count_and_a_child_counts_once():
    child = "import time; held = b'x' * (100 << 20)\nwhile time.process_time() < 0.5: pass\nprint(flush=True); input()"
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}]); print(flush=True); input()"
    with python(parent) as process:
        reader = HostReader(Procfs("/proc"), HostSource("job", leader=process.pid))
        both = reader.read()
        os.write(process.stdin.fileno(), b"\n")
        process.stdout.readline()
        alone, times = reader.read(), psutil.Process(process.pid).cpu_times()
    assert both.memory_bytes > 100 * MIB > alone.memory_bytes
    assert 500_000 <= both.cpu <= alone.cpu == approx(1e6 * sum(times[:4]), abs=20_000)
    assert (both.cores, both.blocked, both.oom_kills) == (len(os.sched_getaffinity(0)), 0, None)
    assert both.read_bytes is not None


def test_the_end_of_a_process_brings_the_reading_forward(tmp_path):
    monitor, seen = HostMonitor(Procfs("/proc"), interval=3600), {}
    with python("print(flush=True); input()") as process:
        sources = {("7", 1): HostSource("job", (fill(tmp_path, V2),), gpu_pids=(process.pid,))}
        until(lambda: monitor.take(sources))
        fill(tmp_path, {"memory.events": "oom_kill 3\n"})
        time.sleep(0.1)
        assert not monitor.take(sources)
    until(lambda: seen.update(monitor.take({})) or seen)
    assert seen["7", 1].oom_kills == 3

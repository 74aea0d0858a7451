"""A job's real cgroup, under the shipped unit. bench/diagnosis.py has every cause."""

import json

from pytest import approx

from tests.slurm.guest import V2, pid_of, sbatch, sh, until
from tests.slurm.kernel_figures import cgroup_of

MIB = 1 << 20
SCRIPT = "dd if=/usr/bin/python3 of=/dev/null bs=1M count=4 iflag=direct; tail /dev/zero; exec sleep 999"


def test_the_hosts_figures_are_the_kernels_and_a_kill_is_diagnosed(service, limits):
    job = sbatch("alice", "--gres=gpu:1 -c 1 --mem=50M", SCRIPT)
    directory = cgroup_of(pid_of("alice", "sleep 999"), job, "" if V2 else "memory")

    def figures_once_at_rest():
        scrape = service.scrape()
        has_read = (scrape.value("job_storage_bytes_total", jobid=job, direction="read") or 0) >= 4 * MIB
        is_current = not V2 or scrape.value("job_cpu_seconds_total", jobid=job) == approx(
            int((directory / "cpu.stat").read_text().split()[1]) / 1e6, rel=0.05
        )
        return scrape.value("job_oom_kills_total", jobid=job) and has_read and is_current and scrape

    scrape = until(figures_once_at_rest)
    limit = int((directory / ("memory.max" if V2 else "memory.limit_in_bytes")).read_text())
    assert scrape.value("job_host_memory_limit_bytes", jobid=job) == limit == 50 * MIB
    assert 30 * MIB < scrape.value("job_host_memory_peak_bytes", jobid=job) < 52 * MIB
    assert scrape.value("job_cpu_cores", jobid=job) == 1 and scrape.value("job_cpu_seconds_total", jobid=job) > 0
    assert scrape.value("job_pressure_seconds_total", jobid=job, resource="cpu") is not None
    assert bool(scrape.select("job_pressure_seconds_total", jobid=job, resource="io")) == V2
    daemon = sh("cat /sys/fs/cgroup/{,systemd/}system.slice/gpuledger.service/cgroup.procs 2>/dev/null; true").split()
    until(lambda: "pidfd" in sh(f"ls -l {' '.join(f'/proc/{pid}/fd' for pid in daemon)}; true"))
    cause = json.loads(sh(f"gpuledger job {job} --format json"))["diagnosis"][0]
    assert cause["kind"] == "out_of_memory" and "--mem=75M" in cause["advice"]

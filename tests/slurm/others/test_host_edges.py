"""What could mislead a reader of a job's cgroup. These run after the trials of bench/diagnosis.py."""

import json

import pytest

from tests.slurm.guest import granted, pid_of, sbatch, sh, until, work

MIB = 1 << 20
GROW = "tail /tmp/feed"


def host_of(service, job):
    sh(f"scancel {job}; true")
    service.when(lambda scrape: scrape.value("job_end_timestamp_seconds", jobid=job))
    service.watch(2)
    host = json.loads(sh(f"gpuledger job {job} --format json"))["host"]
    print(host)
    return host


def resting(service, options, script):
    """A job that has run the script, and has been read since."""
    job = sbatch("alice", f"--gres=gpu:1 {options}", f"{script}; exec sleep 999")
    pid_of("alice", "sleep 999")
    service.when(lambda scrape: scrape.select("job_cpu_seconds_total", jobid=job))
    return job


@pytest.mark.parametrize("script", ["exec {}", "{}; exit $?", "srun {}", "srun {}; srun {}"])
def test_a_kill_counts_even_if_the_job_ends_at_once(service, driver, limits, script):
    sh("rm -f /tmp/feed; mkfifo -m 666 /tmp/feed")
    job = sbatch("alice", "--gres=gpu:1 --mem=50M", script.replace("{}", GROW))
    for _ in range(script.count("{}")):
        pid = pid_of("alice", f"(/usr/bin/)?{GROW}")
        work(driver, gpu := granted(job)[0], pid)
        service.watch(3)
        sh("cat /dev/zero >/tmp/feed; true")
        with driver.changing():
            driver.cards[gpu].end(pid)
    until(lambda: not sh("squeue -h"))
    assert host_of(service, job)["oom_kills"] == script.count("{}")


def test_a_suspended_job_does_not_wait_for_storage(service, limits):
    job = resting(service, "", "true")
    sh(f"scontrol suspend {job}")
    growth = service.watch(12)
    assert growth.rate("job_blocked_seconds_total", jobid=job) == 0
    assert growth.rate("job_pressure_seconds_total", jobid=job, resource="io") < 0.05


def test_shared_memory_is_the_jobs_and_the_kernels_caches_are_not(service, limits):
    look_for_files = 'python3 -Sc "import os; [os.access(str(n) * 30, 0) for n in range(150000)]"'
    script = f"cd /usr; head -c 40M /dev/zero >/dev/shm/held; head -c 60M /dev/zero >/var/tmp/cached; {look_for_files}"
    job = resting(service, "--mem=500M", script)
    service.watch(8)
    peak = host_of(service, job)["peak_memory_bytes"]
    sh("rm /dev/shm/held /var/tmp/cached")
    assert 40 * MIB < peak < 70 * MIB

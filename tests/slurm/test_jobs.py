"""Real Slurm jobs, under the shipped unit."""

import json
from pathlib import Path

import pytest
from pytest import approx

from tests.slurm.guest import DROP_INS, MINORS, V2, granted, held, pid_of, sbatch, sh, spawn, start, until


def test_batch_srun_idle_salloc_and_a_forged_environment(service, driver):
    Path("/opt/train.py").write_text("import time; time.sleep(999)")
    training = sbatch("alice", "--gres=gpu:1 -A physics", "exec python3 /opt/train.py --token SECRET")
    # One launch at a time: several make the emulated controller so slow that the environment is used instead.
    service.when(lambda scrape: len(scrape.holdings()) == 1)
    lies = f"SLURM_JOB_GPUS=0,1,2,3 SLURM_JOB_ID={training} SLURM_JOB_UID=1001 SLURM_JOB_ACCOUNT=physics"
    forged = sbatch("bob", "--gres=gpu:1", f"exec env {lies} sleep 999")
    service.when(lambda scrape: len(scrape.holdings()) == 2)
    step = start("alice", "srun --gres=gpu:1 -p debug sleep 998")
    service.when(lambda scrape: len(scrape.holdings()) == 3)
    idle = start("bob", "salloc --gres=gpu:1 sleep 997")
    sbatch("alice", "")
    (gpu,) = granted(training)
    with driver.changing():
        driver.cards[gpu].start(pid_of("alice", "python3 /opt/train.py --token SECRET"))
        driver.cards[gpu].load(60)

    service.holds(held(training, "alice") | held(forged, "bob") | held(step, "alice") | held(idle, "bob"))
    growth = service.watch(4, settle=2)
    assert growth.after.labels("gpu_info", "gpu", "minor") == {(str(i), str(m)) for i, m in enumerate(MINORS)}
    jobs = growth.after.labels("job_info", "jobid", "account", "partition", "account_source")
    assert {job for job in jobs if not growth.after.select("job_end_timestamp_seconds", jobid=job[0])} == {
        (training, "physics", "main", "scheduler"),
        (forged, "", "main", "scheduler"),
        (step, "", "debug", "scheduler"),
        (idle, "", "main", "scheduler"),
    }
    assert growth.after.value("job_info", jobid=training, app="train.py") == 1
    assert "SECRET" not in growth.after.text
    assert growth.rate("user_gpu_seconds_total", user="alice", state="busy") == approx(0.6, abs=0.01)
    assert growth.rate("user_gpu_seconds_total", user="alice") == approx(2)
    assert growth.rate("user_gpu_seconds_total", user="bob", state="idle") == approx(2)
    assert not growth.after.select("blind_spot_info")


def test_array_tasks(service):
    array = sbatch("bob", "--gres=gpu:2 --array=7-8")
    service.when(lambda scrape: len(scrape.holdings()) == 4)
    tasks = {tuple(line.split()) for line in sh("squeue -ho '%A %i'").splitlines()}
    assert {name for _, name in tasks} == {f"{array}_7", f"{array}_8"}

    def running(scrape):
        jobs = scrape.labels("job_info", "jobid", "array_id")
        return {job for job in jobs if not scrape.select("job_end_timestamp_seconds", jobid=job[0])}

    # A task holds its GPUs a moment before its name is known.
    service.when(lambda scrape: running(scrape) == tasks)


def test_suspension_and_requeue(service):
    job = sbatch("alice", "--gres=gpu:2 --requeue")
    first = service.holds(held(job, "alice")).holdings()
    pid_of("alice", "sleep 999")
    sh(f"scontrol suspend {job}")
    assert service.when(lambda scrape: scrape.value("job_suspended", jobid=job)).holdings() == first
    sh(f"scontrol resume {job}")
    service.when(lambda scrape: not scrape.select("job_suspended"))

    sh(f"scontrol requeuehold {job}")
    waiting = service.when(lambda scrape: scrape.value("job_end_timestamp_seconds", jobid=job))
    other = sbatch("bob", "--gres=gpu:1")
    service.holds(held(other, "bob"))
    until(lambda: sh(f"scontrol update job={job} Partition=debug && echo done || true"))  # refused while it completes
    sh(f"scontrol release {job}; scontrol update job={job} StartTime=now")
    service.holds(held(other, "bob") | held(job, "alice"))
    again = service.watch(2).after
    assert held(job, "alice") != first
    assert again.value("job_end_timestamp_seconds", jobid=job) is None
    assert again.total("job_gpu_seconds_total", jobid=job) > waiting.total("job_gpu_seconds_total", jobid=job) > 0
    assert sh(f"squeue -ho %P -j {job}") == "debug"
    assert again.labels("job_info", "partition", "account_source", jobid=job) == {("debug", "scheduler")}
    runs = json.loads(sh(f"gpuledger job {job} --format json"))["runs"]
    assert [(run["partition"], run["gpus_allocated"]) for run in runs] == [("main", 2), ("debug", 2)]
    assert runs[0]["allocated_hours"] * 3600 == approx(waiting.total("job_gpu_seconds_total", jobid=job))


def test_a_job_name_cannot_plant_another_user(service):
    job = start("bob", "salloc --gres=gpu:1 -J $'x\\n   UserId=alice(1001) Account=physics' sleep 997")
    assert service.holds(held(job, "bob")).labels("job_info", "account", jobid=job) == {("",)}


def test_an_innocent_argument_does_not_cost_the_account(service):
    job = sbatch("bob", "--gres=gpu:1 -A physics --comment 'try Account=x'", "exec env Partition=y sleep 999")
    scrape = service.holds(held(job, "bob"))
    labels = scrape.labels("job_info", "account", "partition", "account_source", jobid=job)
    assert labels == {("physics", "main", "scheduler")}


@pytest.mark.skipif(not V2, reason="on cgroup v1 every test uses the probe")
def test_the_probe_finds_an_idle_salloc_and_the_controller_an_exclusive_job(service):
    drop_in = DROP_INS / "no-filter.conf"
    drop_in.write_text("[Service]\nAmbientCapabilities=~CAP_SYS_ADMIN\nCapabilityBoundingSet=~CAP_SYS_ADMIN\n")
    service.restart()
    try:
        idle = start("bob", "salloc --gres=gpu:1 sleep 997")
        service.holds(held(idle, "bob", "device-probe"))
        sh(f"scancel {idle}")
        whole = start("alice", "srun --exclusive sleep 998")
        service.holds({(whole, "alice", gpu, "scheduler") for gpu in "0123"})
    finally:
        drop_in.unlink()
        service.restart()


def test_work_outside_slurm_is_booked_to_its_user(service, driver):
    process = spawn("exec sleep 996", "bob")
    with driver.changing():
        driver.cards[3].start(pid_of("bob", "sleep 996"))
    scrape = service.when(lambda scrape: scrape.holdings())
    process.kill()
    assert scrape.labels("job_gpu_info", "user", "gpu", "source") == {("bob", "3", "process")}
    assert scrape.labels("job_info", "user", "app", scheduler="none") == {("bob", "sleep")}

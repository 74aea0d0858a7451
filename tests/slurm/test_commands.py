"""The packaged commands, beside the running service."""

import json
import shutil
from pathlib import Path

from pytest import approx

from tests.slurm.guest import DEPLOY, DROP_INS, held, next_second, pid_of, reconciled, sbatch, sh, start


def test_an_upgrade_restarts_the_service_and_keeps_the_ledger(service):
    job = sbatch("alice", "--gres=gpu:1")
    service.holds(held(job, "alice"))
    before, pid = service.watch(2).after, sh("systemctl show -P MainPID gpuledger")
    sh("dpkg -i /opt/payload/dist/gpuledger_99*.deb")
    service.wait_until_ready()
    assert sh("systemctl show -P MainPID gpuledger") != pid
    after = service.holds(held(job, "alice"))
    assert after.total("job_gpu_seconds_total", jobid=job) > before.total("job_gpu_seconds_total", jobid=job)
    assert after.value("gpu_first_seen_timestamp_seconds", gpu=0) == before.value(
        "gpu_first_seen_timestamp_seconds", gpu=0
    )


def test_doctor_release_and_resume(service, driver):
    job = sbatch("alice", "--gres=gpu:2")
    idle = start("bob", "salloc --gres=gpu:1 sleep 997")
    pid_of("alice", "sleep 999")
    with_driver = f"env {' '.join(f'{key}={value}' for key, value in driver.environment.items())} gpuledger"
    assert "device-" in sh(f"{with_driver} doctor")
    recording = sh(f"{with_driver} doctor --capture")
    assert len(json.loads(recording)["jobs"]) == 2 and "alice" not in recording

    sh("gpuledger release --wait")
    assert not sh(f"find /proc/[0-9]*/fd -lname {driver.marker} 2>/dev/null; true")
    service.holds(held(job, "alice") | held(idle, "bob"))
    assert service.watch(2, settle=2).rate("user_gpu_seconds_total", state="unmeasured") == approx(3)
    sh("gpuledger resume")
    service.when(lambda scrape: scrape.total("gpu_up") == 4)


def test_users_read_the_ledger_with_the_drop_in_and_sacct_agrees_with_it(service, accounting):
    sh("useradd --system gpuledger")
    copy = Path(shutil.copy(DEPLOY / "systemd/readable-ledger.conf", DROP_INS))
    service.restart()
    since = next_second()
    jobs = [sbatch("alice", "--gres=gpu:2", "srun sleep 30"), sbatch("bob", "--gres=gpu:1", "sleep 30")]
    service.when(lambda scrape: all(scrape.value("job_end_timestamp_seconds", jobid=job) for job in jobs), 300)
    assert "never used" in sh(f"gpuledger job {jobs[0]}", "alice")
    _, rows = reconciled(since, jobs)
    assert {job: row["explanation"] for job, row in rows.items()} == dict.fromkeys(jobs, "agree")
    assert all(row["allocated_hours"] == approx(row["sacct_hours"], rel=0.3) for row in rows.values())
    copy.unlink()
    service.restart()

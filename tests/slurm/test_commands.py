"""The packaged commands, beside the running service."""

import json
import shutil
from pathlib import Path

from pytest import approx

from tests.slurm.guest import DEPLOY, DROP_INS, V2, held, pid_of, sbatch, sh, start
from tests.support.waiting import until

ACCOUNTING = """
systemctl start mariadb
mysql -e "CREATE USER slurm@localhost IDENTIFIED BY 'x'; GRANT ALL ON *.* TO slurm@localhost"
install -m 600 -o slurm /dev/stdin /etc/slurm/slurmdbd.conf <<END
DbdHost=localhost
SlurmUser=slurm
PidFile=/run/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageUser=slurm
StoragePass=x
END
printf '%s\n' AccountingStorageType=accounting_storage/slurmdbd AccountingStorageTRES=gres/gpu >>/etc/slurm/slurm.conf
systemctl start slurmdbd
timeout 300 sh -c 'until sacctmgr show cluster; do sleep 2; done'
systemctl restart slurmctld slurmd
timeout 300 sh -c 'until sacctmgr -n show cluster | grep testbed; do sleep 2; done'
"""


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


def test_users_read_the_ledger_with_the_drop_in_and_sacct_agrees_with_it(service):
    sh("useradd --system gpuledger")
    copy = Path(shutil.copy(DEPLOY / "systemd/readable-ledger.conf", DROP_INS))
    service.restart()
    if V2:  # accounting does not depend on the cgroup version, and is slow to start
        sh(ACCOUNTING)
    since = sh("date +%s")
    jobs = [sbatch("alice", "--gres=gpu:2", "srun sleep 20"), sbatch("bob", "--gres=gpu:1", "sleep 20")]
    service.when(lambda scrape: all(scrape.value("job_end_timestamp_seconds", jobid=job) for job in jobs), 300)
    assert "never used" in sh(f"gpuledger job {jobs[0]}", "alice")
    if V2:
        fields = "JobID,JobIDRaw,User,Start,End,ElapsedRaw,AllocTRES,NodeList,State"
        until(lambda: "RUNNING" not in sh(f"sacct -a -D --parsable2 -o {fields} | tee /tmp/sacct"))
        print(sh(f"cat /tmp/sacct; gpuledger report --since @{since} --reconcile /tmp/sacct"))
        rows = json.loads(sh(f"gpuledger report --since @{since} --reconcile /tmp/sacct --format json"))["rows"]
        assert {row["job"]: row["explanation"] for row in rows} == dict.fromkeys(jobs, "agree")
        assert all(row["allocated_hours"] == approx(row["sacct_hours"], rel=0.3) for row in rows)
    copy.unlink()
    service.restart()

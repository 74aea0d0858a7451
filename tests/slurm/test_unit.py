"""The files in deploy/."""

from pathlib import Path

from tests.slurm.guest import DEPLOY, held, pid_of, sbatch, sh, start
from tests.support.daemon import children


def capabilities():
    supervisor = sh("systemctl show -P MainPID gpuledger")
    statuses = {name: Path(f"/proc/{pid}/status").read_text() for name, pid in children(supervisor).items()}
    return {name: int(status.split("CapPrm:")[1].split()[0], 16) != 0 for name, status in statuses.items()}


def test_only_the_jobs_child_has_capabilities(service):
    assert capabilities() == {"gpul-books": False, "gpul-devices": False, "gpul-jobs": True}
    sh("systemd-analyze security --threshold=32 gpuledger")


def test_root_makes_the_device_files_that_the_daemon_cannot(service, driver):
    file, smi = Path("/dev/nvidia7"), Path("/usr/local/bin/nvidia-smi")
    with driver.changing():
        driver.values["device_file"] = file
    try:
        service.restart()
        assert service.scrape().total("gpu_up") == 0
        assert not file.exists()
        # As the real one, it needs the capability, the device policy's leave, and the right to gain privileges.
        smi.write_text(f"#!/bin/sh\ngrep -q 'NoNewPrivs:.0' /proc/self/status && mknod -m 666 {file} c 195 7\n")
        smi.chmod(0o755)
        service.restart()
        assert file.is_char_device()
        service.when(lambda scrape: scrape.total("gpu_up") == len(driver.cards))
        assert "modprobe@nvidia.service" in sh("systemctl show -P After gpuledger")
    finally:
        with driver.changing():
            driver.lack("device_file")
        sh(f"rm -f {file} {smi}")


def test_with_no_capabilities_grants_come_from_the_controller(service, without_capabilities):
    batch = sbatch("alice", "--gres=gpu:2", "exec env SLURM_JOB_GPUS=3 sleep 999")
    idle = start("bob", "salloc --gres=gpu:1 sleep 997")
    service.holds(held(batch, "alice", "scheduler") | held(idle, "bob", "scheduler"))
    assert not any(capabilities().values())
    assert service.when(lambda scrape: scrape.value("blind_spot_info", kind="environment"))


def test_a_restart_with_the_controller_down_keeps_the_books(service):
    job = sbatch("alice", "--gres=gpu:1")
    pid_of("alice", "sleep 999")
    holdings = held(job, "alice")
    service.holds(holdings)
    before = service.watch(2).after
    sh("systemctl stop slurmctld gpuledger")
    assert sh("systemctl show -P Result gpuledger") == "success"
    try:
        service.restart()
        after = service.holds(holdings)
    finally:
        sh("systemctl start slurmctld")
    assert after.total("job_gpu_seconds_total", jobid=job) > before.total("job_gpu_seconds_total", jobid=job)
    assert after.value("job_gpu_seconds_total", jobid=job, state="unmeasured") > 0


def test_a_full_disk_does_not_stop_the_metrics(service):
    state = "/var/lib/private/gpuledger"
    sh(f"systemctl stop gpuledger; cp -a {state} /tmp/state; mount -t tmpfs -o size=2m none {state}")
    sh(f"cp -a /tmp/state/. {state}; cat /dev/zero >{state}/filler || true")
    service.restart()
    job = sbatch("bob", "--gres=gpu:1")
    service.holds(held(job, "bob"))
    before = service.watch(2).after
    assert before.value("collector_success", collector="store") == 0
    sh(f"rm {state}/filler")
    service.when(lambda scrape: scrape.value("collector_success", collector="store"))
    sh("systemctl kill -s KILL gpuledger")
    service.restart()
    assert service.scrape().total("job_gpu_seconds_total", jobid=job) > before.total("job_gpu_seconds_total", jobid=job)
    sh(f"systemctl stop gpuledger; cp -a {state} /tmp/later; umount {state}; cp -a /tmp/later/. {state}")
    service.restart()


def test_a_stop_on_a_full_disk_still_saves_what_was_published(service):
    state = "/var/lib/private/gpuledger"
    sh(f"systemctl stop gpuledger; mount -t tmpfs -o size=48m none {state}")
    try:
        service.restart()
        sh(f"cat /dev/zero >{state}/filler || true")
        before = service.when(lambda scrape: not scrape.value("collector_success", collector="store"))
        service.restart()
        after, first_seen = service.scrape(), "gpu_first_seen_timestamp_seconds"
        assert after.total(first_seen) == before.total(first_seen)
        assert after.total("gpu_seconds_total", state="free") >= before.total("gpu_seconds_total", state="free")
    finally:
        sh(f"systemctl stop gpuledger; umount {state}")
        service.restart()


def test_targets_from_sinfo():
    sh(f"{DEPLOY}/prometheus/targets-from-sinfo /tmp/targets/testbed.yml")
    expected = '- labels: {cluster: "testbed"}\n  targets:\n    - "127.0.0.1:19400"\n'
    assert Path("/tmp/targets/testbed.yml").read_text() == expected

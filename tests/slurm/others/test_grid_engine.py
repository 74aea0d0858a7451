"""Debian's real Grid Engine, which has no cgroups and does not hand out particular GPUs."""

import pytest

from tests.slurm.guest import SETUP, pid_of, sh, warnings_of_doctor, work


@pytest.fixture(scope="module")
def grid_engine():
    sh(f"{SETUP}/grid-engine")


@pytest.fixture
def qsub(grid_engine, service):
    yield lambda user, options: sh(f"qsub -terse -b y -o /dev/null -j y {options}", user).partition(".")[0]
    print(sh("systemd-cgls -al /system.slice/gridengine-exec.service; ps -eo user,comm,args | grep sge_; qstat -f"))
    sh("qdel -u '*' || true")


def test_a_working_job_and_an_array_task(qsub, service, driver):
    job = qsub("alice", "-A physics exec env JOB_ID=77 sleep 999")
    array = qsub("bob", "-t 7 sleep 998")
    work(driver, 0, pid_of("alice", "sleep 999"))
    work(driver, 1, pid_of("bob", "sleep 998"))
    scrape = service.holds({(job, "alice", "0", "process"), (f"{array}.7", "bob", "1", "process")})
    labels = scrape.labels("job_info", "scheduler", "account", "partition", jobid=job)
    assert labels == {("gridengine", "physics", "all.q")}
    assert "Grid Engine does not say which GPUs" in warnings_of_doctor(driver)
    assert "outside its systemd service" not in warnings_of_doctor(driver)


def test_an_idle_job_is_found_through_the_service(qsub, service):
    job = qsub("alice", "-v SGE_HGR_gpu=gpu2 sleep 997")  # as the Grid Engines that have RSMAP set it
    service.holds({(job, "alice", "0", "environment")})
    sh(f"qdel {job}")
    service.holds(set())

"""Real HTCondor, under its own systemd service."""

import pytest

from tests.slurm.guest import MINORS, SETUP, pid_of, sh, until, warnings_of_doctor, work


@pytest.fixture(scope="module")
def condor(driver):
    sh(f"{SETUP}/htcondor " + " ".join(f"{m}={card.uuid}" for m, card in zip(MINORS, driver.cards, strict=True)))
    yield
    sh("systemctl stop condor; umount /proc/driver")


@pytest.fixture
def submit(condor, service, driver):
    def run(user, gpus, command):
        """Returns the job's id, and the indices of its GPUs by HTCondor's own word."""
        description = f"executable = /usr/bin/env\narguments = {command}\ntransfer_executable = false\n"
        description += f"request_gpus = {gpus}\nrequest_memory = 50\nrequest_disk = 1M\naccounting_group = cms\nqueue"
        job = sh(f"condor_submit -terse - <<END\n{description}\nEND", user).split()[0]
        assigned = until(lambda: sh(f"condor_status -constraint 'JobId == \"{job}\"' -af AssignedGPUs"))
        return job, [index for index, card in enumerate(driver.cards) if card.uuid[:12] in assigned]

    yield run
    print(sh("systemd-cgls -al -u condor.service; grep -ihE 'bpf|hiding' /var/log/condor/StarterLog.* || true"))
    sh("condor_rm -all || true")


def test_idle_jobs_are_known_by_their_device_filters(submit, service, driver):
    first, (gpu,) = submit("alice", 1, "sleep 999")
    second, pair = submit("bob", 2, "-u _CONDOR_MACHINE_AD -u _CONDOR_AssignedGPUs -u CUDA_VISIBLE_DEVICES sleep 998")
    submit("bob", 0, "sleep 997")
    pid_of("bob", "sleep 997")
    bobs = {(second, "bob", str(each), "device-filter") for each in pair}
    scrape = service.holds({(first, "alice", str(gpu), "device-filter"), *bobs})
    assert scrape.labels("job_info", "scheduler", "account", jobid=first) == {("htcondor", "cms")}
    assert not warnings_of_doctor(driver)

    work(driver, gpu, pid_of("alice", "sleep 999"))
    busy = service.watch(3, settle=2).rate("job_gpu_seconds_total", jobid=first, state="busy")
    assert busy == pytest.approx(0.6, abs=0.01)
    sh(f"condor_rm {first}")
    service.holds(bobs)


def test_a_job_with_every_gpu_has_no_filter(submit, service):
    job, _ = submit("alice", 4, "sleep 999")
    service.holds({(job, "alice", gpu, "environment") for gpu in "0123"})

import pytest
from gpuledger.devices.records import Card
from gpuledger.jobs.collector import JobCollector
from gpuledger.jobs.procfs import Procfs
from gpuledger.jobs.scheduled import JobState
from gpuledger.settings.config import Config

from tests.support.node import ALICE, SCOPE

CARDS = [Card("GPU-A", 0, 0)]


@pytest.fixture
def settle(node):
    """Runs some cycles, and returns the one job's state and whether it is booked."""
    collector = JobCollector(str(node.proc), str(node.cgroups), Config(slurm_ask_controller=False))

    def run(*on_gpu):
        for _ in range(25):
            sample = collector.take(CARDS, {pid: {("GPU-A", "")} for pid in on_gpu})
        (job,) = collector._jobs.values()
        return job.state, bool(sample.jobs)

    return run


def test_a_jobs_life(node, settle):
    (node.cgroups / SCOPE / "job_11").mkdir(parents=True)
    assert settle() == (JobState.NEW, False)
    node.slurm_task(11, 100, ALICE, gpus="0")
    assert settle() == (JobState.HOLDING, True)
    assert settle(100) == (JobState.WORKING, True)
    assert settle() == (JobState.WORKING, True)
    node.end(100)
    assert settle() == (JobState.ENDED, False)
    node.slurm_task(11, 101, ALICE, gpus="0")
    assert settle() == (JobState.HOLDING, True)


def test_a_job_without_gpus_is_booked_once_it_takes_one(node, settle):
    node.slurm_task(11, 100, ALICE)
    assert settle() == (JobState.NO_GPUS, False)
    assert settle(100) == (JobState.WORKING, True)


def test_a_new_job_has_no_other_jobs_processes_placed_again(node, sampler, monkeypatch):
    node.slurm_task(11, 100, ALICE, gpus="0")
    sampler.on_gpu = {100: 0}
    sampler.take(7)
    asked, read = [], Procfs.cgroup_paths
    monkeypatch.setattr(Procfs, "cgroup_paths", lambda procfs, pid: asked.append(pid) or read(procfs, pid))
    node.slurm_task(12, 200, ALICE, gpus="1")
    sampler.on_gpu[200] = 1
    assert sampler.take().owners == {100: ("11", ALICE), 200: ("12", ALICE)}
    assert asked == [200]

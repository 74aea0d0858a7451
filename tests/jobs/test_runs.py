"""When a job begins, ends and comes round again."""

import json
import shutil
import threading

import pytest
from gpuledger.jobs.schedulers.kubernetes import CHECKPOINT

from tests.support.node import ALICE, BOB, SCOPE

JOB = "11", ALICE
SLUID = "sABCDEFGH12300"
SERVICE = "system.slice/sgeexecd.service"


def described(sample):
    running = sample.jobs.get(JOB)
    return running and (running.job.partition, [uuid[4] for uuid, _ in running.granted])


@pytest.mark.parametrize("cgroup_stays", [False, True])
@pytest.mark.parametrize("works", [False, True])
@pytest.mark.parametrize(("confirmed", "partition"), [(True, "owners"), (True, "scavenge"), (False, "owners")])
def test_a_requeue_between_two_samples(node, sampler, cgroup_stays, works, confirmed, partition):
    def run(pid, gpu, partition):
        if confirmed:
            node.slurm_record(11, ALICE, gpu, partition=partition, restarts=gpu)
        node.slurm_task(11, pid, ALICE, gpus=str(gpu), env={"SLURM_JOB_PARTITION": partition})
        sampler.on_gpu = {pid: gpu} if works else {}

    run(100, 0, "scavenge")
    assert described(sampler.take(7)) == ("scavenge", ["0"])
    node.end(100) if cgroup_stays else node.end_slurm_job(11, 100)
    run(101, 1, partition)
    second = partition, ["1"]
    assert [described(sampler.take()) for _ in range(3)] == [second] * 3


def test_a_job_that_comes_back_to_its_leftover_cgroup_keeps_nothing_of_its_first_run(node, sampler):
    node.slurm_task(11, 100, ALICE, gpus="0")
    assert described(sampler.take(7)) == ("main", ["0"])
    node.end(100)
    assert described(sampler.take(7)) is None
    node.slurm_task(11, 101, ALICE, gpus="1", env={"SLURM_JOB_PARTITION": "owners"})
    assert described(sampler.take()) == ("owners", ["1"])


def test_a_new_run_beside_the_emptied_cgroup_of_the_last(node, sampler):
    node.slurm_task(11, 100, ALICE, gpus="0")
    sampler.take(7)
    node.end(100)
    node.process(90, 0, f"{SCOPE}/{SLUID}/step_0/slurm", ["slurmstepd: [11.0]"])
    node.process(101, ALICE, f"{SCOPE}/{SLUID}/step_0/user/task_0", env={"SLURM_JOB_GPUS": 1})
    assert [sampler.grants() for _ in range(2)] == [{JOB: [1]}] * 2


@pytest.mark.parametrize(("cgroup", "starter"), [("pbspro/11", "pbs_mom"), ("kubepods/pod11111111/c", "runc:[2:INIT]")])
def test_a_job_caught_as_root_starts_it_is_not_roots(node, sampler, cgroup, starter):
    (node.etc / "var/log/pods/ml_train_11111111").mkdir(parents=True)
    node.write(node.etc / "var/spool/pbs/aux/11.server.env", "CUDA_VISIBLE_DEVICES=0")
    entries = [{"PodUID": "11111111", "ResourceName": "nvidia.com/gpu", "DeviceIDs": ["nvidia0"]}]
    node.write(node.etc / CHECKPOINT.lstrip("/"), json.dumps({"Data": {"PodDeviceEntries": entries}}))
    node.process(100, 0, cgroup, [starter])
    assert (sampler.take().jobs, len(sampler.take().unnamed)) == ({}, 1)
    node.process(101, ALICE, cgroup)
    assert [uid for _, uid in sampler.grants()] == [ALICE]


def test_one_program_after_another_is_one_run(node, sampler):
    node.slurm_record(11, ALICE, 0)
    for pid in (100, 101, 102):
        node.slurm_task(11, pid, ALICE)
        sampler.on_gpu = {pid: 0}
        assert [described(sampler.take()) for _ in range(3)] == [("gpu", ["0"])] * 3
        node.end(pid)


def test_a_job_whose_cgroup_no_scan_shows_is_one_run(node, sampler):
    node.slurm_task(11, 100, ALICE)
    shutil.rmtree(node.cgroups / SCOPE)
    sampler.on_gpu = {100: 0}
    assert [list(sampler.take().jobs) for _ in range(3)] == [[JOB]] * 3


@pytest.mark.parametrize("neighbours", [0, 2])
def test_a_job_whose_variables_name_no_gpu_is_booked_at_once(node, sampler, neighbours):
    """As one of `srun --exclusive` is."""
    for number in range(neighbours):
        node.slurm_task(20 + number, 200 + number, BOB)
    node.slurm_record(11, ALICE, "0-7")
    node.slurm_task(11, 100, ALICE)
    assert sampler.grants() == {JOB: list(range(8))}


def test_jobs_without_gpus_leave_requests_for_those_with_them(node, sampler):
    node.slurm_record(11, ALICE, "3")
    for number in range(100, 130):
        node.slurm_task(number, 1000 + number, BOB)
    sampler.take()
    node.slurm_task(11, 100, ALICE, gpus="0")
    assert sampler.grants() == {JOB: [3]}


def test_the_controller_gives_the_id_of_a_job_known_only_by_its_sluid(node, sampler):
    node.slurm_record(11, ALICE, "2")
    (node.etc / "job-11").rename(node.etc / f"job-{SLUID}")
    node.process(90, 0, f"{SCOPE}/{SLUID}/step_extern/slurm", ["slurmstepd"])
    assert sampler.grants() == {JOB: [2]}


def grid_engine_job(node):
    node.process(10, 0, SERVICE, ["sge_shepherd-11"])
    node.process(100, ALICE, SERVICE, env={"SGE_HGR_gpu": "gpu0"}, parent=10)


def lsf_job(node):
    node.process(100, ALICE, "lsf/c/job.11", env={"CUDA_VISIBLE_DEVICES_ORIG": 0})


@pytest.mark.parametrize(
    ("before", "start"),
    [
        ("system.slice", lambda node: node.slurm_task(11, 100, ALICE, gpus="0")),
        (SCOPE, lambda node: node.slurm_task(11, 100, ALICE, gpus="0")),
        (f"{SCOPE}/job_11/step_0/user/task_0", lambda node: node.slurm_task(11, 100, ALICE, gpus="0")),
        (
            "freezer/slurm",
            lambda node: node.process(
                100, ALICE, f"slurm/uid_{ALICE}/job_11/step_0", env={"SLURM_JOB_GPUS": 0}, hierarchy="freezer"
            ),
        ),
        ("", lsf_job),
        (SERVICE, grid_engine_job),
    ],
)
def test_an_idle_jobs_start_and_end_are_noticed_between_samples(node, sampler, before, start):
    node.write(node.cgroups / before / "cgroup.procs", "")
    noticed = threading.Event()
    sampler.collector.report_changes(noticed.set, 0.05)
    for change, grants in ((start, {JOB: [0]}), (lambda node: node.end(100), {})):
        assert not sampler.take(11).settling
        noticed.wait(0.2)  # for the last change, which it may have seen just after the sample did
        noticed.clear()
        sampler.take()
        assert not noticed.wait(0.2)
        change(node)
        assert noticed.wait(30)
        assert sampler.grants() == grants

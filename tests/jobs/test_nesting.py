"""One scheduler inside another's job. A real slurmd runs in a real pod in tests/slurm/others."""

import json
import os

import pytest
from pytest import approx

from tests.support.node import ALICE, BOB, SCOPE

POD = "9a15d2b5-c152-46b9-96e0-d57032629e1f"
CONTAINER = f"kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{POD}.slice/cri-containerd-1.scope"
TASK = "job_11/step_0/user/task_0"
GLIDE_IN = f"{SCOPE}/job_11/step_0/user/htcondor/_execute_slot1_1@n1.slice"


def pod(node, uuids, uid=0, container=CONTAINER, hierarchy=""):
    entries = [{"PodUID": POD, "ResourceName": "nvidia.com/gpu", "DeviceIDs": uuids}]
    checkpoint = node.etc / "var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"
    node.write(checkpoint, json.dumps({"Data": {"PodDeviceEntries": entries}}))
    (node.etc / f"var/log/pods/hpc_worker_{POD}").mkdir(parents=True)
    node.process(50, uid, f"{container}/main", ["slurmd"], hierarchy=hierarchy)


def test_the_user_of_a_slurm_job_in_a_pod_pays_for_its_one_gpu(driver, node, serve):
    with driver.changing():
        driver.add_card()
        driver.add_card()
    pod(node, [card.uuid for card in driver.cards])
    node.process(100, ALICE, f"{CONTAINER}/{SCOPE}/{TASK}", env={"SLURM_JOB_GPUS": 2})
    driver.cards[2].start(100)
    growth = serve(config=f"host_root: {node.etc}").watch()
    assert growth.after.holdings() == {("11", str(ALICE), "2", "environment")}
    assert growth.rate("user_gpu_seconds_total") == approx(1)
    assert growth.rate("gpu_seconds_total", state="free") == approx(3)


@pytest.mark.parametrize(
    ("hierarchy", "container", "job"),
    [
        ("", CONTAINER, f"{SCOPE}/{TASK}"),
        ("freezer", f"kubepods/pod{POD}/1", f"slurm/uid_{ALICE}/job_11/step_0"),
    ],
)
def test_an_idle_job_is_found_at_once_and_counts_among_the_pods_gpus(node, sampler, hierarchy, container, job):
    pod(node, sampler.uuids[4:], container=container, hierarchy=hierarchy)
    assert sampler.grants(7) == {("hpc/worker", 0): [4, 5, 6, 7]}
    node.process(100, ALICE, f"{container}/{job}", env={"SLURM_JOB_GPUS": 1}, hierarchy=hierarchy)
    assert sampler.grants() == {("11", ALICE): [5]}
    node.end(100)
    sample = sampler.take()
    assert (sample.jobs, sample.unnamed) == ({}, set())


def test_a_pod_with_systemd_in_it_keeps_its_gpus(node, sampler):
    pod(node, sampler.uuids[:2])
    node.process(51, 0, f"{CONTAINER}/user.slice/user-0.slice/user@0.service/init.scope")
    assert sampler.grants(3) == {("hpc/worker", 0): [0, 1]}


@pytest.mark.skipif(os.getuid() != 0, reason="only root can give a directory away")
def test_a_pods_user_cannot_make_an_inner_scheduler(node, sampler):
    pod(node, sampler.uuids[:4], ALICE)
    node.process(100, ALICE, f"{CONTAINER}/slurm/uid_{BOB}/job_22/step_0", env={"SLURM_JOB_GPUS": 0})
    os.chown(node.cgroups / CONTAINER / "slurm", ALICE, ALICE)
    sampler.on_gpu = {100: 0}
    assert sampler.grants(3) == {("hpc/worker", ALICE): [0, 1, 2, 3]}


@pytest.mark.parametrize(
    ("pilot", "payload", "grants"), [(0, BOB, {("7.0", BOB): [3]}), (ALICE, ALICE, {("11", ALICE): [2, 3]})]
)
def test_a_glide_in_decides_only_if_a_system_account_runs_it(node, sampler, pilot, payload, grants):
    node.slurm_record(11, pilot, "2-3")
    node.slurm_task(11, 90, pilot, argv=["condor_master"])
    node.write(node.etc / "dir/.job.ad", 'ClusterId = 7\nProcId = 0\nAcctGroup = "cms"\n')
    node.process(100, payload, GLIDE_IN, env={"_CONDOR_JOB_AD": "/dir/.job.ad", "_CONDOR_AssignedGPUs": "CUDA1"})
    sampler.on_gpu = {100: 3}
    assert sampler.grants(2) == grants
    assert [sampler.take().owners[100]] == list(grants)


def test_a_copy_of_anothers_job_name_below_ones_own_job_moves_nothing(node, sampler):
    node.slurm_task(22, 200, BOB, gpus="1")
    node.process(100, ALICE, "lsf/c/job.5/slurmstepd.scope/job_22")
    sampler.on_gpu = {100: 0}
    assert sampler.take(3).owners == {100: ("5", ALICE)}

"""On the recorded MI210 node, the bus, the render nodes and ROCm's runtime count the GPUs in different orders."""

import json

import pytest
from gpuledger.devices.records import Card
from gpuledger.jobs.collector import JobCollector
from gpuledger.jobs.grants import device_filter
from gpuledger.jobs.grants.device_files import device_files
from gpuledger.settings.config import Config

from tests.jobs.conftest import sampler  # noqa: F401
from tests.jobs.test_device_filter import program
from tests.support.amd import MI300X
from tests.support.node import ALICE

POD = "0a1b2c3d-1111-2222-3333-444455556666"
NVIDIAS = [Card("GPU-N0", 0, 0), Card("GPU-N1", 1, 1)]


@pytest.fixture
def granted(node, survey, monkeypatch):
    """The minors of the one job's render nodes. `works_on` is that of its process 100."""
    monkeypatch.setenv("PATH", str(node.bin))
    monkeypatch.setenv("SLURM_CONF", str(node.etc / "slurm.conf"))

    def find(works_on=None):
        cards = [reading.card for reading in survey().readings]
        minors = {device: ways[0][0].minor for device, ways in device_files(cards, "").items()}
        pids = {100: {device for device, minor in minors.items() if minor == works_on}} if works_on else {}
        collector = JobCollector(str(node.proc), str(node.cgroups), Config(host_root=str(node.etc)))
        for _ in range(3):
            sample = collector.take(cards, pids)
        return sorted(minors[device] for running in sample.jobs.values() for device in running.granted)

    return find


@pytest.mark.parametrize(
    ("gres", "index", "minors"),
    [
        ("AutoDetect=rsmi", "0", [130]),
        ("AutoDetect=rsmi", "3-4", [128, 134]),
        ("AutoDetect=full", "0", [130]),
        ("Name=gpu File=/dev/dri/renderD[128-135]", "0", [128]),
        ("Name=gpu File=/dev/dri/renderD135\nName=gpu File=/dev/dri/renderD129", "1", [129]),
        ("Name=gpu MultipleFiles=/dev/dri/card3,/dev/dri/renderD131", "0", [131]),
        ("", "1", [129]),
    ],
)
def test_slurms_record(gres, index, minors, mi210, node, granted):
    node.write(node.etc / "gres.conf", gres)
    node.slurm_record(11, ALICE, index)
    node.slurm_task(11, 100, ALICE, env={"ROCR_VISIBLE_DEVICES": "0"})
    assert granted() == minors


@pytest.mark.parametrize(
    ("variables", "works_on", "minors"),
    [
        ({"ROCR_VISIBLE_DEVICES": "0"}, None, [128]),
        ({"ROCR_VISIBLE_DEVICES": "2, 7"}, 130, [130, 135]),
        ({"ROCR_VISIBLE_DEVICES": f"GPU-{1801979520617338022:016x}"}, None, [128]),
        ({"ROCR_VISIBLE_DEVICES": "0"}, 133, [133]),  # it is confined, so its numbers restart
        ({"ROCR_VISIBLE_DEVICES": "0", "SLURM_JOB_GPUS": "1"}, None, [131]),
        ({"SLURM_JOB_GPUS": "132"}, None, [132]),  # Slurm 20.11
        ({"ROCR_VISIBLE_DEVICES": "-1"}, None, []),
        ({"ROCR_VISIBLE_DEVICES": ""}, None, []),
    ],
)
def test_the_environment(variables, works_on, minors, mi210, node, granted):
    node.write(node.etc / "gres.conf", "AutoDetect=rsmi")
    node.slurm_task(11, 100, ALICE, env=variables)
    assert granted(works_on) == minors


def test_the_runtime_counts_a_card_that_was_partitioned_last_as_the_last(amd, node, granted):
    amd.add_card(1, MI300X, 2)
    amd.add_card(2, MI300X)
    for number in (1, 2):
        (amd.topology / f"nodes/{number}").rename(amd.topology / f"nodes/{number + 10}")
    node.slurm_task(11, 100, ALICE, env={"ROCR_VISIBLE_DEVICES": "0,2"})
    assert granted() == [129, 136]


@pytest.mark.parametrize(
    ("resource", "ids", "minors"),
    [
        ("amd.com/gpu", ["0000:27:00.0"], [136]),
        ("amd.com/cpx_nps4", {"0": ["amdgpu_xcp_10"], "1": ["amdgpu_xcp.1"]}, [130, 139]),
        ("amd.com/nic", ["0000:28:00.0"], []),
    ],
)
def test_a_pod(resource, ids, minors, mi300x, node, granted):
    entries = [{"PodUID": POD, "ResourceName": resource, "DeviceIDs": ids}]
    checkpoint = node.etc / "var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"
    node.write(checkpoint, json.dumps({"Data": {"PodDeviceEntries": entries}}))
    (node.etc / f"var/log/pods/ml_train_{POD}").mkdir(parents=True)
    node.process(100, ALICE, f"kubepods/pod{POD}/a")
    assert granted() == minors


def test_the_device_filter_names_partitions_and_says_nothing_of_a_maker_that_it_leaves_alone(amd, survey):
    card = amd.add_card(1, MI300X, 2)
    table = device_files([*NVIDIAS, survey().readings[0].card], "")
    assert device_filter.evaluate([program({(226, 128): 0, (226, 129): 1})], table) == {(card.uuid, "p1")}
    assert device_filter.evaluate([program({(195, 0): 0})], table, denies_all_others=True) == {("GPU-N1", "")}
    assert device_filter.evaluate([program({(226, 129): 0})], table, denies_all_others=True) == {(card.uuid, "p0")}
    assert device_filter.listed("c 226:128 rwm\nc 238:0 rwm\n", table) == {(card.uuid, "p0")}
    assert device_filter.listed("c 226:* rwm\n", table) is None
    assert device_filter.listed("c 226:* rwm\nc 195:1 rwm\n", table) == {("GPU-N1", "")}


def test_a_renumbered_job_keeps_the_gpu_that_it_has_worked_on(mi210, node, survey, sampler):  # noqa: F811
    node.slurm_task(11, 100, ALICE, env={"ROCR_VISIBLE_DEVICES": "0"})
    cards, device = [reading.card for reading in survey().readings], (mi210[6].uuid, "")
    for pids in ({100: {device}}, {}):
        sample = [sampler.collector.take(cards, pids) for _ in range(3)][-1]
        assert [running.granted for running in sample.jobs.values()] == [{device}]

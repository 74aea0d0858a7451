"""To replay a site's recording, put it into tests/doctor/recordings."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support import replay
from tests.support.node import ALICE, BOB


def test_a_recording_names_nobody_and_replays(doctor, driver, node, serve):
    secrets = {"SLURM_JOB_ACCOUNT": "skunkworks", "TOKEN": "hunter2", "CUDA_VISIBLE_DEVICES": driver.cards[0].uuid}
    node.slurm_task(11, 100, ALICE, argv=["python", "/home/carol/moonshot.py", "--key", "swordfish"], env=secrets)
    node.process(200, BOB, f"slurm_bigiron/uid_{BOB}/job_22/step_0", hierarchy="freezer")
    node.process(300, ALICE)
    for instance, pid in zip(driver.partition(driver.cards[1], {1: 3, 2: 2}), (200, 300), strict=True):
        instance.start(pid)
    text = doctor("--capture").stdout
    for secret in (*secrets.values(), "carol", "moonshot", "swordfish", "bigiron", str(ALICE), str(BOB), "1111-2222"):
        assert secret not in text

    recording = json.loads(text)
    assert sorted(job["scheduler"] for job in recording["jobs"]) == ["none", "slurm", "slurm"]
    for directory in (node.proc, node.cgroups):
        shutil.rmtree(directory)
    assert len(replay.check(recording, driver, node, serve).holdings()) == 3


@pytest.mark.parametrize("path", sorted(Path(__file__).with_name("recordings").glob("*.json")), ids=lambda p: p.stem)
def test_recordings_of_other_nodes(path, driver, node, serve):
    assert replay.check(json.loads(path.read_text()), driver, node, serve).select("gpu_info")

"""What the driver hides is never booked as free or idle."""

import json
import os

import pytest
from pytest import approx

from tests.fake_nvml.driver import NO_PERMISSION, NOT_FOUND
from tests.support.node import ALICE


def spots(scrape):
    return {kind for (kind,) in scrape.labels("blind_spot_info", "kind")}


def problems(done):
    return [row for row in json.loads(done.stdout)["rows"] if row["check"] == "driver" and row["status"] != "ok"]


@pytest.mark.parametrize("evidence", ["kernel", "process", "refusal", "no monitor", "no instance"])
def test_an_instance_that_cannot_be_seen_is_unknown(driver, node, serve, evidence):
    seen, unseen = driver.partition(driver.cards[0], {1: 3, 2: 2})
    unseen.values["unseen"] = NO_PERMISSION if evidence == "refusal" else NOT_FOUND
    if evidence == "kernel":
        driver.show_in(node.proc)
    elif evidence == "process":
        unseen.start(100)
    elif evidence == "no monitor":
        driver.values["no_mig_monitor"] = 1
    elif evidence == "no instance":
        seen.values["unseen"] = NOT_FOUND
    growth = serve().watch()
    unknown = 1 if evidence == "no instance" else 4 / 7
    assert growth.rate("gpu_seconds_total", gpu=0, state="unknown") == approx(unknown, abs=1e-4)
    assert spots(growth.after) == {"mig-instances"} | ({"mig-monitor"} if evidence == "no monitor" else set())
    assert growth.rate("gpu_seconds_total", gpu=1, state="free") == approx(1)


def test_slices_that_the_kernel_shows_to_be_unused_are_free_until_an_instance_is_made(driver, node, serve, doctor):
    driver.partition(driver.cards[0], {1: 3})
    driver.partition(driver.cards[1], {})
    driver.show_in(node.proc)
    daemon = serve()
    growth = daemon.watch()
    assert (growth.rate("gpu_seconds_total", state="free"), spots(growth.after)) == (approx(2), set())
    with driver.changing():
        driver.partition(driver.cards[1], {5: 1})[0].values["unseen"] = NOT_FOUND
    driver.show_in(node.proc)
    daemon.when(lambda scrape: spots(scrape) == {"mig-instances"})
    assert any("GPU 1: the daemon cannot see" in row["finding"] for row in problems(doctor("--format", "json")))


@pytest.mark.parametrize(("namespace", "state"), [("pid:[4026532000]", "unmeasured"), ("pid:[4026531836]", "idle")])
def test_an_empty_process_list_means_idle_only_in_the_hosts_pid_namespace(driver, node, serve, namespace, state):
    (node.proc / "self/ns").mkdir(parents=True)
    (node.proc / "self/ns/pid").symlink_to(namespace)
    (instance,) = driver.partition(driver.cards[0], {1: 7})
    node.slurm_task(11, 100, ALICE)
    node.write(node.etc / "map/0.1", f"11 {ALICE}\n")
    if state == "unmeasured":
        instance.start(100)
        driver.values["hides_processes"] = 1
    growth = serve(config=f"mapping_dirs: [{node.etc}/map]\ndormant_after: 1s").watch(1.5)
    assert growth.rate("job_gpu_seconds_total", state=state) == approx(1)
    assert (growth("job_dormant_seconds_total") > 0) == (state == "idle")
    assert ("pid-namespace" in spots(growth.after)) == (state == "unmeasured")
    assert growth.rate("gpu_seconds_total", gpu=1, state="free") == approx(1)


def test_doctor_sees_missing_device_files_and_does_not_make_them(driver, node, doctor, tmp_path):
    if os.path.exists("/dev/nvidiactl"):
        pytest.skip("this machine has a real NVIDIA driver")
    file = driver.values["device_file"] = tmp_path / "made-by-the-helper"
    driver.show_in(node.proc)
    done = doctor("--format", "json")
    assert done.returncode == 1 and not file.exists()
    assert any("/dev/nvidiactl, /dev/nvidia0" in row["finding"] and "-smi -L" in row["fix"] for row in problems(done))
    file.touch()
    assert not problems(doctor("--format", "json"))

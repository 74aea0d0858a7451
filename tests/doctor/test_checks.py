import json

import pytest

from tests.fake_nvml.driver import CRASH, MISMATCH
from tests.support.node import ALICE


def findings(done, check):
    return [row for row in json.loads(done.stdout)["rows"] if row["check"] == check]


def test_a_sound_node(doctor, node):
    node.slurm_task(11, 100, ALICE, gpus="0")
    node.slurm_record(11, ALICE, "0")
    done = doctor()
    assert done.returncode == 0
    for text in ("2 GPUs (Fake A100)", "slurm; 1 GPU jobs", "known by: scheduler", "will be created"):
        assert text in done.stdout


def test_each_problem_has_its_fix(doctor, driver, node, tmp_path):
    node.command("scontrol", "echo 'ProctrackType = proctrack/linuxproc'; echo 'PrologFlags = (null)'")
    node.write(tmp_path / "state/ledger.db", "no database" * 100)
    driver.cards[0].start(100)
    driver.cards[1].fail(MISMATCH)
    done = doctor("--format", "json")
    assert done.returncode == 1
    fixes = {"driver": "Reload", "scheduler": "PrologFlags=Contain", "pid namespace": "hostPID", "store": "aside"}
    for check, fix in fixes.items():
        assert any(fix in row["fix"] and row["status"] != "ok" for row in findings(done, check)), check


@pytest.mark.parametrize(
    ("daemon", "uid", "cgroup", "warning"),
    [
        ("pbs_mom", 0, "system.slice/rc-local.service", "PBS or Torque runs outside its systemd service"),
        ("pbs_mom", 0, "system.slice/pbs.service", ""),
        ("pbs_mom", ALICE, "system.slice/rc-local.service", ""),
        ("condor_startd", 101, "user.slice/user-0.slice/session-1.scope", "HTCondor runs outside"),
        ("condor_startd", 101, "system.slice/condor.service/leaf", ""),
        ("sge_execd", 0, "system.slice/gridengine-exec.service", "Grid Engine does not say which GPUs"),
        ("kubelet", 0, "system.slice/kubelet.service", "kubelet_internal_checkpoint, so an idle pod"),
    ],
)
def test_a_set_up_that_hides_idle_jobs(doctor, node, daemon, uid, cgroup, warning):
    node.process(10, uid, cgroup, [daemon])
    node.command("qconf", "echo 'gpu gpu INT <= YES YES 0 0'")
    config = node.write(node.etc / "gpuledger.yml", f"host_root: {node.etc}")
    rows = findings(doctor("--format", "json", "--config", config), "scheduler")
    warnings = " ".join(row["finding"] for row in rows if row["status"] == "warning")
    assert warning in warnings if warning else not warnings


def test_a_controller_that_keeps_jobs_private(doctor, node):
    node.command("scontrol", "echo 'PrivateData = jobs,usage'")
    node.write(node.cgroups / "cgroup.controllers", "")
    assert "PrivateData=jobs" in doctor().stdout


def test_a_driver_that_crashes_is_a_finding(doctor, driver):
    driver.fail(CRASH)
    assert "crashes" in findings(doctor("--format", "json"), "driver")[0]["finding"]


def test_a_card_that_the_ledger_has_and_the_driver_lacks_is_named(doctor, driver, serve):
    daemon = serve()
    daemon.watch(0.2)
    daemon.stop()
    gone = driver.cards.pop()
    rows = [row for row in json.loads(doctor("--format", "json").stdout)["rows"] if row["check"] == "driver"]
    assert [row["status"] for row in rows] == ["ok", "warning"]
    assert rows[1]["finding"].endswith("is missing") and f"gpuledger retire {gone.uuid}" in rows[1]["fix"]

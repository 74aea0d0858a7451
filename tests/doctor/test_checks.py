import json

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


def test_a_driver_that_crashes_is_a_finding(doctor, driver):
    driver.fail(CRASH)
    assert "crashes" in findings(doctor("--format", "json"), "driver")[0]["finding"]

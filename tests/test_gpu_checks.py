"""`make test-gpu` on the fake driver, since a card is seldom at hand to show that it has broken."""

import importlib.metadata
import os
import shutil
import subprocess
import sys

import pytest

from scripts.servers import REPOSITORY
from tests.fake_nvml.driver import GIB, NOT_SUPPORTED, Driver
from tests.gpu import amd_checks, checks
from tests.gpu.workload import DUTY, PERIOD_SECONDS, SENT_BYTES

SECONDS = 11
"""Close to a whole number of the load's periods."""
CUDA = """cuInit cuDeviceGet cuDevicePrimaryCtxRetain cuCtxSetCurrent cuMemAlloc_v2 cuModuleLoadData cuModuleGetFunction
    cuStreamCreate cuLaunchKernel cuMemcpyHtoD_v2 cuCtxSynchronize"""


def load(driver, pid, duty=DUTY):
    """As the workload would."""
    card = driver.cards[0]
    with driver.changing():
        card.load(100, PERIOD_SECONDS, duty * PERIOD_SECONDS)
        card.start(pid)
        card.monitor(sm=0.3)
        card.values |= {"memory": (80 * GIB, GIB, 0), "gpm.20": 1, "gpm.21": SENT_BYTES / PERIOD_SECONDS / 2**20}
    return card


@pytest.fixture
def pid():
    with subprocess.Popen(["sleep", "999"]) as process:
        yield process.pid
        process.kill()


@pytest.fixture
def examine(driver, launcher, pid, tmp_path):
    def run(truth):
        daemon = launcher("serve", "--state-dir", tmp_path / "state", environment=driver.environment).start()
        uuid = driver.cards[0].uuid
        verdicts = checks.examine(daemon, uuid, pid, lambda: 1024, SECONDS, os.environ | truth.environment)
        print(verdicts)
        return {name: verdict.passed for name, verdict in verdicts.items()}

    return run


def test_every_check_passes_on_the_right_load(driver, pid, examine):
    load(driver, pid)
    assert set(examine(driver).values()) == {True}


def test_every_check_fails_when_the_daemon_reads_something_else(driver, library, pid, examine, tmp_path):
    (tmp_path / "truth").mkdir()
    truth = Driver(library, tmp_path / "truth")
    truth.add_card()
    load(truth, pid)
    card = load(driver, pid, duty=0.6)
    with driver.changing():
        card.fail(NOT_SUPPORTED, "nvmlDeviceGetSamples")
        card.draw(70)
        card.values |= {"memory": (80 * GIB, 2 * GIB, 0), "gpm.2": 30, "gpm.21": 1, "celsius.0": 9000}
    assert set(examine(truth).values()) == {False}


def test_the_make_target_runs_on_carried_packages_alone_and_with_a_hidden_pid(driver, node, tmp_path):
    tree = tmp_path / "tree"
    tree.mkdir()
    shutil.copytree(REPOSITORY / "tests", tree / "tests")
    for name in ("Makefile", "pyproject.toml", "exporter"):
        (tree / name).symlink_to(REPOSITORY / name)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)

    card, stubs = load(driver, 4_000_000), tmp_path / "stubs"
    node.write(stubs / "nvidia-smi", f"#!/bin/sh\ncase $1 in *uuid) echo {card.uuid};; *) echo 1024;; esac\n")
    (stubs / "nvidia-smi").chmod(0o755)
    node.write(stubs / "cuda.c", "".join(f"int {name}() {{ return 0; }}\n" for name in CUDA.split()))
    subprocess.run(["cc", "-shared", "-fPIC", "cuda.c", "-o", "libcuda.so.1"], cwd=stubs, check=True)
    paths = {"PATH": f"{stubs}:{os.environ['PATH']}", "LD_LIBRARY_PATH": f"{driver.library}:{stubs}"}

    def make():
        command = ["make", "test-gpu", f"PYTHON={tmp_path}/bare/bin/python", f"ARGS=--seconds={SECONDS}"]
        return subprocess.run(command, cwd=tree, env=driver.environment | paths, capture_output=True, text=True)

    refused = make()
    assert refused.returncode and "Run `make build/gpu`" in refused.stderr
    for package in ("nvidia-ml-py", "prometheus-client", "psutil"):
        for file in importlib.metadata.files(package):
            if file.suffix != ".pyc":
                (tree / "build/gpu" / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file.locate(), tree / "build/gpu" / file)
    done = make()
    assert done.returncode == 0, done.stdout + done.stderr
    assert "packages from build/gpu" in done.stdout and "the owner is NOT checked" in done.stdout
    assert done.stdout.index("\npassed\n") < done.stdout.index("MiB PSS")


def test_a_cost_that_cannot_be_measured_is_only_told(monkeypatch, capsys):
    monkeypatch.setattr(checks.cost, "pss_mebibytes", lambda pid: os.stat(f"/proc/{pid}/no_such_file"))
    checks.print_cost(os.getpid(), 0.01)
    cpu, memory = capsys.readouterr().out.splitlines()
    assert "of a core" in cpu and "cannot be measured here" in memory


@pytest.mark.parametrize("is_sound", [True, False])
def test_the_amd_half(is_sound, amd, driver, launcher, pid, tmp_path):
    card = amd.add_card(3)
    card.load = [round(100 * DUTY) if is_sound else 60]
    card.write("hwmon/hwmon3/power1_average", 90_000_000 if is_sound else 130_000_000)
    card.fixed = {} if is_sound else {"busy_sum": None, "celsius": 999}
    amd.start(pid, {card.gpu_ids[0]: GIB if is_sound else 1})
    amd.run()
    flags = "--state-dir", tmp_path / "state", "--path.sysfs", amd.root, "--interval", 0.2
    daemon = launcher("serve", *flags, environment=driver.environment)
    verdicts = amd_checks.examine(daemon.start(), 5, amd.root)
    assert [verdict.passed for verdict in verdicts.values()] == [is_sound] * 5, verdicts

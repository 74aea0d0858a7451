"""`gpuledger measure` on the fake driver, with real programs."""

import json
import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from tests.fake_nvml.driver import CRASH, GIB, HANG
from tests.support.daemon import COMMAND
from tests.support.waiting import until

HOLD = ("sh", "-c", "echo $$; read line; exit 3")
BURN = "import time\nwhile time.process_time() < 0.3: pass"


class Run:
    def __init__(self, driver, directory, command, flags, variables):
        self.driver, self.path = driver, directory / "run.json"
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        arguments = [*COMMAND, "measure", "--json", self.path, *flags, "--", *command]
        environment = os.environ | driver.environment | {"TMPDIR": str(directory)} | variables
        self._calls = driver.trace()
        self.process = subprocess.Popen(arguments, env=environment, text=True, start_new_session=True, **pipes)

    def line(self):
        return self.process.stdout.readline().strip()

    def readings(self, count):
        """Saves the scenario, and waits until the cards have been read so often."""
        self.driver.save()

        def so_far():
            return sum(n for name, n in self._calls().items() if "GetComputeRunning" in name) / len(self.driver.cards)

        wanted = so_far() + count
        until(lambda: so_far() >= wanted)

    def finish(self):
        self.output, self.summary = self.process.communicate("\n", timeout=60)
        self.document = json.loads(self.path.read_text())
        self.notes = [note["kind"] for note in self.document["notes"]]
        self.rows = {int(row["gpu"].split()[2]): row for row in self.document["rows"]}
        return self


@pytest.fixture
def measure(driver, tmp_path):
    runs = []

    def start(*command, flags=(), **variables):
        runs.append(Run(driver, tmp_path, command or HOLD, flags, variables))
        return runs[-1]

    yield start
    for run in runs:
        run.process.kill()
        run.process.wait()
    until(lambda: not list(tmp_path.glob("gpuledger-*")))


def test_it_counts_an_orphans_gpu_and_leaves_out_anothers(measure, driver):
    driver.cards[0].start(os.getpid())
    driver.cards[0].load(100)
    run = measure("sh", "-c", "exec 3<&0; (cat <&3 >/dev/null & echo $!); exec sleep 600")
    orphan = int(run.line())
    run.readings(2)
    driver.cards[1].start(orphan, memory=3 * GIB)
    driver.cards[1].load(60)
    run.readings(8)
    run.process.terminate()
    run.process.wait()
    (row,) = run.finish().rows.values()
    assert run.process.returncode == -signal.SIGTERM == -run.document["signal"]
    assert (row["uuid"], row["peak_memory_bytes"], row["source"]) == (driver.cards[1].uuid, 3 * GIB, "process")
    assert row["allocated_hours"] * 3600 == pytest.approx(run.document["elapsed_seconds"], abs=0.05)
    assert row["activity"][0] == 0 and row["activity"][-3] == pytest.approx(0.6, abs=0.02)
    assert run.notes == ["left_running"] and run.output == ""
    assert "Ended by SIGTERM" in run.summary and "3.0 GiB" in run.summary and "Job pid" not in run.summary


@pytest.mark.parametrize("has_figures", [True, False])
def test_a_shared_gpu_is_split_or_said_to_be_mixed(measure, driver, has_figures):
    card = driver.cards[0]
    card.start(os.getpid(), use=60 if has_figures else None)
    card.load(60)
    run = measure()
    pid = int(run.line())
    run.readings(2)
    card.start(pid, use=20 if has_figures else None)
    card.load(80)
    run.readings(10)
    run.finish()
    assert run.notes == ["shared" if has_figures else "mixed"]
    assert run.rows[0]["activity"][0] == 0
    if has_figures:  # 20% its own, 20% idle, and 60% left out
        assert run.rows[0]["activity"][-3] == pytest.approx(0.5, abs=0.05)


def test_a_pid_that_cannot_be_traced_counts_if_it_came_later(measure, driver):
    driver.cards[0].start(4_000_001)
    run = measure()
    run.readings(2)
    driver.cards[1].start(4_000_002)
    driver.cards[1].load(90)
    run.readings(4)
    assert list(run.finish().rows) == [1] and run.rows[1]["busy_hours"] and run.notes == ["presumed"]


def test_a_batch_jobs_unused_gpu_is_shown(measure, driver):
    driver.add_card()
    run = measure(SLURM_JOB_ID="7", CUDA_VISIBLE_DEVICES="1,2")
    driver.cards[2].start(int(run.line()))
    driver.cards[2].load(95)
    run.readings(4)
    assert {gpu: row["source"] for gpu, row in run.finish().rows.items()} == {1: "environment", 2: "process"}
    assert "partly_used" in [finding["kind"] for finding in run.document["findings"]]


def test_a_terminal_without_unicode_gets_every_column_in_line(measure, driver):
    run = measure(PYTHONIOENCODING="ascii")
    driver.cards[0].start(int(run.line()))
    driver.cards[0].load(60)
    run.readings(4)
    lines = run.finish().summary.splitlines()
    heading, rule, row = lines[3:6]
    assert heading.split()[-3:] == ["Peak", "memory", "Energy"] and set(rule) == {"-"}
    assert len(heading) == len(rule) == len(row)


def test_only_its_own_mig_instance_counts(measure, driver):
    own, other = driver.partition(driver.cards[0], {1: 3, 2: 4})
    other.start(os.getpid())
    run = measure()
    own.start(int(run.line()))
    run.readings(5)
    assert [row["mig"] for row in run.finish().document["rows"]] == ["1"] and "unmeasured" in run.summary


@pytest.mark.parametrize(
    ("fault", "said"), [(None, "no NVIDIA driver"), (HANG, "does not answer"), (CRASH, "the driver crashed")]
)
def test_no_trouble_with_the_driver_or_the_disk_reaches_the_program(measure, driver, fault, said):
    driver.fail(fault or HANG)
    variables = {"TMPDIR": "/no/such/place"} | ({} if fault else {"LD_LIBRARY_PATH": ""})
    run = measure("sh", "-c", f"{sys.executable} -c '{BURN}'; echo done; exit 3", **variables).finish()
    assert (run.process.returncode, run.output, run.notes, run.rows) == (3, "done\n", ["no_gpu"], {})
    assert said in run.summary and "Host: " in run.summary and "Nothing stands out" not in run.summary
    assert run.document["host"]["cpu_hours"] * 3600 == pytest.approx(run.document["cpu_seconds"], abs=0.001)
    assert run.document["cpu_seconds"] >= 0.3


@pytest.mark.skipif(not os.path.exists("/proc/self/schedstat"), reason="the kernel keeps no scheduler statistics")
def test_short_children_that_queue_for_one_core(measure):
    core, burn = min(os.sched_getaffinity(0)), f"{sys.executable} -c '{BURN}'"
    run = measure("taskset", "-c", str(core), "sh", "-c", f"for round in 1 2; do {3 * f'{burn} & '} wait; done")
    host = run.finish().document["host"]
    assert host["cpu_hours"] * 3600 >= 1.8 and host["cores"] == 1 and host["cpu_wait"] > 0


def test_a_killed_recorder_costs_only_the_figures(measure):
    run = measure()
    run.readings(1)
    (recorder,) = (child for child in psutil.Process(run.process.pid).children() if child.children())
    (directory,) = run.path.parent.glob("gpuledger-*")
    recorder.kill()
    shutil.rmtree(directory)
    assert run.finish().process.returncode == 3 and run.notes == ["not_measured"]
    assert "Failed with status 3" in run.summary


def test_the_page_has_the_diagnosis_and_fits_a_phone(measure, driver, page, tmp_path):
    run = measure(*HOLD, "<b>" + 80 * "x", flags=("--html", tmp_path / "run.html"))
    driver.cards[0].start(int(run.line()))
    run.readings(4)
    (cause,) = run.finish().document["diagnosis"]
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto((tmp_path / "run.html").as_uri())
    assert cause["text"] in run.summary and cause["advice"] in page.inner_text("body")
    assert "<b>xxx" in page.inner_text("code") and page.locator("svg rect").count() >= 24
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_it_goes_on_after_the_driver_has_crashed(measure, driver):
    run = measure()
    driver.cards[0].start(int(run.line()))
    driver.cards[0].load(100)
    run.readings(3)
    reader = psutil.Process(run.process.pid).children(recursive=True)[-1]
    assert reader.name() == "gpul-devices"
    reader.kill()
    run.readings(5)
    row = run.finish().rows[0]
    assert run.notes == ["driver_error"] and row["unmeasured_hours"] and row["activity"][-1] == pytest.approx(1)

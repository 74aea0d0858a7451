from gpuledger.devices.records import Card
from gpuledger.jobs.collector import JobCollector
from gpuledger.jobs.schedulers.slurm_controller import BURST, Controller
from gpuledger.settings.config import Config

from tests.support.node import ALICE


def test_ten_thousand_tasks_with_the_controller_down_cause_no_storm(node, monkeypatch):
    node.command("scontrol", f"echo >>{node.etc}/asked; echo 'Unable to contact slurm controller' >&2; exit 1")
    monkeypatch.setenv("PATH", str(node.bin))
    now = 0.0
    controller = Controller(lambda: now)
    for task in range(10_000):
        now += 0.36  # an hour in all
        if request := controller.ask(str(task), "n1"):
            request.result()
    assert 5 <= len((node.etc / "asked").read_text()) <= 15


def test_jobs_are_booked_meanwhile_and_a_burst_is_limited(node, monkeypatch):
    node.slurm_record(0, ALICE, "0")
    monkeypatch.setenv("PATH", str(node.bin))
    for job in range(1, 101):
        node.slurm_task(job, 100 + job, ALICE, gpus="0")
    census = JobCollector(str(node.proc), str(node.cgroups), Config()).take([Card("GPU-A", 0, 0)], {})
    assert len(census.jobs) == 100
    assert 1 <= len((node.etc / "asked").read_text().split()) <= BURST + 1

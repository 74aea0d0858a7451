"""`job`, `ranks --job` and `top`."""

import os
import pty
import subprocess

import pytest
from gpuledger.cli import printing
from gpuledger.common.units import Column
from gpuledger.devices.records import Activity, Card, DeviceSample, Process, Xid
from gpuledger.devices.sensors import Sensor
from pytest import approx

from tests.support.daemon import COMMAND, answer, gpuledger
from tests.support.node import ALICE
from tests.support.past import Past
from tests.support.rig import START, Rig, census, job, reading

GIB = 1 << 30
CARDS = [Card(f"GPU-{i}", i, i, "A100", memory_bytes=40 * GIB, power_limit_watts=400) for i in range(4)]
WORKING, IDLE, STUCK = (0.9, 300, 0.4), (0, 60, 0), (1, 90, 0)
JOBS = {
    "never_used": (1, lambda minute, gpu: IDLE),
    "partly_used imbalance": (4, lambda minute, gpu: IDLE if gpu else WORKING),
    "idle_since": (1, lambda minute, gpu: WORKING if minute < 30 else IDLE),
    "slow_start": (1, lambda minute, gpu: WORKING if minute >= 30 else IDLE),
    "stuck": (1, lambda minute, gpu: WORKING if minute < 30 else STUCK),
    "memory_full hardware_fault": (1, lambda minute, gpu: WORKING),
    "": (2, lambda minute, gpu: WORKING),
}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """Each job runs for two hours, as a task of the array 100."""
    directory = tmp_path_factory.mktemp("books")
    past, rig = Past(directory / "prom"), Rig(directory, interval=60, node="n1")
    values = {(Sensor.POWER_LIMIT,): 400, (Sensor.MEMORY_TOTAL,): 40 * GIB}
    idle = [reading(card, 0, watts=60)._replace(fast_values=values) for card in CARDS]
    past.scrape(rig.step(idle, census(), 0))
    for number, (findings, (gpus, load)) in enumerate(JOBS.items(), 1):
        presence = job(100 + number, "alice", *CARDS[:gpus], array_id=f"100_{number}")
        process = Process(1, (39 if "memory_full" in findings else 4) * GIB)
        for minute in range(120):
            loads = (load(minute, gpu) for gpu in range(gpus))
            readings = [
                before._replace(activity={"": Activity(busy, (process,), None, memory)}, power_watts=watts)
                for before, (busy, watts, memory) in zip(idle, loads, strict=False)
            ]
            xids = (Xid("GPU-0", 48),) * ("fault" in findings and minute == 119)
            past.scrape(
                rig.step(DeviceSample((*readings, *idle[gpus:]), xids=xids), census(presence, pids={1: presence}))
            )
        for _ in range(5):
            past.scrape(rig.step(idle, census()))
    period = "--since", f"@{START - 60}", "--until", f"@{rig.now.wall}", "--timezone", "UTC"
    with past.prometheus(rules=False) as server:
        yield [("--state-dir", directory, *period), ("--prometheus", server.url, *period)]


def test_each_finding_from_each_source_and_ids_as_typed(sources):
    for source in sources:
        stories = answer("job", 100, *source)["jobs"]
        assert [" ".join(finding["kind"] for finding in story["findings"]) for story in stories] == list(JOBS)
        assert [story["allocated_hours"] for story in stories] == approx(
            [2 * gpus for gpus, _ in JOBS.values()], rel=1e-3
        )
        for typed in ("103", "100_3", "100[3]", "100_[3]", "103.batch"):
            assert answer("job", typed, *source)["job"] == "100_3"
        text = gpuledger("job", 103, *source).stdout
        assert "Dormant 2023-11-15 03:10 UTC to 2023-11-15 04:2" in text and "device-filter" in text
        assert "was idle to its end from about 2023-11-15 02:5" in text and len(text.splitlines()) < 13
        ranks = answer("ranks", "--job", 102, *source)
        assert (ranks["imbalance"], ranks["stragglers"]) == (approx(0.75), [f"n1 GPU {gpu}" for gpu in (1, 2, 3)])
        assert [len(group["members"]) for group in ranks["groups"]] == [1, 3]
        assert ranks["verdict"].startswith("n1 GPU 1, n1 GPU 2 and n1 GPU 3 lag: busy 0% of the time, against ")
    assert gpuledger("ranks", 102, *sources[-1]).stdout.startswith(ranks["verdict"])


def test_unused_gpus_are_named_once(sources):
    below_the_table = gpuledger("job", 102, *sources[0]).stdout.partition("It held GPUs that it did not use")[2]
    assert below_the_table.count("GPU 2") == 1


def test_a_job_that_the_period_cuts_says_so(sources):
    for source in sources:
        assert "Leave them out" not in gpuledger("job", 103, *source).stdout
        for flag in ("--since", "--until"):
            assert "Leave them out" in gpuledger("job", 103, *source, flag, "2023-11-15 03:30").stdout
    assert answer("job", 103, *sources[0])["simulated"]


def test_a_narrow_terminal_loses_spare_columns_and_breaks_no_word(monkeypatch, capsys):
    columns = [Column("id", "Job"), Column("flags", "sbatch"), Column("a", "Held for", str), Column("b", "Watts", str)]
    row = {"id": "5000021", "flags": "--partition=a100 --gres=gpu:1", "a": "2 h 14 min", "b": 341}
    monkeypatch.setattr(printing, "_WIDTH_IN_A_PIPE", 38)
    printing.show(printing.table(columns, [row], spare=("b", "a")))
    lines = capsys.readouterr().out.splitlines()
    assert [line.split() for line in lines[2:4]] == [
        ["5000021", "--partition=a100", "2", "h", "14", "min"],
        ["--gres=gpu:1"],
    ]
    assert lines[-1] == "A wider terminal also shows: Watts."


def test_top_does_not_call_a_faulty_cards_job_busy_or_its_user_idle(driver, node, serve):
    node.slurm_task(11, 100, ALICE, gpus="0")
    driver.cards[0].start(100)
    driver.cards[0].load(90)
    daemon = serve()
    daemon.watch()
    with driver.changing():
        driver.cards[0].xid(48)
        driver.cards[0].load(0)
    daemon.when(lambda scrape: scrape.value("gpu_utilization_ratio", gpu=0) == 0)
    top = answer("top", "--exporter", daemon.url)
    assert (top["rows"][0]["state"], top["users"][0]["idle_gpus"], top["simulated"]) == ("idle", 0, False)


def test_the_books_replay_without_their_waste(sources):
    plain = answer("whatif", "--gpus", 4, *sources[0])
    assert (plain["gpu_hours"], plain["mean_wait_seconds"]) == (approx(22, rel=0.01), 0)
    assert answer("whatif", "--gpus", 4, "--drop-unused", *sources[0])["gpu_hours_saved"] == approx(8, rel=0.01)
    ended = answer("whatif", "--gpus", 4, "--end-idle-after", "1h", *sources[0])
    never_used, idle_since, stuck = 1, 0.5, 0.5
    assert ended["gpu_hours_saved"] == approx(never_used + idle_since + stuck, rel=0.05)


def test_top_is_live_in_a_terminal(driver, node, serve):
    daemon = serve()
    ours, theirs = pty.openpty()
    command = [*COMMAND, "top", "--exporter", daemon.url, "--interval", "0.2"]
    with subprocess.Popen(command, stdout=theirs, env=os.environ | {"TERM": "xterm", "COLUMNS": "200"}) as top:
        os.close(theirs)
        try:
            while b"free" not in os.read(ours, 65536):
                pass
            node.slurm_task(11, 100, ALICE, gpus="0")
            while str(ALICE).encode() not in os.read(ours, 65536):
                pass
            assert top.poll() is None
        finally:
            top.kill()

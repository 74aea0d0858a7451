import os
import pwd
import threading

import pytest
from gpuledger.jobs.apps import split_command
from gpuledger.jobs.users import UserNames

from tests.fake_nvml.driver import GIB
from tests.support.node import ALICE, BOB


@pytest.mark.parametrize(
    ("command", "app"),
    [
        ("/usr/bin/python3.11 -u /home/x/train.py --token SECRET", "train.py"),
        ("python -X faulthandler -W ignore eval.py", "eval.py"),
        ("python -um torch.distributed.run x.py", "torch.distributed.run"),
        ("python -c SECRET", "python"),
        ("bash -lc SECRET", "bash"),
        ("julia --unheard-of SECRET run.jl", "julia"),
        ("java -Xmx4g -jar /opt/tool.jar SECRET", "tool.jar"),
        ("./gmx_mpi mdrun -s SECRET", "gmx_mpi"),
    ],
)
def test_application_names_hold_no_arguments(command, app):
    for argv in (tuple(command.split()), (command,)):
        program, script = split_command(argv)
        assert (script or program) == app


def test_a_launcher_and_its_workers_are_one_job_and_its_neighbour_another(driver, node, serve):
    node.process(10, ALICE, argv=["-bash"])
    node.process(20, ALICE, argv=["python", "/bin/torchrun", "train.py"], parent=10)
    for pid, card, parent, script in ((21, 0, 20, "train.py"), (22, 1, 20, "train.py"), (30, 1, 10, "eval.py")):
        node.process(pid, ALICE, argv=["python", script], parent=parent)
        driver.cards[card].start(pid)
    scrape = serve().scrape()
    assert scrape.labels("job_info", "jobid", "app", "scheduler") == {
        ("pid-20-7-0b007000", "train.py", "none"),
        ("pid-30-7-0b007000", "eval.py", "none"),
    }
    assert len(scrape.holdings()) == 3


def test_a_reused_pid_is_another_job(driver, node, serve):
    daemon = serve()
    for started in (7, 8):
        node.process(100, ALICE, started=started)
        with driver.changing():
            driver.cards[0].start(100)
        daemon.when(lambda scrape: scrape.holdings())
        with driver.changing():
            driver.cards[0].end(100)
        scrape = daemon.when(lambda scrape: not scrape.holdings())
        node.end(100)
    assert len(scrape.select("job_info")) == 2


def test_a_display_server_holds_nothing_but_a_user_cannot_pose_as_one(driver, node, serve):
    for pid, uid, card in ((100, 0, 0), (200, BOB, 1)):
        node.process(pid, uid, argv=["Xorg"])
        driver.cards[card].start(pid)
    assert serve().scrape().labels("job_gpu_info", "user", "gpu") == {(str(BOB), "1")}


@pytest.mark.parametrize("bystander", [False, True])
def test_pids_of_another_namespace_charge_nobody(driver, node, serve, bystander):
    if bystander:
        node.process(100, BOB)
        (node.proc / "100/fd/3").unlink()
    driver.cards[0].start(100)
    daemon = serve()
    scrape = daemon.watch(2).after
    assert (scrape.value("gpu_memory_unattributed_bytes", gpu=0), scrape.select("job_info")) == (GIB, [])
    assert daemon.log.count("host pid namespace") == 1


def test_a_process_whose_files_block_is_known_by_status_and_cgroup(driver, node, serve):
    for job, pid, uid, card in ((11, 100, ALICE, 0), (22, 200, BOB, 1)):
        node.slurm_task(job, pid, uid)
        driver.cards[card].start(pid)
    for name in ("cmdline", "environ"):
        (node.proc / "100" / name).unlink()
        os.mkfifo(node.proc / "100" / name)
    scrape = serve().watch().after
    assert scrape.labels("job_info", "jobid", "app") == {("11", "python"), ("22", "train.py")}
    assert scrape.value("collector_success", collector="jobs") == 1


def test_user_names_are_cached_and_never_awaited_long(monkeypatch):
    asked, directory_is_back = [], threading.Event()

    def look_up(uid):
        asked.append(uid)
        if uid == 1002:
            directory_is_back.wait()
        return pwd.struct_passwd(({1001: "alice", 1002: "bob"}[uid], *[""] * 6))

    monkeypatch.setattr(pwd, "getpwuid", look_up)
    names = UserNames()
    for _ in range(10):
        assert [names.name(uid) for uid in (1001, 54321, 1002)] == ["alice", "54321", "1002"]
    directory_is_back.set()
    assert asked == [1001, 54321, 1002]

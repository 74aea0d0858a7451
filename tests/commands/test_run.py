import os
import signal
import subprocess

import pytest

from tests.fake_nvml.driver import GIB
from tests.support.daemon import COMMAND
from tests.support.node import ALICE
from tests.support.waiting import free_port, until

SHOW = ("sh", "-c", "echo $CUDA_VISIBLE_DEVICES")
HOLD = ("sh", "-c", "echo $CUDA_VISIBLE_DEVICES; exec cat")
_AS_USER = """
import os, sys
from gpuledger.cli import main, run
from gpuledger.history import client, exporter
import encodings.idna, multiprocessing.popen_fork
os.setuid(int(sys.argv[1]))
sys.exit(main.main(sys.argv[2:]))
"""


@pytest.fixture
def start(driver, tmp_path):
    """A slow, frugal card and a fast one. Their UUIDs are this test's own, since reservations are machine-wide."""
    processes, prefix = [], f"GPU-{os.getpid()}-{tmp_path.name[-12:]}"
    for card, (name, cores, watts, memory) in zip(
        driver.cards, (("T4", 2560, 70, 16), ("H100", 16896, 700, 80)), strict=True
    ):
        card.values |= {"name": name, "cores": cores, "max_megahertz.1": 1500, "limit_milliwatts": watts * 1000}
        card.values["memory"] = (memory * GIB, 0, 0)

    def launch(*flags, command=SHOW, uid=None, **variables):
        for number, card in enumerate(driver.cards):
            card.values["uuid"] = f"{prefix}-{number:02}"
        driver.save()
        program = COMMAND if uid is None else [COMMAND[0], "-c", _AS_USER, str(uid)]
        arguments = [*program, "run", "--exporter", f"127.0.0.1:{free_port()}", *flags, "--", *command]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        processes.append(
            subprocess.Popen(arguments, env=os.environ | driver.environment | variables, text=True, **pipes)
        )
        return processes[-1]

    yield launch
    for process in processes:
        process.kill()
        process.communicate()


def chosen(process):
    """The cards' indices, or the message."""
    line = process.stdout.readline()
    return [int(uuid[-2:]) for uuid in line.strip().split(",")] if line else process.stderr.read()


def finished(process):
    result = chosen(process)
    process.wait()
    return result


def test_preferences_memory_and_busy_cards(start, driver):
    driver.add_card().values |= {"cores": 2000, "max_megahertz.1": 1500, "memory": (8 * GIB, 0, 0)}
    assert [finished(start("--prefer", choice)) for choice in ("fastest", "energy", "smallest")] == [[1], [0], [2]]
    assert finished(start("--prefer", "smallest", "--memory", "10G")) == [0]
    assert "only 1 GPUs with 20.0 GiB" in finished(start("--gpus", "2", "--memory", "20GiB", "--wait"))
    driver.cards[1].start(999)
    assert finished(start("--gpus", "2")) == [0, 2]
    assert "too many are taken" in finished(start("--gpus", "3", "--timeout", "1s"))


def test_it_stays_inside_an_allocation_and_off_other_jobs_grants(start, driver, node, serve):
    assert finished(start(CUDA_VISIBLE_DEVICES="0", SLURM_JOB_ID="5")) == [0]
    assert finished(start(CUDA_VISIBLE_DEVICES=driver.cards[0].uuid)) == [0]
    assert "granted no GPU" in finished(start(SLURM_JOB_ID="5"))
    assert "leaves no GPU" in finished(start(CUDA_VISIBLE_DEVICES=""))
    assert "mixed GPU models" in finished(start(CUDA_VISIBLE_DEVICES="0"))
    node.slurm_task(11, 100, ALICE, gpus="1")
    daemon = serve()
    daemon.when(lambda scrape: scrape.holdings())
    assert finished(start("--exporter", daemon.url)) == [0]


def test_it_warns_of_a_daemon_that_it_cannot_ask_and_not_of_one_that_is_absent(start, prepare, configure):
    config = configure(tls_server_config={"cert_file": "server.crt", "key_file": "server.key"})
    daemon = prepare("--web.config.file", config).launch()
    until(lambda: "serving on" in daemon.log)
    warning = "cannot learn which GPUs a scheduler has given to jobs"
    assert start("--exporter", daemon.address).communicate()[1].count(warning) == 1
    assert start().communicate()[1] == "gpuledger: running on GPU 1 (H100)\n"


def test_signals_and_the_exit_status_pass(start):
    assert start(command=("sh", "-c", "exit 7")).wait() == 7
    assert start(command=("no-such-program",)).wait() == 127
    trapping = start(command=("sh", "-c", "trap 'exit 42' USR1; echo 00; while :; do sleep 0.1; done"))
    chosen(trapping)
    trapping.send_signal(signal.SIGUSR1)
    assert trapping.wait() == 42
    plain = start(command=HOLD)
    chosen(plain)
    plain.terminate()
    assert plain.wait() == -signal.SIGTERM


def test_twenty_at_once_never_share_and_a_killed_one_frees_its_gpu(start, driver, tmp_path):
    for _ in range(18):
        driver.add_card()
    # Only root can be twenty users, who must then reach the fake driver's files.
    uids = range(42000, 42020) if os.geteuid() == 0 else [None] * 20
    for directory in (driver.library, tmp_path, *tmp_path.parents[:-2]):
        directory.chmod(0o755)
    processes = [start(command=HOLD, uid=uid) for uid in uids]
    taken = list(map(chosen, processes))
    assert sorted(taken) == [[gpu] for gpu in range(20)]
    waiting = start("--wait")
    until(lambda: "waiting" in waiting.stderr.readline())
    processes[3].kill()
    assert chosen(waiting) == taken[3]
    assert processes[3].stdout.read() == ""

"""The packaged hub and `hub enforce`, each under its own account, with real Slurm, slurmdbd, MUNGE and SMTP."""

import os
import signal
import time
from pathlib import Path

import pytest

from tests.slurm.guest import granted, pid_of, sbatch, sh, start, until, work
from tests.slurm.hub import ask, follow
from tests.support.mail import smtp_server

SITE = """
hub_url: http://127.0.0.1:19401
hub_token_file: /etc/gpuledger/admin-token
smtp_server: {smtp}
addresses: {{"*": "{{login}}@example.org"}}
policy:
  mode: cancel
  warn_after: 15s
  cancel_after: 55s
  interactive_extra: 1h
  overrides: [{{partition: debug, action: requeue}}]
"""


@pytest.fixture
def mailbox(reading):
    with smtp_server() as mailbox:
        Path("/etc/gpuledger/site.yml").write_text(SITE.format(smtp=mailbox.address))
        sh("chmod 600 /etc/gpuledger/admin-token; systemctl restart gpuledger-hub")  # so users sign in by MUNGE
        reading.wait_until_ready()
        follow("gpuledger-enforce")
        yield mailbox
        log = sh("journalctl -u gpuledger-enforce -o cat")
        print(log, mailbox.of("alice@example.org"), ask("policy/log"))
        sh("systemctl disable --now gpuledger-enforce; sacctmgr -i delete user gpuledger-enforce")
        assert "Traceback" not in log


def decided(job, *actions):
    """Waits until the job's record ends with these."""

    def found():
        time.sleep(1)
        rows = ask(f"policy/log?job={job}")["rows"]
        done = [row["action"] for row in rows if row["action"] != "hold" and row["result"] != "intended"]
        return done[-len(actions) :] == list(actions) and rows

    return until(found)


def running():
    return set(sh("squeue -h -t running -o %i").split())


def test_an_idle_job_is_warned_and_cancelled_and_its_neighbours_survive(mailbox, driver, service):
    array = sbatch("alice", "--gres=gpu:1 -t 60 --array=7-8", "exec sleep 99$SLURM_ARRAY_TASK_ID")
    busy, idle = f"{array}_7", f"{array}_8"
    work(driver, granted(busy)[0], pid_of("alice", "sleep 997"))
    # The idle task is the one whose raw ID names the whole array.
    assert until(lambda: sh(f"squeue -h -j {idle} -t running -o %A")) == array
    resumes, kept = sbatch("bob", "--gres=gpu:1", "exec sleep 996"), sbatch("bob", "--gres=gpu:1")
    gpu, pid = granted(resumes)[0], pid_of("bob", "sleep 996")
    until(lambda: ask(f"policy/log?job={resumes}")["rows"])
    work(driver, gpu, pid)
    assert "is left alone until" in sh(f"gpuledger keep {kept} --for 20m", "bob")
    assert "of yours" in sh(f"gpuledger keep {idle} 2>&1 || true", "bob")

    rows = decided(idle, "warn", "last_warning", "cancel")
    assert rows[-1]["result"] == "done" and 0.9 < rows[-1]["won_hours_at_most"] < 1
    uid = sh("id -u gpuledger-enforce")
    assert uid != sh("id -u gpuledger-hub") and sh("ss -Hlnpte").count(f"uid:{uid} ") == 0
    record = f"sacct -Xn -P -j {idle} -o State,AdminComment"
    noted = until(lambda: "gpuledger" in (found := sh(record)) and found).lower()  # as Slurm 22.05 stores it
    assert noted.startswith(f"cancelled by {uid}|gpuledger cancelled this job: it has done no work on its gpu for")
    until(lambda: f"Your job {idle} was cancelled: it was idle" in mailbox.of("alice@example.org"))
    assert len(mailbox.of("alice@example.org")) == 3

    decided(resumes, "clear")
    time.sleep(20)
    assert running() == {busy, resumes, kept}
    assert not ask(f"policy/log?job={busy}")["rows"]
    assert ask("report?since=1h")["policy"]["ended"] == 1


def test_a_job_on_a_silent_node_survives_and_is_requeued_once_it_is_measured_again(mailbox, service):
    job = sbatch("alice", "--gres=gpu:1 -p debug")
    session = start("bob", "salloc --gres=gpu:1 sleep 995")
    decided(job, "warn")
    daemon = list(map(int, sh("ps -o pid= --ppid $(systemctl show -P MainPID gpuledger)").split()))
    daemon.append(int(sh("systemctl show -P MainPID gpuledger")))
    try:
        for pid in daemon:
            os.kill(pid, signal.SIGSTOP)
        time.sleep(60)
        assert running() == {job, session}
    finally:
        for pid in daemon:
            os.kill(pid, signal.SIGCONT)
    rows = decided(job, "requeue")
    assert "its node node1 has not reported lately" in [row["reason"] for row in rows]
    assert rows[-1]["result"] == "done"
    time.sleep(10)
    assert session in running()  # it is as idle, but interactive
    until(lambda: sh(f"squeue -h -j {job} -O State:,RestartCnt:").split() in (["PENDING1"], ["PENDING", "1"]))

"""The program must not be able to tell that it is measured."""

import json
import os
import pty
import select
import signal
import subprocess
import sys

import psutil
import pytest
from gpuledger.launch.signals import SignalRelay

from tests.support.daemon import COMMAND, gpuledger
from tests.support.waiting import until

MEASURE = [*COMMAND, "measure", "--"]
ECHO_SIGNALS = """
import os, signal
wanted = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGRTMIN}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready", os.getpid(), flush=True)
while (got := signal.sigwaitinfo(wanted)).si_signo != signal.SIGRTMIN:
    print(signal.Signals(got.si_signo).name, flush=True)
"""


def test_it_inherits_what_it_would_have(tmp_path):
    def prepare():
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGCHLD):
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR2})
        os.close(0)

    environment = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ} | {"A": "\udcff"}
    with open(tmp_path / "extra", "w") as extra:
        options = {"env": environment, "preexec_fn": prepare, "pass_fds": [extra.fileno()], "capture_output": True}
        for probe in (["grep", "^Sig[BI]", "/proc/self/status"], ["env"], ["ls", "/proc/self/fd"]):
            measured = subprocess.run([*MEASURE, *probe], **options)
            assert (measured.stdout, measured.returncode) == (subprocess.run(probe, **options).stdout, 0)
            assert b"Ran for" in measured.stderr


def test_each_signal_comes_once_however_it_is_sent():
    process = subprocess.Popen(
        [*MEASURE, sys.executable, "-c", ECHO_SIGNALS], stdout=-1, text=True, start_new_session=True
    )
    process.stdout.readline()

    def to_the_job(pid, number):
        for each in (psutil.Process(pid), *psutil.Process(pid).children(recursive=True)):
            each.send_signal(number)

    for send, number in ((os.killpg, signal.SIGINT), (to_the_job, signal.SIGTERM), (os.kill, signal.SIGUSR1)):
        send(process.pid, number)
        assert process.stdout.readline() == f"{number.name}\n"
    process.send_signal(signal.SIGRTMIN)
    assert (process.communicate(timeout=60)[0], process.returncode) == ("", 0)


def test_ctrl_z_fg_and_ctrl_c_in_a_shell():
    ours, theirs = pty.openpty()
    environment = os.environ | {"PS1": "prompt> ", "TERM": "dumb", "HISTFILE": ""}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    # Tests that were started in the background inherit an ignored SIGINT.
    command = ["env", "--default-signal=INT", "setsid", "--ctty", "bash", "--norc", "-i"]
    shell = subprocess.Popen(command, env=environment, **streams)
    shown = bytearray()

    def type_and_await(keys, answer):
        shown.clear()
        os.write(ours, keys.encode())
        until(
            lambda: shown.extend(os.read(ours, 4096) if select.select([ours], [], [], 0)[0] else b"") or answer in shown
        )

    try:
        type_and_await(f"{' '.join(MEASURE)} sed s/^/got-/\nfirst\n", b"got-first")
        type_and_await("\x1a", b"Stopped")
        # Until it has been scheduled to take its signal, it could still read what is typed for the shell.
        (sed,) = (each for each in psutil.Process(shell.pid).children(True) if each.name() == "sed")
        until(lambda: sed.status() == psutil.STATUS_STOPPED)
        type_and_await("fg\nsecond\n", b"got-second")
        type_and_await("\x03", b"prompt> ")
        assert b"Ended by SIGINT" in shown
        type_and_await("echo status $?\n", b"status 130")
    finally:
        os.close(ours)
        os.close(theirs)
        shell.wait()


def test_the_terminals_stop_is_not_sent_again_when_fg_has_overtaken_it(monkeypatch):
    relay, sent = SignalRelay(), []
    monkeypatch.setattr(os, "kill", lambda _, number: sent.append(number))
    for number, code, sender in ((signal.SIGTTIN, 0x80, 0), (signal.SIGTSTP, 0, 1)):  # the witness has had neither
        relay.pass_on(signal.struct_siginfo((number, code, 0, sender, 0, 0, 0)), os.getpid())
    relay.close()
    os.waitpid(relay.witness, 0)
    assert sent == [signal.SIGTSTP]


@pytest.mark.parametrize(("name", "status"), [("missing", 127), ("plain", 126), ("", 126)])
def test_a_command_that_cannot_run(tmp_path, name, status):
    (tmp_path / "plain").touch()
    done = gpuledger("measure", "--json", tmp_path / "run.json", tmp_path / name)
    assert (
        done.returncode == status and done.stderr.startswith("gpuledger: cannot run") and done.stderr.count("\n") == 1
    )
    assert not (tmp_path / "run.json").exists()


def test_a_file_is_checked_before_the_run_and_a_full_disk_changes_no_status(tmp_path):
    script = tmp_path / "script"
    script.write_text("echo ran $1; exit 5")
    script.chmod(0o755)
    for path in (tmp_path, script / "page.html"):
        refused = gpuledger("measure", "--html", path, script)
        assert (refused.returncode, refused.stdout) == (2, "") and "cannot write" in refused.stderr
    with open("/dev/full", "w") as full:
        done = subprocess.run([*COMMAND, "measure", "--json", "/dev/full", script, "--html"], stdout=-1, stderr=full)
    assert (done.returncode, done.stdout) == (5, b"ran --html\n")


def test_json_follows_the_programs_output_even_if_no_ledger_can_be_written(tmp_path):
    with open(tmp_path / "log", "w") as log:
        limited = ["sh", "-c", 'ulimit -f 4; exec "$@"', "sh", *COMMAND, "measure", "--json", "/dev/stdout"]
        done = subprocess.run([*limited, "echo", "first"], stdout=log, stderr=-1)
    first, rest = (tmp_path / "log").read_text().split("\n", 1)
    assert (done.returncode, first, json.loads(rest)["notes"][0]["kind"]) == (0, "first", "not_measured")
    assert b"cannot write" in done.stderr

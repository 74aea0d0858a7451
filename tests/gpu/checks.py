"""The daemon on a real, otherwise idle card, under a known load. It changes none of the card's settings."""

import argparse
import json
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil

from tests.gpu import amd_checks
from tests.gpu.verdicts import Verdict, dropped
from tests.gpu.workload import DUTY, HELD_BYTES, PERIOD_SECONDS, SENT_BYTES
from tests.support import cost
from tests.support.daemon import Daemon
from tests.support.scrape import Growth

HERE = Path(__file__).parent
SCRAPES = 11


def smi(field):
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader,nounits", "--id=0"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def examine(daemon, uuid, pid, ask_memory, seconds, environment=None):
    """Verdicts by name. `pid` is the workload's, and `environment` is for the witness."""
    command = [sys.executable, HERE / "witness.py", uuid, str(seconds)]
    daemon.watch(2, settle=1)
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as witness:
        scrapes, start = [daemon.scrape()], time.monotonic()
        for number in range(1, SCRAPES + 1):
            time.sleep(max(0, start + number * seconds / SCRAPES - time.monotonic()))
            scrapes.append(daemon.scrape())
        seen = json.load(witness.stdout)
    growth = Growth(scrapes[0], scrapes[-1])

    def gauge(name, **labels):
        return [sample.value for scrape in scrapes for sample in scrape.select(name, uuid=uuid, **labels)]

    return {
        "work": work(growth, uuid, pid in seen["pids"]),
        "samples": samples(gauge("gpu_utilization_ratio"), seen["sample_age"]),
        "memory": memory(growth.after.total("gpu_memory_used_bytes", uuid=uuid) / 2**20, ask_memory()),
        "energy": energy(growth.rate("gpu_energy_joules_total", uuid=uuid), seen),
        "GPM": gpm(gauge("gpu_sm_active_ratio"), seen["sm_ratio"]),
        "PCIe": pcie(gauge("gpu_pcie_bytes_per_second", direction="receive"), seen["has_pcie"]),
        "dropped readings": dropped(growth.after),
    }


def work(growth, uuid, is_listed):
    user = pwd.getpwuid(os.getuid()).pw_name
    own = growth.rate("job_gpu_seconds_total", user=user, uuid=uuid, state="busy")
    busy, stray = (growth.rate("gpu_seconds_total", uuid=uuid, state=state) for state in ("busy", "stray"))
    detail = f"of a load of {DUTY:.0%}, {own:.1%} went to {user} and {stray:.1%} to nobody"
    if is_listed:
        return Verdict(abs(own - DUTY) <= 0.03, detail)
    # As under gVisor, which makes all driver calls from one process of the host.
    return Verdict(abs(busy + stray - DUTY) <= 0.03, f"{detail}; the driver hides the pid, so the owner is NOT checked")


def samples(ratios, age):
    """A second's mean of this load stays near its duty, while a spot reading is mostly 0 or 1."""
    if age is None:
        return Verdict(None, "the driver keeps none, so spot readings stand in")
    means = sum(abs(ratio - DUTY) <= 0.25 for ratio in ratios)
    detail = f"{means} of {len(ratios)} readings look like means; the newest sample is {age:.1f} s old by Unix time"
    return Verdict(means > 0.75 * len(ratios), detail)


def memory(ours, theirs):
    passed = abs(ours - theirs) <= 2 and ours >= HELD_BYTES / 2**20
    return Verdict(passed, f"{ours:.0f} MiB, and {theirs:.0f} MiB by nvidia-smi")


def energy(watts, seen):
    counted, polled = seen["counted_watts"], seen["polled_watts"]
    if not (counted or polled):
        return Verdict(None, "the card reports neither energy nor power")
    passed = abs(watts / counted - 1) <= 0.05 if counted else abs(watts / polled - 1) <= 0.15
    return Verdict(passed, f"{watts:.1f} W booked; {counted:.1f} W by the card's counter, {polled:.1f} W by polling")


def gpm(ratios, theirs):
    """Ours are of single seconds, which hold one to two bursts of the load."""
    if theirs is None:
        return Verdict(None, "the card has none, or does not let this user sample it")
    if not ratios:
        return Verdict(False, "the card has it, but the daemon shows nothing")
    ours = median(ratios)
    passed = theirs / 2 - 1e-4 <= ours <= theirs * 2 + 1e-4
    return Verdict(passed, f"multiprocessors {ours:.2%} active, and {theirs:.2%} by the driver")


def pcie(rates, is_counted):
    if not is_counted:
        return Verdict(None, "without GPM it is measured over 20 ms, which mostly misses this load's short copies")
    ours, sent = median(rates or [0]), SENT_BYTES / PERIOD_SECONDS
    return Verdict(sent / 2 <= ours <= sent * 2, f"{ours / 1e6:.0f} MB/s received, of {sent / 1e6:.0f} MB/s sent")


def print_cost(pid, seconds=10):
    """A sandbox may lack other processes' CPU clocks or memory maps, which is no fault of the daemon's."""

    def cpu():
        before = cost.cpu_seconds(pid)
        time.sleep(seconds)
        return f"{(cost.cpu_seconds(pid) - before) / seconds:.2%} of a core"

    for measure in (cpu, lambda: f"{cost.pss_mebibytes(pid):.1f} MiB PSS"):
        try:
            print("cost:", measure())
        except (OSError, psutil.Error) as error:
            print("cost: cannot be measured here:", error)


def on_nvidia(seconds):
    uuid = smi("uuid")
    print(f"{smi('name')}, driver {smi('driver_version')}", flush=True)

    def verdicts(daemon, pid):
        return examine(daemon, uuid, pid, lambda: float(smi("memory.used")), seconds)

    return under_load([HERE / "workload.py"], {"CUDA_VISIBLE_DEVICES": uuid}, verdicts, seconds)


def on_amd(seconds):
    print("The first AMD GPU. To choose another, set ROCR_VISIBLE_DEVICES.", flush=True)
    return under_load(["-m", "tests.gpu.amd_workload"], {}, lambda d, _: amd_checks.examine(d, seconds), seconds)


def under_load(arguments, variables, examine, seconds):
    """Returns what makes the exit status."""
    with (
        tempfile.TemporaryDirectory() as directory,
        subprocess.Popen([sys.executable, *arguments], env=os.environ | variables, stdout=subprocess.PIPE) as workload,
    ):
        daemon = Daemon(Path(directory), ["serve", "--state-dir", directory], {})
        try:
            if not workload.stdout.readline():
                return "FAILED: the workload did not start"
            verdicts = examine(daemon.start(), workload.pid)
            for name, (passed, detail) in verdicts.items():
                print(f"{'skip' if passed is None else 'ok' if passed else 'FAIL':4} {name}: {detail}")
            failed = any(verdict.passed is False for verdict in verdicts.values())
            print("FAILED" if failed else "passed", flush=True)
            print_cost(daemon.process.pid, seconds / 4)
        finally:
            workload.kill()
            if daemon.process:
                daemon.stop()
                print(daemon.log)
    return failed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=44, help="how long to measure")
    seconds = parser.parse_args().seconds
    halves = [on_nvidia] * bool(shutil.which("nvidia-smi")) + [on_amd] * os.path.exists("/dev/kfd")
    if not halves:
        return "make test-gpu needs a machine with an NVIDIA card and nvidia-smi, or with an AMD card and ROCm."
    return next(filter(None, [half(seconds) for half in halves]), 0)


if __name__ == "__main__":
    sys.exit(main())

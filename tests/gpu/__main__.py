"""`make test-gpu`: the daemon on a real, otherwise idle card. It changes none of the card's settings."""

import os
import pwd
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support import cost
from tests.support.daemon import Daemon
from tests.support.scrape import Growth

DUTY, SECONDS = 0.4, 40


def smi(field):
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader,nounits", "--id=0"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def check(daemon, uuid):
    time.sleep(8)  # CUDA starts
    before, cpu = daemon.scrape(), cost.cpu_seconds(daemon.process.pid)
    time.sleep(SECONDS)
    growth = Growth(before, daemon.scrape())
    share = (cost.cpu_seconds(daemon.process.pid) - cpu) / SECONDS
    print(f"{smi('name')}, driver {smi('driver_version')}")
    print(f"cost: {share:.2%} of a core, {cost.pss_mebibytes(daemon.process.pid):.1f} MiB PSS")

    user = pwd.getpwuid(os.getuid()).pw_name
    busy = growth.rate("job_gpu_seconds_total", user=user, uuid=uuid, state="busy")
    stray = growth.rate("gpu_seconds_total", uuid=uuid, state="stray")
    print(f"duty {DUTY:.0%}: booked {busy:.1%} to {user} and {stray:.1%} to nobody")
    ours, theirs = growth.after.total("gpu_memory_used_bytes", uuid=uuid) / 2**20, float(smi("memory.used"))
    print(f"memory: {ours:.0f} MiB, and {theirs:.0f} MiB by nvidia-smi")
    return abs(busy - DUTY) <= 0.03 and abs(ours - theirs) <= 2 and ours >= 1024


def main():
    if not shutil.which("nvidia-smi"):
        return "make test-gpu needs a machine with an NVIDIA card and nvidia-smi."
    uuid = smi("uuid")
    command = [sys.executable, Path(__file__).with_name("workload.py"), str(DUTY)]
    with tempfile.TemporaryDirectory() as directory:
        daemon = Daemon(Path(directory), ["serve", "--state-dir", directory], {}).start()
        workload = subprocess.Popen(command, env=os.environ | {"CUDA_VISIBLE_DEVICES": uuid})
        try:
            passed = check(daemon, uuid)
        finally:
            workload.kill()
            daemon.stop()
            print(daemon.log)
    print("passed" if passed else "FAILED")
    return not passed


sys.exit(main())

"""Drives the guest's Slurm and systemd."""

import json
import math
import os
import subprocess
import time
from pathlib import Path

from tests.support import waiting

V2 = os.path.exists("/sys/fs/cgroup/cgroup.controllers")
KERNEL_SOURCE = "device-filter" if V2 else "device-probe"
MINORS = [2, 3, 0, 1]
"""Of the cards at NVML's indices 0 to 3."""
DEPLOY = Path("/opt/payload/deploy")
SETUP = Path("/opt/payload/tests/slurm/others/setup")
DROP_INS = Path("/etc/systemd/system/gpuledger.service.d")
PATIENCE, PAUSE = 240, 0.5
"""Seconds. The guest is slow, and eager polling takes the CPU from what it waits for."""


def until(condition):
    return waiting.until(condition, PATIENCE, PAUSE)


def sh(command, user=None):
    done = subprocess.run(["bash", "-c", command], **_as(user), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def spawn(command, user):
    return subprocess.Popen(["bash", "-c", command], **_as(user), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def _as(user):
    return {"user": user, "group": user, "extra_groups": [] if user else None, "cwd": "/tmp"}


def sbatch(user, options, script="exec sleep 999"):
    return sh(f"sbatch --parsable -o /dev/null {options} --wrap '{script}'", user)


def start(user, command):
    """For srun and salloc, which stay in the foreground. Returns the job's id."""
    known = set(sh("squeue -ho %A").split())
    spawn(command, user)
    return until(lambda: set(sh("squeue -ho %A -t running").split()) - known).pop()


def granted(job):
    """The NVML indices of a job's GPUs, by Slurm's own word. gres.conf lists the minors in order."""
    ranges = until(lambda: sh(f"scontrol -d show job {job} | grep -m1 -oP 'IDX:\\K[0-9,-]+' || true"))
    bounds = [[int(number) for number in part.split("-")] for part in ranges.split(",")]
    return sorted(MINORS.index(minor) for pair in bounds for minor in range(pair[0], pair[-1] + 1))


def held(job, user, source=KERNEL_SOURCE, raw_id=None):
    return {(raw_id or job, user, str(gpu), source) for gpu in granted(job)}


def pid_of(user, command):
    return int(until(lambda: sh(f"pgrep -n -u {user} -xf '{command}' || true")))


def work(driver, gpu, pid):
    with driver.changing():
        driver.cards[gpu].start(pid)
        driver.cards[gpu].load(60)


def warnings_of_doctor(driver):
    variables = " ".join(f"{key}={value}" for key, value in driver.environment.items() if key != "FAKE_NVML_CALLS")
    rows = json.loads(sh(f"{variables} gpuledger doctor --format json || true"))["rows"]
    return " ".join(row["finding"] for row in rows if row["check"] == "scheduler" and row["status"] != "ok")


def cancel_all():
    # By name, since Slurm 22.05 can refuse a task's raw ID.
    sh("squeue -rho %i | xargs -r scancel")
    try:
        until(lambda: not sh("squeue -h"))
    except AssertionError:
        print(sh("squeue; ps -eo pid,ppid,user,stat,wchan,args | tail -30; tail -n 40 /var/log/slurm/slurm*d.log"))
        raise


def next_second():
    """Waits for it, so that nothing earlier falls into a period that starts there."""
    second = math.ceil(time.time())
    until(lambda: time.time() >= second)
    return second


def reconciled(since, jobs):
    """By job, as sacct names it: sacct's own row, and the row of `report --reconcile`."""
    fields = "JobID,JobIDRaw,User,Start,End,ElapsedRaw,AllocTRES,NodeList,State"

    def finished():
        """sacct lags the controller, and shows an array's task under another name at first."""
        lines = sh(f"sacct -a -D -S now-1hours --parsable2 -o {fields} | tee /tmp/sacct").splitlines()
        rows = {line.split("|")[0]: dict(zip(fields.split(","), line.split("|"), strict=True)) for line in lines}
        return all(job in rows and rows[job]["End"][0].isdigit() for job in jobs) and rows

    theirs = until(finished)
    report = sh(f"gpuledger report --since @{since} --reconcile /tmp/sacct --format json")
    print(Path("/tmp/sacct").read_text(), report)
    return theirs, {row["job"]: row for row in json.loads(report)["rows"]}

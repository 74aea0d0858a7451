"""The guest's side of bench/diagnosis.py. It leaves the ledger and sacct's records in the shared folder."""

import json
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from tests.slurm.guest import sh, until
from tests.slurm.trials import Trial

SHARE = Path("/srv/share")
LEDGER, COPY = "file:/var/lib/gpuledger/ledger.db?mode=ro", "/tmp/ledger.db"


def save(jobs):
    with closing(sqlite3.connect(LEDGER, uri=True)) as live, closing(sqlite3.connect(COPY)) as copy:
        live.backup(copy)
    shutil.copy(COPY, SHARE)
    (SHARE / "jobs.json").write_text(json.dumps(jobs))


def test_trials(service, driver, limits, request):
    plan, jobs = json.loads((SHARE / "plan.json").read_text()), {}
    if plan["with_sacct"]:
        sh("echo JobAcctGatherType=jobacct_gather/cgroup >>/etc/slurm/slurm.conf")
        request.getfixturevalue("accounting")
    sh("chmod o+r /dev/vda")
    for planned in plan["trials"]:
        trial = Trial(driver, planned["slurm"], planned["program"], planned["script"], plan["reads_a_second"])
        until(trial.follow)
        until(lambda: not sh("squeue -h"))
        jobs[trial.job] = trial.kernel.highest if trial.kernel else {}
        service.when(lambda scrape, job=trial.job: scrape.value("job_end_timestamp_seconds", jobid=job))
        save(jobs)
        print(f"{time.strftime('%T')} job {trial.job}: {planned['name']}", flush=True)
    service.watch(2)
    save(jobs)
    if plan["with_sacct"]:
        (SHARE / "sacct").write_text(sh("sacct -a -S now-1days -nP -o JobID,State,TotalCPU"))

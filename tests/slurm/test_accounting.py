"""From real jobs, through the packaged daemon and its ledger, to Slurm's own accounting."""

import json
from pathlib import Path

from pytest import approx

from tests.slurm.guest import granted, held, next_second, pid_of, reconciled, sbatch, sh, start, until

HELD_SECONDS = 40
"""Well above the 10 s that `--reconcile` forgives, so that agreement means something."""


def test_an_idle_salloc_a_working_job_and_an_array_agree_with_sacct(accounting, service, driver):
    since = next_second()
    # One launch at a time: a slow guest makes the cgroups of a crowd long after sacct's start.
    idle = start("bob", "salloc --gres=gpu:1 sleep 997")
    service.holds(held(idle, "bob"))
    working = sbatch("alice", "--gres=gpu:1", "exec sleep 998")
    with driver.changing():
        card = driver.cards[granted(working)[0]]
        card.start(pid_of("alice", "sleep 998"))
        card.load(60)
    array = sbatch("bob", "--gres=gpu:1 --array=7-8 --hold")
    for count, task in enumerate((7, 8), 3):
        sh(f"scontrol release {array}_{task}")
        service.when(lambda scrape, count=count: len(scrape.holdings()) == count)

    users = {idle: "bob", working: "alice", f"{array}_7": "bob", f"{array}_8": "bob"}
    raw_ids = dict(line.split() for line in sh("squeue -ho '%i %A'").splitlines())
    service.holds(set().union(*(held(name, user, raw_id=raw_ids[name]) for name, user in users.items())))
    growth = service.watch(HELD_SECONDS, settle=3)
    for name, raw_id in raw_ids.items():
        own = {"jobid": raw_id, "user": users[name], "gpu": granted(name)[0]}
        assert growth.rate("job_gpu_seconds_total", **own) == approx(1)
        busy = growth.rate("job_gpu_seconds_total", state="busy", **own)
        assert busy == (approx(0.6, abs=0.01) if name == working else 0)

    with driver.changing():
        card.values |= {"compute": [], "load": [(0, 0)]}
    for name, raw_id in raw_ids.items():
        sh(f"scancel {name}")  # a task's raw ID can be that of its whole array
        service.when(lambda scrape, raw_id=raw_id: scrape.value("job_end_timestamp_seconds", jobid=raw_id))

    theirs, ours = reconciled(since, users)
    assert {name: row["explanation"] for name, row in ours.items()} == dict.fromkeys(users, "agree")
    assert {name: row["user"] for name, row in ours.items()} == {name: theirs[name]["User"] for name in users} == users
    for name, row in ours.items():
        assert row["sacct_hours"] * 3600 == approx(int(theirs[name]["ElapsedRaw"]))
        assert row["allocated_hours"] * 3600 >= HELD_SECONDS
    rows = json.loads(sh(f"gpuledger report --since @{since} --by job --format json"))["rows"]
    assert {row["job"] for row in rows if row["busy_hours"]} == {working}


def test_whatif_reads_sacct_whatever_its_columns_and_text(accounting, installed):
    since, directory = next_second(), Path("/tmp/a|b\nc|d")
    directory.mkdir()
    first = sbatch("alice", f"--gres=gpu:2 -J 'x|\ny' -D '{directory}'", "true |\ncat\n\nsleep 2 || true")
    second = sbatch("alice", f"--gres=gpu:1 -d afterany:{first}", "true")
    sacct = f"sacct -j {first},{second}"
    until(lambda: sh(f"{sacct} -XPn -o State").split() == ["COMPLETED"] * 2)
    elapsed = [int(seconds) for seconds in sh(f"{sacct} -XPn -o ElapsedRaw").split()]

    columns = "JobName,JobID,SubmitLine,Submit,Eligible,Start,WorkDir,End,AllocTRES"
    forms = f"{sacct} -P -o ALL; SLURM_TIME_FORMAT=%s {sacct} -p -o {columns}; {sacct} -P --delimiter=, -o {columns}"
    # Joined, they list each job three times.
    result = json.loads(sh(f"({forms}) | gpuledger whatif --jobs - --gpus 2 --since @{since} --format json"))
    assert (result["jobs"], result["gpu_hours"] * 3600) == (2, approx(2 * elapsed[0] + elapsed[1]))
    assert result["notes"][0].startswith("4 of the records repeat") and result["max_wait_seconds"] <= 1

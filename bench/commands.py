"""report over a million jobs, whatif's replay, and the grouping in ranks."""

import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from gpuledger.analysis import structure
from gpuledger.analysis.replay import Policy, replay
from gpuledger.inputs.job_files import JobRun

from bench.targets import at_most, missed
from tests.support.churn import Churn
from tests.support.daemon import COMMAND
from tests.support.rig import START, Rig

JOB_SECONDS, GPUS = 240, 8


def ledger(directory, count):
    """The real tables, filled by SQL: 500 users, and a GPU's jobs back to back. The triggers write the spans."""
    directory.mkdir()
    rig = Rig(directory, node="simulated")
    Churn(1, gpus=GPUS).start(rig)
    rig.store.close()
    numbers = f"WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < {count - 1})"
    start = f"{START} + i / {GPUS} * {JOB_SECONDS}"
    with closing(sqlite3.connect(directory / "ledger.db")) as db:
        db.executescript(f"""BEGIN;
            {numbers} INSERT INTO jobs (id, jobid, uid, user, scheduler, account, partition, account_source, app,
                    array_id, started, ended, xids)
                SELECT 1000 + i, 5000000 + i, i % 500, 'user' || (i % 500), 'slurm', 'account' || (i % 50), 'main',
                    'scheduler', 'app' || (i % 1000), '', {start}, {start} + {JOB_SECONDS}, '[]' FROM n;
            INSERT INTO holdings (id, job, gpu, mig, share, source, held, since, until)
                SELECT id + {count}, id, 1 + id % {GPUS}, '', 1, 'device-filter', 0, started, started FROM jobs;
            UPDATE holdings SET until = since + {JOB_SECONDS}, busy = id % 241 * 1000000,
                idle = (240 - id % 241) * 1000000, dormant = id % 7 * 1000,
                energy = 50000000, memory_peak_bytes = 1 << 33;
            INSERT INTO gpu_spans SELECT until, since, gpu, busy, idle, 0, 0, 0, 0, energy, (until - {START}) * 1000000
                FROM holdings;
            COMMIT;""")
    return START + count // GPUS * JOB_SECONDS


def report(directory, until, *flags, since=START):
    """Seconds and MiB. Both edges cut through jobs."""
    period = ["--since", f"@{since + 100}", "--until", f"@{until - 100}"]
    started = time.perf_counter()
    with subprocess.Popen(
        [*COMMAND, "report", "--state-dir", directory, *period, *flags], stdout=subprocess.DEVNULL
    ) as run:
        _, status, usage = os.wait4(run.pid, 0)
    assert status == 0
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def reports():
    with tempfile.TemporaryDirectory() as directory:
        small, large = Path(directory) / "small", Path(directory) / "large"
        ends = ledger(small, 100_000), ledger(large, 1_000_000)
        tenth, _ = report(small, ends[0])
        for flags in ((), ("--by", "job"), ("--format", "html")):
            seconds, mebibytes = report(large, ends[1], *flags)
            at_most(" ".join(("report", *flags, "over a million jobs")), seconds, 10, " s")
            at_most("  its memory", mebibytes, 500, " MiB")
            if not flags:
                at_most("  its time, against a tenth of the jobs", seconds / tenth, 11)
                week, _ = report(large, ends[1], "--user", "user7", since=ends[1] - 7 * 86400)
                at_most(f"  one user's week ({week:.2f} s), against everyone's year", week / seconds, 0.1)


def replays():
    chance, now, jobs = random.Random(1), 0.0, []
    for _ in range(1_000_000):
        now += chance.expovariate(1 / 50)
        duration = chance.expovariate(1 / 3600)
        jobs.append(JobRun(now, duration, chance.choice((1, 1, 1, 2, 4, 8)), limit=2 * duration))
    for backfill in (False, True):
        started = time.perf_counter()
        result = replay(jobs, 220, Policy(backfill))
        name = (
            f"whatif, a million jobs, {'backfill' if backfill else 'in order'}, {result['utilization']:.0%} allocated"
        )
        at_most(name, time.perf_counter() - started, 60, " s")


def ranks():
    common = [(f"f{depth}", f"f{depth + 1}") for depth in range(60)]
    kinds = [[*common, *(("f9", f"kind{kind}-{call}") for call in range(20))] for kind in range(14)]
    processes = {f"rank{rank}": frozenset(kinds[rank % 14]) for rank in range(65_536)}
    started = time.perf_counter()
    groups = structure.group(processes, 0.9)
    assert len(groups) == 14 and structure.subsumption(groups) and structure.lattice(groups)
    at_most("ranks, 65,536 processes of 80 pairs in 14 groups", time.perf_counter() - started, 1, " s")


if __name__ == "__main__":
    reports()
    replays()
    ranks()
    sys.exit(bool(missed))

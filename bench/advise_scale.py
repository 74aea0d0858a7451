"""How the time and memory of advise grow: with one user's applications, and with the site's jobs."""

import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from gpuledger.devices.records import Card

from bench.targets import at_most, missed
from tests.support.daemon import COMMAND
from tests.support.rig import START, Rig, census, reading

GPUS, SLOT_SECONDS, FIRST_ID = 512, 1500, 5_000_000
CARDS = [
    Card(f"GPU-{i}", i, i, "H100" if i % 2 else "A100", memory_bytes=80 << 30, power_limit_watts=400)
    for i in range(GPUS)
]


def ledger(directory, count, user, app):
    """Simulated jobs, filled in by SQL, on A100s and H100s in turn. `user` and `app` are expressions in `i`."""
    directory.mkdir()
    rig = Rig(directory, node="simulated")
    rig.step([reading(card, 0, watts=50) for card in CARDS], census(), seconds=0)
    rig.store.close()
    start, seconds = f"{START} + 1 + i / {GPUS} * {SLOT_SECONDS}", "(1400 - i % 2 * 700 + i % 41)"
    with closing(sqlite3.connect(directory / "ledger.db")) as db:
        db.executescript(f"""BEGIN;
            WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < {count - 1})
            INSERT INTO jobs (id, jobid, uid, user, scheduler, account, partition, account_source, app, array_id,
                    started, ended, xids, host_until, cpu, oom_kills, cores, memory_peak_bytes, memory_limit_bytes)
                SELECT 1000 + i, {FIRST_ID} + i, {user}, 'user' || ({user}), 'slurm', 'lab', 'main', 'scheduler',
                    'app' || ({app}), '', {start}, {start} + {seconds}, '[]', {start} + {seconds},
                    {seconds} * 2000000, 0, 8, 1 << 34, 1 << 36 FROM n;
            INSERT INTO holdings (id, job, gpu, mig, share, source, held, since, until, busy, idle, energy,
                    memory_active, memory_peak_bytes)
                SELECT j.id + {count}, j.id, g.id, '', 1, 'device-filter', 0, started, started, 0, 0, 0, 0, 1 << 33
                FROM jobs j JOIN gpus g ON g.uuid = 'GPU-' || (j.id % {GPUS});
            UPDATE holdings SET (until, busy, idle, memory_active, energy) = (
                SELECT ended, (ended - started) * 900000, (ended - started) * 100000, (ended - started) * 300000,
                    (ended - started) * 250000 FROM jobs WHERE jobs.id = job);
            COMMIT;""")
    return "--state-dir", directory, "--since", f"@{START}", "--until", f"@{START + (count // GPUS + 1) * SLOT_SECONDS}"


def advise(*arguments):
    """Processor seconds, which other work on the machine changes little, and MiB."""
    with subprocess.Popen([*COMMAND, "advise", *arguments, "--format", "json"], stdout=subprocess.DEVNULL) as run:
        _, status, usage = os.wait4(run.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def compare(name, small, large, most_time, most_memory):
    print(f"{name}: {small[0]:.1f} s and {small[1]:.0f} MiB, then {large[0]:.1f} s and {large[1]:.0f} MiB")
    at_most("  time, ten times the jobs against one", large[0] / small[0], most_time)
    at_most("  memory", large[1] / small[1], most_memory)


def applications(top):
    for name, runs in (("once", 1), ("twice on each model", 4)):
        sources = (ledger(top / f"{runs}-{count}", count, "0", f"i / {runs}") for count in (800, 8000))
        costs = (advise("--user", "user0", *source) for source in sources)
        compare(f"800 and 8,000 jobs of one user, each application {name}", *costs, 11, 3)


def sites(top):
    """Each application of 500 users runs on both models. The job asked about has no other runs to go by."""
    counts, app = (100_000, 1_000_000), "CASE i WHEN 8 THEN 'once' ELSE i / 2 % 1000 END"
    sources = [ledger(top / str(count), count, "i / 2 % 500", app) for count in counts]
    compare("one ID among 100,000 and a million jobs", *(advise(str(FIRST_ID + 8), *s) for s in sources), 2, 1.5)
    compare("--all over the same", *(advise("--all", *source) for source in sources), 11, 1.5)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        applications(Path(directory))
        sites(Path(directory))
    sys.exit(bool(missed))

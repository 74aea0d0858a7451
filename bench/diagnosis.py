"""How often the diagnosis is right about causes that really happen, in the emulated Slurm guest."""

import argparse
import json
import os
import random
import re
import shutil
import subprocess
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from gpuledger import api
from gpuledger.documents.diagnosis_sentences import host_sentence

from tests.slurm import launch

DIRECT, CHILD, STEP = "exec {}", "{}; exit $?", "srun {}"
WAITS = ("cpu_wait", "memory_wait", "storage_wait")
MIB = 1 << 20
CHECKS = ("tests/slurm/test_host.py", f"{launch.OTHERS}/test_host_edges.py")


def trials(draw, disk_seconds):
    """One of each kind: its name, the cause that should come first, Slurm's options, and the program's."""
    uniform, choice = draw.uniform, draw.choice

    def step():
        return round(uniform(0.15, 0.4), 2)

    def reading(seconds):
        return {"reads": max(1, round(seconds / disk_seconds)), "read_kib": choice([16, 64]), "data_mib": 8000}

    s, cores = step(), choice([1, 2])
    program = {"step": s, "workers": draw.randint(2, 4), "prepare": s * cores * uniform(1.5, 5)}
    yield "all cores", "all_cores_busy", f"-c {cores}", program
    s, workers = step(), choice([0, 0, 1])
    program = {"step": s, "workers": workers, "prepare": s * (workers + uniform(0.8, 4))}
    yield "one core", "one_core_busy", "-c 2", program
    s = step()
    program = {"step": s, "workers": choice([0, 1, 2]), "prepare": s * uniform(0, 0.2), **reading(s * uniform(1.7, 6))}
    yield "slow disk", "storage", "-c 2", program
    s, limit = step(), draw.randint(100, 160)
    program = {"step": s, **reading(s * uniform(2.5, 6)), "read_kib": 124, "data_mib": draw.randint(24, 40)}
    program["from_mib"] = draw.randint(2000, 8000)
    yield "little memory", "memory_short", f"-c 2 --mem={limit}M", program | {"hold_mib": limit - draw.randint(12, 17)}
    program = {
        "step": step(),
        "workers": choice([0, 1]),
        "leak_after": uniform(3, 10),
        "leak_mib": choice([8, 30, 300]),
    }
    yield "OOM kill", "out_of_memory", f"-c 2 --mem={draw.randint(60, 150)}M", program | {"seconds": 200}
    program = {"step": step(), "seconds": choice([0, uniform(2, 8)]), "hang": uniform(12, 20)}
    yield "asleep", "nothing_running", "-c 2", program
    s = step()
    yield "remote wait", "unknown", "-c 2", {"step": s, "remote": s * uniform(1, 4)}
    s = step()
    program = {"step": s, "workers": choice([1, 2]), "prepare": s * uniform(0.1, 0.5), "seconds": uniform(35, 45)}
    yield "healthy", None, "-c 2 --mem=100M", program | (reading(s * 0.3) if choice([0, 1]) else {})


def plan(seed, rounds):
    draw = random.Random(seed)
    reads_a_second, planned = draw.randint(25, 50), []
    for _ in range(rounds):
        for name, cause, slurm, program in trials(draw, 1 / reads_a_second):
            usual = {"seconds": draw.uniform(15, 25), "spin": draw.choice([0, 1, 1])}
            script = draw.choice([DIRECT, CHILD, STEP])
            planned.append({"name": name, "cause": cause, "slurm": slurm, "program": usual | program, "script": script})
    return {"reads_a_second": reads_a_second, "trials": planned}


def run(guest, planned, payload, results, checks):
    results.mkdir(parents=True)
    shutil.copy(payload, results)
    (results / "plan.json").write_text(json.dumps(planned))
    command = launch.pytest_in(guest, results, ["-qs", f"{launch.OTHERS}/run_trials.py", *checks])
    subprocess.run(command, env=os.environ | {"SLURM_VM_TIMEOUT": str(900 + 150 * len(planned["trials"]))})
    (results / payload.name).unlink()


def seconds(clock):
    return sum(float(part) * 60**place for place, part in enumerate(reversed(clock.split(":"))))


def judged(results):
    """Each trial with the job's document, the figures that the ledger has, and those of the kernel and of sacct."""
    planned, jobs = (json.loads((results / name).read_text()) for name in ("plan.json", "jobs.json"))
    lines = (results / "sacct").read_text().splitlines() if (results / "sacct").exists() else []
    books = api.connect(state_dir=results)
    for trial, (number, theirs) in zip(planned["trials"], jobs.items(), strict=False):
        job = books.job(number)
        host, length = job["host"], job["allocated_hours"] * 3600
        ours = host | {"cpu_seconds": (host["cpu_hours"] or 0) * 3600}
        ours |= {f"{name}_seconds": host[name] * length for name in WAITS if host[name] is not None}
        if rows := [line.split("|") for line in lines if re.match(rf"{number}[|.]", line)]:
            ours |= {"sacct: cpu_seconds": ours["cpu_seconds"], "sacct: was killed": int(bool(host["oom_kills"]))}
            was_killed = int(any(state == "OUT_OF_MEMORY" for _, state, _ in rows))
            theirs |= {"sacct: cpu_seconds": seconds(rows[0][2]), "sacct: was killed": was_killed}
        yield trial, job, {name: (ours.get(name) or 0, value) for name, value in theirs.items()}


def report(results):
    print(f"\n{results.name}")
    outcomes, figures = Counter(), defaultdict(list)
    for trial, job, pairs in judged(results):
        kinds = [cause["kind"] for cause in job["diagnosis"]]
        first = next(iter(kinds), None)
        outcome = "right" if first == trial["cause"] else "missed" if first in (None, "unknown") else "wrong"
        outcomes[outcome] += 1
        outcomes["with another cause named too"] += outcome == "right" and bool({*kinds[1:]} - {"unknown"})
        print(f"{job['job']:>3} {trial['name']:14}{outcome:7}{job['efficiency']:4.0%} busy: {', '.join(kinds) or '-'}")
        print(f"      {host_sentence(job['host'])}")
        for name, pair in pairs.items():
            unit = MIB if name.endswith("bytes") else 1
            figures[name.replace("bytes", "MiB")].append([value / unit for value in pair])
    print(", ".join(f"{count} {outcome}" for outcome, count in outcomes.items()))
    print(f"{'':22}{'jobs':>5}{'booked':>9}{'theirs':>9}  booked less theirs, in one job")
    for name, pairs in figures.items():
        (ours, theirs), errors = map(sum, zip(*pairs, strict=True)), [a - b for a, b in pairs]
        print(f"{name:22}{len(pairs):5}{ours:9.1f}{theirs:9.1f}  {min(errors):+.1f} to {max(errors):+.1f}")


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.diagnosis", description=__doc__)
    parser.add_argument("--guests", nargs="+", choices=launch.GUESTS, default=launch.IN_CI)
    parser.add_argument("--seed", default="1")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--results", type=Path, default=Path("build/diagnosis"), help="any that are there are reused")
    parser.add_argument("--without-sacct", action="store_true", help="its database is slow to start")
    parser.add_argument("--without-checks", action="store_true", help="skip the tests that follow the trials")
    options = parser.parse_args()
    checks = () if options.without_checks else CHECKS
    folders = {guest: options.results / f"{guest}-{options.seed}" for guest in options.guests}
    if missing := [guest for guest, folder in folders.items() if not folder.exists()]:
        with tempfile.TemporaryDirectory() as share:
            launch.pack(Path(share), missing)
            for guest in missing:
                planned = plan(f"{options.seed} {guest}", options.rounds) | {"with_sacct": not options.without_sacct}
                run(guest, planned, Path(share, "payload.tar"), folders[guest], checks)
    for folder in folders.values():
        report(folder)


if __name__ == "__main__":
    main()

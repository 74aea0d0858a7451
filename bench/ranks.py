"""How often the verdict of ranks is wrong on simulated recordings, and what its largest inputs cost."""

import itertools
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from gpuledger import api
from gpuledger.inputs.stacks import MAX_FILE_BYTES

from bench.targets import at_most, missed
from tests.support import stack_profiles
from tests.support.daemon import COMMAND

WAIT = "main;step;wait"


def verdicts(ranks, samples, extra, trials):
    """Every rank waits for 30% of its time, and rank 0 for `extra` more."""
    for seed in range(trials):
        program = stack_profiles.program(seed)
        programs = [stack_profiles.with_call(program, WAIT, 0.3 + extra * (rank == 0)) for rank in range(ranks)]
        with tempfile.TemporaryDirectory() as folder:
            yield api.ranks_of_stacks(stack_profiles.record(Path(folder), programs, samples, random.Random(seed)))


def accuracy():
    for ranks, samples in itertools.product((4, 64), (115, 1000)):
        name, trials = f"{ranks} ranks of {samples} samples", 1000 if ranks == 4 else 100
        alarms = sum(result["outcome"] == "differ" for result in verdicts(ranks, samples, 0, trials))
        at_most(f"{name}, false alarms in {trials}", alarms, trials / 100)
        for extra in (0.15, 0.3, 0.6):
            results = list(verdicts(ranks, samples, extra, 100))
            right = sum([group["members"] for group in result["groups"][1:]] == [["rank0"]] for result in results)
            named = sum(" in wait, " in result["verdict"] for result in results)
            alike = sum(result["outcome"] == "alike" for result in results)
            print(f"  {extra:.0%} more, of 100: the rank found {right}, the call named {named}, called alike {alike}")


def distinct_lines(rank):
    for first in itertools.count(step=10):
        yield "main;" + ";".join(f"f{rank}_{first + depth}" for depth in range(10)) + " 1\n"


def repeated_lines(rank):
    stacks, rng = list(stack_profiles.program(0, 5000)), random.Random(rank)
    while True:
        yield rng.choice(stacks).replace(";", f" (model.py:{rng.randrange(9)});") + " 1\n"


def cost(name, lines, files, size, most_mib):
    with tempfile.TemporaryDirectory() as folder:
        for rank in range(files):
            with open(f"{folder}/rank{rank}", "w") as file:
                left = size
                for line in lines(rank):
                    if (left := left - len(line)) < 0:
                        break
                    file.write(line)
        command = subprocess.Popen([*COMMAND, "ranks", folder, "--format=json"], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(command.pid, 0)
        assert status == 0
    at_most(f"{name}, {usage.ru_utime + usage.ru_stime:.1f} s of CPU", usage.ru_maxrss / 1024, most_mib, " MiB")


if __name__ == "__main__":
    accuracy()
    cost("4 files of 889 KiB, distinct frames", distinct_lines, 4, 889 << 10, 200)
    cost("a file of 32 MiB, distinct frames", distinct_lines, 1, MAX_FILE_BYTES // 8, 200)
    cost("256 files of 256 KiB, distinct frames", distinct_lines, 256, 256 << 10, 200)
    cost("a file of 256 MiB, distinct frames", distinct_lines, 1, MAX_FILE_BYTES, 200)
    cost("a file of 256 MiB, 5,000 functions", repeated_lines, 1, MAX_FILE_BYTES, 200)
    cost("4,096 files of 16 KiB, 5,000 functions", repeated_lines, 4096, 16 << 10, 500)
    sys.exit(bool(missed))

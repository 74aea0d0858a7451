"""Five days of a real 4xA100 node (University of Oslo), as surveys and censuses."""

import csv
from itertools import groupby

from gpuledger.devices.records import Card, Process

from tests.support.rig import census, job, reading

STEP = 300
START = 1_687_429_200
"""2023-06-22 10:20 UTC, one step before the first sample."""
USER_HOURS = {"user01": 126.17, "user02": 166.58, "user03": 0.17}
CARDS = [Card(f"GPU-{index}", index, index, "A100") for index in range(4)]


def steps(data):
    """An empty node first, to start from; then one step for each instant of the recording."""
    yield [reading(card, 0) for card in CARDS], census()
    with open(data / "trace-uio/ml8-samples.csv") as file:
        for _, rows in groupby(csv.DictReader(file), key=lambda row: row["time"]):
            processes, owners = {card: [] for card in CARDS}, {}
            for pid, row in enumerate(rows, 1):
                if row["gpu_mask"] != "0":
                    about = {"scheduler": "none", "account": "", "partition": "", "app": row["command"]}
                    owners[pid] = job(row["job"], row["user"], source="process", **about)
                    process = Process(pid, int(row["gpu_mem_kib"]) * 1024, use=float(row["gpu_pct"]) / 100)
                    processes[CARDS[len(row["gpu_mask"]) - 1]].append(process)
            readings = [reading(card, min(1, sum(p.use for p in on)), *on) for card, on in processes.items()]
            yield readings, census(*owners.values(), pids=owners)


def replay(rig, data):
    """Yields after each step."""
    for number, (readings, seen) in enumerate(steps(data)):
        yield rig.step(readings, seen, STEP if number else 0)

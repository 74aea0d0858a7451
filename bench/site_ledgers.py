"""Simulated nodes of 8 GPUs that are never free, with 500 users and a median job of two hours."""

import random
import shutil
import sqlite3
from contextlib import closing

from gpuledger.devices.records import Activity, Card, Process, Reading
from gpuledger.jobs.records import HostUsage
from gpuledger.ledger.accounts import SECOND

from tests.support.rig import Rig, census, job, key

GPUS, USERS, MEDIAN_JOB_SECONDS = 8, 500, 2 * 3600
TEMPLATE = "node-0000"
"""The first node's name. It is also a part of its UUIDs."""


def host_usage(age, chance):
    """Of a job that has run for so many seconds. Every counter moves."""
    return HostUsage(
        cpu=round(age * 3.7 * SECOND),
        oom_kills=0,
        read_bytes=round(age * 5e7),
        written_bytes=round(age * 1e6),
        cpu_pressure=round(age * 0.02 * SECOND),
        memory_pressure=round(age * 0.001 * SECOND),
        io_pressure=round(age * 0.05 * SECOND),
        cores=8,
        memory_bytes=chance.randrange(1 << 34, 1 << 35),
        memory_peak_bytes=1 << 35,
        memory_limit_bytes=1 << 36,
    )


class BusyNode:
    """It books through the real ledger, with an interval that ends at each job's end."""

    def __init__(self, directory, start, median_job_seconds=MEDIAN_JOB_SECONDS):
        self._median = median_job_seconds
        directory.mkdir(parents=True)
        self.rig, self._chance = Rig(directory, interval=300, start=start, node=TEMPLATE), random.Random(1)
        self._cards = [Card(f"GPU-{TEMPLATE}-{gpu:026}", gpu, gpu, "NVIDIA H100 80GB HBM3") for gpu in range(GPUS)]
        self._jobs, self._count = dict.fromkeys(self._cards, (None, 0, 0)), 0
        self._step(start)

    def run_to(self, wall):
        while (now := self.rig.now.wall) < wall:
            self._step(min(wall, now // 300 * 300 + 300, *(end for *_, end in self._jobs.values())))

    def _step(self, wall):
        chance, readings, owners, hosts = self._chance, [], {}, {}
        for card, (running, began, end) in self._jobs.items():
            if wall >= end:
                self._count += 1
                user = int(USERS * chance.random() ** 2)
                about = {"account": f"account{user % 50}", "app": f"app{chance.randrange(3)}.py"}
                running, began = job(self._count, f"user{user}", card, **about), wall
                self._jobs[card] = running, wall, wall + 1 + round(self._median * chance.lognormvariate(0, 1))
            busy, owners[card.gpu + 1] = chance.random(), running
            activity = Activity(busy, (Process(card.gpu + 1, 1 << 33),), busy / 2, busy / 3, tensor_active=busy / 4)
            readings.append(Reading(card, {"": activity}, {}, 100 + 500 * busy))
            hosts[key(running)] = host_usage(wall - began, chance)
        self.rig.step(readings, census(*owners.values(), pids=owners), wall - self.rig.now.wall, hosts)


def name_of(number):
    return f"node-{number:04}"


def ledgers(directory, count, since, until):
    """The others are copies of the first, with other GPUs, job IDs and users."""
    first = BusyNode(directory / TEMPLATE, since)
    first.run_to(until)
    first.rig.store.close()
    for number in range(1, count):
        own = shutil.copytree(directory / TEMPLATE, directory / name_of(number))
        user = f"(CAST(substr(user, 5) AS INTEGER) + {number * 50 // 7}) % {USERS}"
        with closing(sqlite3.connect(own / "ledger.db")) as db:
            db.executescript(f"""
                UPDATE node SET name = '{own.name}';
                UPDATE gpus SET uuid = replace(uuid, '{TEMPLATE}', '{own.name}'),
                    card = replace(card, '{TEMPLATE}', '{own.name}');
                UPDATE jobs SET jobid = jobid + {number * 1_000_000}, user = 'user' || ({user}),
                    account = 'account' || ({user} % 50);""")
    return [directory / name_of(number) / "ledger.db" for number in range(count)]

"""1,000 simulated nodes of 8 GPUs, with job churn and 500 users, scraped by one real Prometheus."""

import argparse
import mmap
import os
import random
import re
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from gpuledger.devices.readings import Activity, Process
from gpuledger.devices.surveyor import Surveyor
from gpuledger.outputs import web
from gpuledger.outputs.site import Site
from gpuledger.simulate import recorder

from bench.targets import at_most, missed
from scripts import backfill, run, servers
from tests.fake_nvml.driver import Driver, build
from tests.support.daemon import get
from tests.support.rig import Rig, census, job

SCRAPE_SECONDS, USERS, MEDIAN_JOB_SECONDS = 15, 500, 2 * 3600
READ_FOR_AN_HOUR = re.compile(r"gpuledger_(user_|gpu_(seconds|energy|first_seen))")


def sound_reading(directory):
    """Of a card that reports everything."""
    driver = Driver(build(directory / "lib"), directory)
    with driver.changing():
        driver.add_card().report_health()
        driver.cards[0].monitor(sm=50)
    os.environ.update(driver.environment)
    surveyor = Surveyor(mmap.mmap(-1, 1))
    surveyor.survey()
    time.sleep(0.2)
    return surveyor.survey().readings[0]._replace(energy_millijoules=None)


class SimulatedNode:
    def __init__(self, number, template, start):
        self.name, self._template, self._chance = f"n{number}", template, random.Random(number)
        self._cards = [template.card._replace(uuid=f"GPU-{number:032}-{gpu}", gpu=gpu, minor=gpu) for gpu in range(8)]
        self._jobs, self._next_id = dict.fromkeys(self._cards, (None, 0)), number * 100_000
        self.rig, self.site = Rig(interval=3600, start=start - 26 * 3600, node=self.name), Site()
        for ago in (*range(26 * 3600, 0, -1800), 0):  # users' series stay for 25 hours
            self.advance(start - ago)

    def advance(self, wall):
        chance, readings, owners = self._chance, [], {}
        for card, (presence, end) in self._jobs.items():
            if wall >= end:
                self._next_id += 1
                user = int(USERS * chance.random() ** 2)
                presence = job(self._next_id, f"user{user}", card, account=f"account{user % 50}", app="train.py")
                self._jobs[card] = presence, wall + MEDIAN_JOB_SECONDS * chance.lognormvariate(0, 1)
            owners[card.gpu + 1], busy = presence, round(chance.random(), 2)
            moving = {
                key: round(chance.random(), 3)
                for key in self._template.gauges
                if re.search("ratio|watts|second", key[0])
            }
            activity = {"": Activity(busy, (Process(card.gpu + 1, 1 << 33),), busy / 2, busy / 3)}
            readings.append(
                self._template._replace(
                    card=card,
                    activity=activity,
                    moving_gauges=self._template.gauges | moving,
                    power_watts=100 + 300 * busy,
                )
            )
        return self.rig.step(readings, census(*owners.values(), pids=owners), wall - self.rig.now.wall)

    def answer(self, path):
        self.site.publish(self.advance(time.time()))
        return self.site.answer(path)


def disk_per_node_day(directory, template):
    """From the block that Prometheus's own writer makes of ten nodes' six hours."""
    start = time.time() // 86400 * 86400
    with (directory / "ten.txt").open("w") as file:
        for node in (SimulatedNode(number, template, start) for number in range(10)):
            writer = recorder.Recorder(file, "simulated", node.name)
            for seconds in range(SCRAPE_SECONDS, 6 * 3600, SCRAPE_SECONDS):
                writer.record(node.advance(start + seconds))
        file.write(recorder.END)
    backfill.load(directory / "ten", directory / "ten.txt")
    (directory / "ten.txt").unlink()
    return sum(path.stat().st_size for path in directory.glob("ten/data/**/*") if path.is_file()) * 4 / 10


def load_last_hour(directory, nodes, now):
    """The series that the rules read an hour back, with values that grow towards the present ones."""
    stamps = [(1 - ago / 86400, f"{now - ago:.3f}") for ago in range(3600, 0, -SCRAPE_SECONDS)]
    for first in range(0, len(nodes), 200):
        with (directory / "hour.txt").open("w") as file:
            for node in nodes[first : first + 200]:
                for line in filter(READ_FOR_AN_HOUR.match, node.rig.scrape().text.splitlines()):
                    name, value = line.rsplit(" ", 1)
                    name = name.replace("{", f'{{cluster="simulated",instance="{node.name}",job="gpuledger",')
                    grows = "_total" in name and float(value)
                    file.write("".join(f"{name} {grows * share if grows else value} {at}\n" for share, at in stamps))
            file.write(recorder.END)
        backfill.load(directory, directory / "hour.txt")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    count = parser.parse_args().nodes
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        template = sound_reading(directory)
        print(f"disk: {disk_per_node_day(directory, template) / 2**20:.1f} MiB a node a day", flush=True)
        nodes = {node.name: node for node in (SimulatedNode(number, template, time.time()) for number in range(count))}
        load_last_hour(directory, list(nodes.values()), time.time())
        listener = web.listen("127.0.0.1", 0)
        web.Server(listener, lambda path: nodes[path[1:]].answer("/metrics")).start()
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        labels = ({"cluster": "simulated", "instance": name, "__metrics_path__": f"/{name}"} for name in nodes)
        targets = [{"targets": [address], "labels": own} for own in labels]
        with servers.prometheus(
            directory, servers.scraping(address, "15s", static_configs=targets) | run.RULES
        ) as server:
            times = defaultdict(list)
            for _ in range(4):
                time.sleep(60)
                for group in (group for group in server.api("rules")["groups"] if group["interval"] == 60):
                    assert not [rule["lastError"] for rule in group["rules"] if rule.get("lastError")], group
                    times[group["name"]].append(group["evaluationTime"])
            up, series = (
                server.query(query)[()] for query in ("avg(avg_over_time(up[2m]))", "avg(scrape_samples_scraped)")
            )
            memory = float(re.search(r"^process_resident_memory_bytes (.*)", get(f"{server.url}/metrics")[1], re.M)[1])
    print(
        f"{count} nodes, {up:.1%} of scrapes answered; {series:.0f} series a node; Prometheus: {memory / 2**30:.1f} GiB"
    )
    for group, seconds in times.items():
        at_most(f"{group} (median {median(seconds[1:]):.2g} s), slowest", max(seconds), 10, " s")


if __name__ == "__main__":
    main()
    sys.exit(bool(missed))

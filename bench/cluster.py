"""1,000 simulated nodes of 8 GPUs, with job churn and 500 users, under one real Prometheus and one hub."""

import argparse
import io
import json
import mmap
import os
import random
import re
import resource
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

from gpuledger.assets import bundle
from gpuledger.devices.collector import DeviceCollector
from gpuledger.devices.records import Activity, Process
from gpuledger.inputs.durations import seconds as duration
from gpuledger.outputs import web
from gpuledger.outputs.feed_route import FeedRoute
from gpuledger.outputs.routes import Routes
from gpuledger.outputs.sensor_names import METRIC_NAMES
from gpuledger.settings.config import Config
from gpuledger.settings.site import SiteSettings
from gpuledger.simulate import recorder

from bench import remote_write
from bench.site_ledgers import MEDIAN_JOB_SECONDS, USERS, host_usage
from bench.targets import at_most, missed
from scripts import backfill, servers
from tests.fake_nvml.driver import Driver, build
from tests.support.daemon import get
from tests.support.hub_server import NODE_TOKEN, HubServer
from tests.support.manual import droppable_job_series
from tests.support.rig import Rig, census, job, key
from tests.support.waiting import until

SCRAPE_SECONDS = 15
NEW_USERS = 0.1
"""Of 303 GPU jobs in the two recordings of Oslo's Fox cluster, 29 were their user's first on their node."""
BOOKS = ThreadPoolExecutor(1)
"""A ledger is written only by the thread that opened it, and hundreds of threads in SQLite would starve each other."""
READ_FOR_AN_HOUR = re.compile(r"gpuledger_(user_|gpu_(seconds|energy|first_seen))")


def sound_reading(directory):
    """Of a card that reports everything."""
    driver = Driver(build(directory / "lib"), directory)
    with driver.changing():
        driver.add_card().report_health()
        driver.cards[0].monitor(sm=50)
    os.environ.update(driver.environment)
    collector = DeviceCollector(mmap.mmap(-1, 1))
    collector.survey()
    time.sleep(0.2)
    return collector.survey().readings[0]._replace(energy_millijoules=None)


class SimulatedNode:
    def __init__(self, number, template, start, new_users, parent=None, **config):
        """With `parent` it keeps a ledger below that, and has a feed."""
        self.name, self._template, self._chance = f"n{number}", template, random.Random(number)
        self._cards = [template.card._replace(uuid=f"GPU-{number:032}-{gpu}", gpu=gpu, minor=gpu) for gpu in range(8)]
        self._jobs, self._next_id = dict.fromkeys(self._cards, (None, 0, 0)), number * 100_000
        if directory := parent and parent / self.name:
            directory.mkdir()
        self.rig = Rig(directory, interval=3600, start=start - 26 * 3600, node=self.name, **config)
        self.site = Routes()
        self.feed = directory and FeedRoute(self.rig.store.path, NODE_TOKEN, self.site.newest)
        self._new_users, self._due, self._phase = new_users, 0, number % 60
        for ago in (*range(26 * 3600, 0, -1800), 0):  # users' series stay for 25 hours
            self.advance(start - ago)

    def advance(self, wall):
        chance, readings, owners, hosts = self._chance, [], {}, {}
        for card, (running, began, end) in self._jobs.items():
            if wall >= end:
                self._next_id += 1
                stays = running and chance.random() >= self._new_users
                user = int(running.job.user.removeprefix("user")) if stays else int(USERS * chance.random() ** 2)
                running = job(self._next_id, f"user{user}", card, account=f"account{user % 50}", app="train.py")
                self._jobs[card] = running, (began := wall), wall + MEDIAN_JOB_SECONDS * chance.lognormvariate(0, 1)
            hosts[key(running)] = host_usage(wall - began, chance)
            owners[card.gpu + 1], busy = running, round(chance.random(), 2)
            moving = {
                sensor: round(chance.random(), 3)
                for sensor in self._template.values
                if re.search("ratio|watts|second", METRIC_NAMES[sensor[0]])
            }
            activity = {"": Activity(busy, (Process(card.gpu + 1, 1 << 33),), busy / 2, busy / 3)}
            readings.append(
                self._template._replace(
                    card=card,
                    activity=activity,
                    fast_values=self._template.values | moving,
                    power_watts=100 + 300 * busy,
                )
            )
        return self.rig.step(readings, census(*owners.values(), pids=owners), wall - self.rig.now.wall, hosts)

    def page(self, query, token):
        return BOOKS.submit(self.feed.answer, query, token).result()

    def users(self):
        return {running.job.user for running, *_ in self._jobs.values()}

    def metrics(self):
        """New once a minute, since the nodes would otherwise take half of Prometheus's machine."""
        if time.time() >= self._due:
            self.site.publish(BOOKS.submit(lambda: self.advance(time.time())).result())
            self._reply = self.site.answer("/metrics")
            self._due = time.time() // 60 * 60 + 60 + self._phase
        return self._reply


def stored(directory, template, new_users, scrape_seconds=SCRAPE_SECONDS, drop="$^", **config):
    """A node's series, and its bytes a day, from the block that promtool writes of ten nodes' six hours."""
    start, dropped = time.time() // 86400 * 86400, re.compile(rf"^(?:{drop})\{{.*\n", re.M)
    directory.mkdir()
    with (directory / "ten.txt").open("w") as file:
        series = 0
        for node in (SimulatedNode(number, template, start, new_users, **config) for number in range(10)):
            writer = recorder.Recorder(scraped := io.StringIO(), "simulated", node.name)
            for seconds in range(scrape_seconds, 6 * 3600, scrape_seconds):
                writer.record(node.advance(start + seconds))
            file.write(kept := dropped.sub("", scraped.getvalue()))
            series += kept.count("\n") / (6 * 3600 / scrape_seconds - 1)
        file.write(recorder.END)
    backfill.load(directory, directory / "ten.txt")
    (directory / "ten.txt").unlink()
    return series / 10, sum(path.stat().st_size for path in directory.glob("data/**/*") if path.is_file()) * 4 / 10


def savings(directory, template, new_users):
    """What docs/performance.md offers to a site with a hub."""
    each = {
        "nothing": {},
        "keep_past_users: 2h": {"keep_past_users": 7200},
        "job series dropped": {"drop": droppable_job_series()},
        "a scrape every 30 s": {"scrape_seconds": 30},
    }
    each["all three"] = {key: value for options in each.values() for key, value in options.items()}
    for number, (name, options) in enumerate(each.items()):
        series, size = stored(directory / f"saving{number}", template, new_users, **options)
        print(f"{name}: {series:.0f} series a node, {size / 2**20:.1f} MiB a node a day", flush=True)


def load_last_hour(server, nodes):
    """The series that the rules read an hour back. Counters in use grow towards their present values."""
    agos = range(3600 - SCRAPE_SECONDS, 0, -SCRAPE_SECONDS)
    now = time.time()
    writer = remote_write.Writer(server, [now - ago for ago in agos])

    def past(node):
        users, target = node.users(), {"job": "gpuledger", "cluster": "simulated", "instance": node.name}
        for name, labels, value, *_ in node.rig.scrape().samples:
            if not READ_FOR_AN_HOUR.match(name):
                continue
            grows = name.endswith("_total") and ("uuid" in labels or labels["user"] in users)
            values = [value * (1 - ago / 86400) for ago in agos] if grows else [value] * len(agos)
            yield labels | target | {"__name__": name}, values

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(writer.write, map(past, nodes)))


def serve(nodes):
    """One server stands in for all. Returns Prometheus's config."""
    web.MAX_CONNECTIONS = 3 * len(nodes)
    listener = web.listen("127.0.0.1", 0)
    by_path = {f"/{node.name}/metrics": node for node in nodes}
    feeds = {f"/{node.name}/feed": node.page for node in nodes}
    web.HttpServer(listener, lambda path, accept: by_path[path].metrics(), feeds=feeds).start()
    address = f"127.0.0.1:{listener.getsockname()[1]}"
    labels = ({"cluster": "simulated", "instance": n.name, "__metrics_path__": path} for path, n in by_path.items())
    targets = [{"targets": [address], "labels": own} for own in labels]
    return servers.scraping(address, f"{SCRAPE_SECONDS}s", static_configs=targets)


def rules(directory, shards):
    (directory / "alerts").mkdir()
    for name, text in bundle.generated(SiteSettings(rule_shards=shards)).items():
        (directory / name).write_text(text)
    return {"rule_files": ["alerts/*.rules.yml"]}


def reload(server, directory, config):
    (directory / "prometheus.yml").write_text(json.dumps(config))
    server.post("-/reload")


def rule_times(server, minutes):
    times = defaultdict(list)
    for _ in range(minutes):
        time.sleep(60)
        for group in (group for group in server.api("rules")["groups"] if group["interval"] == 60):
            assert not [rule["lastError"] for rule in group["rules"] if rule.get("lastError")], group
            times[group["name"]].append(group["evaluationTime"])
    return times


def spent(*programs):
    """Seconds of CPU and bytes of resident memory, as Prometheus or the hub tells them."""
    pages = [get(f"{program.url}/metrics")[1] for program in programs]
    names = "process_cpu_seconds_total", "process_resident_memory_bytes"
    return [[float(re.search(rf"^{name} (.*)", page, re.M)[1]) for page in pages] for name in names]


def polls(hub):
    return float(re.search(r'polls_total\{result="stored"\} (.*)', get(f"{hub.url}/metrics")[1])[1])


def watch_hub(server, hub):
    """Returns a function that shows what the hub has cost since this call."""
    (before, _), polled, started = spent(server, hub), polls(hub), time.monotonic()

    def show():
        (after, (memory, hubs_memory)), seconds = spent(server, hub), time.monotonic() - started
        theirs, ours = ((b - a) / seconds for a, b in zip(before, after, strict=True))
        print(f"the hub stored {(polls(hub) - polled) / seconds * 60:,.0f} pages a minute")
        at_most(f"the hub's CPU ({ours:.3f} cores), against Prometheus's ({theirs:.2f})", ours / theirs, 1 / 4)
        at_most(f"the hub's memory ({hubs_memory / 2**20:.0f} MiB), against Prometheus's", hubs_memory / memory, 1 / 10)

    return show


def show_load(server, nodes):
    up, series = (server.query(query)[()] for query in ("avg(avg_over_time(up[6m]))", "avg(scrape_samples_scraped)"))
    users = sum(len(node.rig.scrape().select("user_first_seen_timestamp_seconds")) for node in nodes[:50])
    print(f"{len(nodes)} nodes, {up:.1%} of scrapes answered")
    print(f"{users / len(nodes[:50]):.0f} users and {series:.0f} series a node")
    print(f"Prometheus: {spent(server)[1][0] / 2**30:.1f} GiB")


def compare(server, directory, commit, times):
    shown = ["git", "show", f"{commit}:alerts/recording.rules.yml"]
    (directory / "alerts/recording.rules.yml").write_bytes(subprocess.check_output(shown))
    server.post("-/reload")
    earlier = rule_times(server, 4)
    now, then = (max(map(max, each.values())) for each in (times, earlier))
    print(f"{commit}: slowest {then:.3g} s, medians summed {sum(map(median, earlier.values())):.0f} s")
    print(f"the slowest evaluation takes {now / then:.2f} of the time that it took there")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000)
    parser.add_argument("--new-users", type=float, default=NEW_USERS, help="share of jobs that change a GPU's user")
    parser.add_argument("--shards", type=int, default=SiteSettings().rule_shards, help="rule_shards in site.yml")
    parser.add_argument("--keep-past-users", type=duration, default=Config().keep_past_users, help="on the nodes")
    parser.add_argument("--against", metavar="COMMIT", help="afterwards, time the recording rules that it shipped")
    parser.add_argument("--no-hub", action="store_true", help="leave the machine to Prometheus and the nodes")
    parser.add_argument("--only", choices=["savings", "rules"])
    options = parser.parse_args()
    count, new_users = options.nodes, options.new_users
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        template = sound_reading(directory)
        if options.only != "rules":
            savings(directory, template, new_users)
        if options.only == "savings":
            return
        parent = None if options.no_hub else directory
        node = partial(SimulatedNode, new_users=new_users, parent=parent, keep_past_users=options.keep_past_users)
        nodes = list(BOOKS.map(lambda number: node(number, template, time.time()), range(count)))
        scraping = serve(nodes)
        targets = scraping["scrape_configs"][0]["static_configs"]
        with ExitStack() as stack:
            stack.callback(BOOKS.shutdown)  # the last scrapes still write ledgers into the directory
            if hub := parent and HubServer(directory / "hub", f"sqlite:///{directory}/hub.db", targets, interval=60):
                stack.callback(hub.start().stop)
            flags = [remote_write.FLAG, "--web.enable-lifecycle"]
            server = stack.enter_context(servers.prometheus(directory, {}, flags=flags))
            load_last_hour(server, nodes)
            if hub:
                until(lambda: all(row["gpus"] for row in hub.nodes().values()), 600, 5)
            reload(server, directory, scraping)
            time.sleep(120)
            reload(server, directory, scraping | rules(directory, options.shards))
            show_hub = hub and watch_hub(server, hub)
            times = rule_times(server, 6)
            if show_hub:
                show_hub()
            show_load(server, nodes)
            for group, seconds in times.items():
                at_most(f"{group} (median {median(seconds):.2g} s), slowest", max(seconds), 10, " s")
            print(f"all groups' medians, summed: {sum(map(median, times.values())):.0f} s", flush=True)
            if options.against:
                compare(server, directory, options.against, times)


if __name__ == "__main__":
    main()
    sys.exit(bool(missed))

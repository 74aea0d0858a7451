"""90 days of 400 simulated GPUs through the hub's ingestion: its disk, and its answers beside the ledgers'."""

import argparse
import json
import sqlite3
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median

from gpuledger import api
from gpuledger.feed import pages
from gpuledger.hub import backup, maintenance, nodes
from gpuledger.hub.database import Database
from gpuledger.hub.ingest import validation
from gpuledger.hub.ingest.pages import collect_garbage_less_often, store_pulled
from gpuledger.hub.targets import Target
from gpuledger.ledger.accounts import SECOND
from gpuledger.settings.site import SiteSettings

from bench import cluster, site_ledgers
from bench.targets import at_most, missed
from tests.support.daemon import answer
from tests.support.hub_server import HubServer

DAY, MIB = 86400, 1 << 20


class Ingestion:
    """All nodes in turn, with the hub's chores once a day, as if the days passed."""

    def __init__(self, database, files, stack):
        collect_garbage_less_often()
        self._database, self.seconds, self.spans = database, 0.0, 0
        self._files = {Target(file.parent.name): stack.enter_context(closing(sqlite3.connect(file))) for file in files}
        self._cursors, self._reached = nodes.set_targets(database, "bench", self._files, 60 * SECOND), {}

    def through(self, wall):
        now = round(wall * SECOND)
        for target, db in self._files.items():
            while self._reached.get(target, 0) < now:
                page = pages.read(db, self._cursors[target])
                body, started = json.dumps(page._asdict()), time.process_time()
                poll = nodes.Poll("bench", target, round(time.time() * SECOND), 60 * SECOND)
                store_pulled(self._database, poll, validation.parsed(body))
                self.seconds, self.spans = self.seconds + time.process_time() - started, self.spans + len(page.spans)
                self._cursors[target] = page.cursor
                self._reached[target] = page.spans[-1].until if page.more else float("inf")
        started = time.process_time()
        list(maintenance.steps(self._database, SiteSettings(), now))
        self.seconds += time.process_time() - started

    def size(self):
        self._database.flush_log()
        return Path(self._database.name).stat().st_size


def ingest(directory, count, days):
    since, sizes = int(time.time()) - days * DAY, [0]
    files = site_ledgers.ledgers(directory / "ledgers", count, since, since + days * DAY)
    with closing(Database.open(str(directory))) as database, ExitStack() as stack:
        ingestion = Ingestion(database, files, stack)
        for day in range(1, days + 1):
            ingestion.through(since + day * DAY)
            sizes.append(ingestion.size())
            if day == max(1, days // 10):
                backup.write(database, str(directory / "tenth.db"))
    print(f"{ingestion.spans:,} spans in {ingestion.seconds:,.0f} s of a core, with the chores", flush=True)
    (directory / "sizes.json").write_text(json.dumps([since, sizes]))


def timed(calls, times):
    """Each one's median, from turns, and its last result."""
    seconds, results = [[] for _ in calls], [None] * len(calls)
    for _ in range(times):
        for number, call in enumerate(calls):
            started = time.perf_counter()
            results[number] = call()
            seconds[number].append(time.perf_counter() - started)
    return [median(own) for own in seconds], results


def disk(sizes, count, days, directory):
    """From the growth in the last third, in which each day's new detail replaces an old day's."""
    a_day = (sizes[days] - sizes[days * 2 // 3]) / (days - days * 2 // 3) / count
    ours = sizes[days] / count + (400 - days) * a_day
    theirs = 400 * cluster.disk_per_node_day(directory, cluster.sound_reading(directory), cluster.NEW_USERS)
    print(f"hub.db: {sizes[days] / MIB:,.0f} MiB, growing by {a_day / 1024:.0f} KiB a node a day")
    print(f"a node's 400 days, extrapolated: {ours / MIB:.1f} MiB; in Prometheus {theirs / MIB:,.0f} MiB")
    at_most("disk, against Prometheus's", ours / theirs, 1 / 50)


def long_report(hub, ledgers, since, until, gpus):
    """Both edges cut through jobs."""
    period = {"since": f"@{since + 1000}", "until": f"@{until - 1000}"}
    flags = "report", "--by", "user", *(f"--{edge}={at}" for edge, at in period.items())
    commands = [lambda source=source: answer(*flags, *source) for source in (hub.source, ("--state-dir", ledgers))]
    (ours, theirs), reports = timed(commands, 3)
    hours = [{row["user"]: row["allocated_hours"] for row in report["rows"]} for report in reports]
    assert hours[0].keys() == hours[1].keys() and all(abs(hours[0][user] - hours[1][user]) < 1e-4 for user in hours[0])
    at_most(f"report --by user ({ours:.2f} s), against the ledgers' ({theirs:.1f} s)", ours / theirs, 1 / 20)
    (asking,), _ = timed([lambda: books(hub).report(**period)], 3)
    large = ours + asking * (8000 / gpus - 1)
    print(f"  {asking:.2f} s of it is not Python's start; in proportion, {large:.1f} s at 8,000 GPUs (aim: 1 s)")


def books(hub):
    return api.connect(hub=hub.url, hub_token_file=str(hub.token_file))


def questions(hub, until):
    """About its last week, which is not yet compacted, and a job of about two hours in it."""
    week = {"since": until - 7 * DAY, "until": until - 1000}
    jobs = books(hub).report("job", user="user7", **week)["rows"]
    job = min(jobs, key=lambda row: abs(row["allocated_hours"] - 2))["job"]
    return {
        "one job": lambda: books(hub).job(job),
        "one user's week": lambda: books(hub).report(user="user7", **week),
    }


def short_questions(whole, tenth):
    for name in whole:
        (longer, shorter), _ = timed([whole[name], tenth[name]], 9)
        at_most(f"{name} ({longer:.3f} s), against a tenth of the history", longer / shorter, 2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=50)
    parser.add_argument("--days", type=int, default=90)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="for the records; any that are there are reused")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        directory, days = options.keep or Path(name), options.days
        if not (directory / "sizes.json").exists():
            ingest(directory, options.nodes, days)
        since, sizes = json.loads((directory / "sizes.json").read_text())
        until = since + days * DAY
        urls = (f"sqlite:///{directory}/{file}" for file in ("hub.db", "tenth.db"))
        hubs = [HubServer(Path(name, f"hub-{n}"), url, [], interval=3600) for n, url in enumerate(urls)]
        for hub in hubs:
            stack.callback(hub.start().stop)
        long_report(hubs[0], directory / "ledgers", since, until, options.nodes * site_ledgers.GPUS)
        short_questions(questions(hubs[0], until), questions(hubs[1], since + max(1, days // 10) * DAY))
        disk(sizes, options.nodes, days, Path(name))


if __name__ == "__main__":
    main()
    sys.exit(bool(missed))

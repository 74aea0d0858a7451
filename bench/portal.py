"""The portal's pages with 8,000 simulated GPUs: a year of history beside a tenth of it, and 50 people browsing."""

import argparse
import random
import sqlite3
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median, quantiles

from gpuledger.hub import tokens
from gpuledger.hub.database import Database
from gpuledger.settings import site as site_file

from bench import large_site
from bench.targets import at_most, missed
from tests.support.hub_server import HubServer
from tests.support.waiting import until

SITE = """
timezone: UTC
admins: [root]
account_leaders: {account7: [user7], account8: [user8], account9: [user9], account10: [user10]}
prices: [{model: "*H100*", per_gpu_hour: 2.40}]
"""
AIM_SECONDS, PEOPLE, PAUSE_SECONDS, BROWSING_SECONDS = 0.3, 50, 10, 150
USER, LEADER, ADMIN = "user107", "user7", "root"


def build(directory, nodes, days):
    (directory / "site.yml").write_text(SITE)
    now = int(time.time())
    template = large_site.one_node(directory / "one", site_file.load(str(directory / "site.yml")), now, days)
    for name, kept in (("tenth", days / 10), ("whole", days)):
        large_site.many_nodes(template, directory / f"{name}.db", nodes, now, round(kept))
    (directory / "built").write_text(str(now))


class Site:
    def __init__(self, path, scratch):
        self._path, self._scratch, self._url = path, scratch, f"sqlite:///{path}"
        with closing(sqlite3.connect(path)) as db:
            self.running = dict(db.execute("SELECT user, min(jobid) FROM runs WHERE is_running = 1 GROUP BY user"))
            self.accounts = dict(db.execute("SELECT user, account FROM runs WHERE is_running = 1"))
            (self.jobs,), (self.month,) = (
                db.execute("SELECT count(*) FROM runs").fetchone(),
                db.execute("SELECT max(month) FROM closed_months").fetchone(),
            )
        self.people = [
            ADMIN,
            *(f"user{n}" for n in range(7, 11)),
            *[u for u in self.running if u != USER][::7][: PEOPLE - 6],
            USER,
        ]
        with closing(Database.open("", self._url)) as database:
            self._tokens = {user: tokens.issue(database, tokens.Caller(user)) for user in self.people}

    @contextmanager
    def hub(self):
        """A new one, with nothing cached, once it has worked out its metrics."""
        directory = Path(tempfile.mkdtemp(dir=self._scratch), "hub")
        hub = HubServer(
            directory, self._url, [], "--site", self._path.with_name("site.yml"), "--no-slurm", interval=3600
        )
        try:
            hub.start()
            until(lambda: "gpuledger_hub_gpu_seconds" in hub.get("/metrics").text, 300, 2)
            yield hub
        finally:
            hub.stop()

    def pages(self, user):
        own = user if user in self.running else LEADER
        account = self.accounts[own]
        return {
            "My GPUs": "/",
            "Job": f"/jobs/{self.running[own]}",
            "Jobs": "/jobs",
            "Accounts": "/accounts",
            "Account": f"/accounts/{account}",
            "Statement": f"/statement?account={account}&month={self.month}",
            "Cluster": "/cluster",
            "Nodes": "/nodes",
        }

    def seconds(self, hub, user, path):
        started = time.perf_counter()
        reply = hub.get(path, self._tokens[user])
        assert reply.ok, (user, path, reply.status_code, reply.text[-600:])
        return time.perf_counter() - started

    def visits(self):
        """By reader and page, the first visit's time and the next's."""
        with self.hub() as hub:
            pages = [(user, name, path) for user in (USER, LEADER, ADMIN) for name, path in self.pages(user).items()]
            return {(user, name): [self.seconds(hub, user, path) for _ in range(2)] for user, name, path in pages}


def history(whole, tenth, times):
    rounds = [[site.visits() for site in (whole, tenth)] for _ in range(times)]
    for user, name in rounds[0][0]:
        (first, again), (shorter, _) = (
            [median(r[side][user, name][visit] for r in rounds) for visit in (0, 1)] for side in (0, 1)
        )
        role = {USER: "a user", LEADER: "a leader", ADMIN: "an admin"}[user]
        at_most(f"{name}, for {role} ({first:.2f} s, then {again:.2f} s), against a tenth", first / shorter, 2)


def crowd(site):
    """Each opens a page at random, reads it for ten seconds on average, and opens another."""

    def browse(user):
        chance, found = random.Random(user), []
        paths = list(site.pages(user).values())
        while time.sleep(chance.uniform(0, 2 * PAUSE_SECONDS)) or time.monotonic() < end:
            found.append(site.seconds(hub, user, chance.choice(paths)))
        return found

    with site.hub() as hub, ThreadPoolExecutor(len(site.people)) as pool:
        end = time.monotonic() + BROWSING_SECONDS
        seconds = [each for own in pool.map(browse, site.people) for each in own]
    quick = sum(each <= AIM_SECONDS for each in seconds) / len(seconds)
    print(
        f"{len(site.people)} people, {len(seconds)} pages: median {median(seconds):.2f} s, 90% within "
        f"{quantiles(seconds, n=10)[-1]:.2f} s, longest {max(seconds):.1f} s; "
        f"{quick:.0%} within the aim of {AIM_SECONDS} s"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=1000, help="at most 1,000")
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--times", type=int, default=3)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="for the databases, which are reused for two hours")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        directory = options.keep or Path(scratch)
        if not (directory / "built").exists():
            build(directory, options.nodes, options.days)
        if time.time() - int((directory / "built").read_text()) > large_site.USABLE_FOR - 3600:
            sys.exit(f"The databases in {directory} lack the spans at the periods' present edges: delete them.")
        whole, tenth = (Site(directory / f"{name}.db", scratch) for name in ("whole", "tenth"))
        print(f"{whole.jobs:,} jobs, and {tenth.jobs:,} in the tenth", flush=True)
        history(whole, tenth, options.times)
        crowd(whole)


if __name__ == "__main__":
    main()
    sys.exit(bool(missed))

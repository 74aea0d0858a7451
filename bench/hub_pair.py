"""Two hubs on one real PostgreSQL, each polling its half of the nodes as fast as it can."""

import argparse
import json
import sqlite3
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

from gpuledger.feed import pages
from gpuledger.feed.records import PATH
from gpuledger.outputs import web
from gpuledger.outputs.routes import Reply

from bench import site_ledgers
from bench.site_ledgers import GPUS, TEMPLATE
from scripts.postgresql import PostgreSQL
from tests.support import cost
from tests.support.hub_server import HubServer


def minutes_of_a_node(directory, minutes):
    """The page that a poll in each minute would get."""
    start = time.time() // 60 * 60 - 60 * minutes
    node, cursor = site_ledgers.BusyNode(directory, start), ""
    with closing(sqlite3.connect(directory / "ledger.db")) as db:
        for minute in range(1, minutes + 1):
            node.run_to(start + 60 * minute)
            cursor = (page := pages.read(db, cursor)).cursor
            yield json.dumps(page._asdict(), separators=(",", ":"))


class Feed:
    """Each request gets the next minute. After the last, that one comes again."""

    def __init__(self, name, bodies):
        self.name, self._bodies, self.asked = name, bodies, 0

    def answer(self, *_):
        self.asked += 1
        body = self._bodies[min(self.asked, len(self._bodies)) - 1]
        return Reply(200, body.replace(TEMPLATE, self.name).encode(), "application/json")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=200)
    parser.add_argument("--minutes", type=int, default=20)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        directory = Path(name)
        bodies = list(minutes_of_a_node(directory / "node", options.minutes))
        feeds = [Feed(site_ledgers.name_of(number), bodies) for number in range(options.nodes)]
        web.MAX_CONNECTIONS, listener = 2 * len(feeds), web.listen("127.0.0.1", 0)
        routes = {f"/{feed.name}{PATH}": feed.answer for feed in feeds}
        web.HttpServer(listener, lambda *_: Reply(404, b""), feeds=routes).start()
        targets = [f"127.0.0.1:{listener.getsockname()[1]}/{feed.name}" for feed in feeds]
        server = stack.enter_context(closing(PostgreSQL(directory).start()))
        url = server.new_database()
        hubs = [HubServer(directory / f"hub-{n}", url, targets[n::2], interval=0.05) for n in range(2)]
        for hub in hubs:
            stack.callback(hub.start().stop)

        def when(is_reached):
            while not is_reached([feed.asked for feed in feeds]):
                time.sleep(0.1)
            spent = sum(cost.cpu_seconds(hub.process.pid) for hub in hubs), cost.cpu_seconds(server.process.pid)
            return sum(feed.asked for feed in feeds), time.monotonic(), *spent

        before, after = when(lambda asked: min(asked) > 1), when(lambda asked: max(asked) >= len(bodies))
        polls, seconds, in_hubs, in_database = (b - a for a, b in zip(before, after, strict=True))
        when(lambda asked: min(asked) > len(bodies))
        totals = [hub.get("/api/v1/report", since="1d").json()["total"]["allocated_hours"] for hub in hubs]
    truth = options.nodes * GPUS * options.minutes / 60
    print(f"GPU-hours: {totals[0]:.6f} and {totals[1]:.6f}; the nodes booked {truth:.6f}")
    assert all(abs(total - truth) < 1e-6 for total in totals)
    print(f"{polls / seconds * 60:,.0f} nodes a minute, on the cores that they share with PostgreSQL and the nodes")
    cores = [spent / polls * 100_000 / GPUS / 60 for spent in (in_hubs, in_database)]
    print(f"a poll takes {in_hubs / polls * 1e3:.1f} ms in a hub, and {in_database / polls * 1e3:.1f} ms in PostgreSQL")
    print(f"100,000 GPUs, extrapolated: {cores[0]:.1f} cores of hubs, and {cores[1]:.1f} of PostgreSQL")


if __name__ == "__main__":
    main()

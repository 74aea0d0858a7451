"""Real hubs and real daemons, which are killed, and nodes that misbehave."""

import gzip
import json
import random
import subprocess
import threading
import time
from collections import Counter
from contextlib import closing

import pytest
import requests
from gpuledger.feed import pages
from gpuledger.hub import schema
from gpuledger.hub.database import Database
from gpuledger.ledger import database as ledger_file
from gpuledger.ledger.accounts import HELD_STATES, States
from pytest import approx

from scripts import tools
from scripts.postgresql import PostgreSQL
from tests.support import web
from tests.support.daemon import answer, get, gpuledger, refusal
from tests.support.hub import Site
from tests.support.hub_server import NODE_TOKEN, feeds
from tests.support.node import ALICE
from tests.support.scrape import Scrape
from tests.support.waiting import until


@pytest.fixture
def config(tmp_path):
    (tmp_path / "token").write_text(NODE_TOKEN)
    return f"hub_token_file: {tmp_path}/token"


@pytest.fixture
def simulated(tmp_path):
    """Nodes with two hours in their ledgers, and room for one more minute. The hub under test has not seen them."""
    with closing(Database.open(str(tmp_path / "unused"))) as database:
        site = Site(database, tmp_path, start=int(time.time()) - 7260)
        for number, name in enumerate("abcd"):
            site.add(name).run(number, f"user-{name}", 0, 1, busy=0.5)
        site.wait(120)
        yield site


def feed_of(node, size=500):
    return lambda cursor, _: node.page(cursor, size)


def booked(path):
    with closing(ledger_file.open_to_read(str(path))) as db:
        spans = pages.read(db, "", 10**6).spans
    return +Counter(dict(zip(States._fields, map(sum, zip(*(s.states for s in spans), strict=True)), strict=True)))


def hours(hub):
    return {row["user"]: row["allocated_hours"] for row in hub.get("/api/v1/report", since="1d").json().get("rows", ())}


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_sigkill_of_hub_node_and_database_loses_nothing(kind, hubs, prepare, config, node, driver, tmp_path, request):
    url, victims = f"sqlite:///{tmp_path}/hub.db", ["hub", "node"] * 2
    if kind == "postgresql":
        request.addfinalizer((server := PostgreSQL(tmp_path).start()).close)
        url, victims = server.new_database(), [*victims, "database", "database"]
    node.slurm_task(11, 100, ALICE, gpus="0")
    driver.cards[0].start(100)
    driver.cards[0].load(37)
    daemon = prepare(config=config).start()
    hub, draw = hubs(url, [daemon.address]).start(), random.Random(1)
    for victim in draw.sample(victims, len(victims)):
        hub.has(daemon.address)
        time.sleep(draw.uniform(0, 0.4))
        process = {"hub": hub, "node": daemon}.get(victim) or server
        process.kill()
        if victim == "database":
            until(lambda: get(f"{hub.url}/-/ready")[0] == 503)
            assert 'gpuledger_hub_working{part="database"} 0' in get(f"{hub.url}/metrics")[1]
        process.start()
    hub.has(daemon.address)
    daemon.stop()
    hub.stop()

    def stored():
        with closing(Database.open("", url)) as database:
            site = Site(database, tmp_path)
            return site.states(), site.sums(schema.holdings, *HELD_STATES)

    # The daemon's last interval came after the hub's last poll.
    before, truth = stored()[0], booked(tmp_path / "state/ledger.db")
    assert before <= truth and before["busy"]
    assert gpuledger("hub", "import", *hub.database_flags, tmp_path / "state").returncode == 0
    assert stored() == (truth, Counter({state: truth[state] for state in HELD_STATES}))


def test_a_bad_node_is_named_and_holds_up_no_other(url, hubs, simulated):
    good, other, cut, _ = simulated.nodes
    released, asked = threading.Event(), Counter()

    def cut_short(cursor, handler):
        """Every other reply."""
        asked[cursor] += 1
        if asked[cursor] % 2:
            return handler.reply(json.dumps(cut.page(cursor, 9)._asdict()).encode()[:400], Content_Length=5000)
        return cut.page(cursor, 9)

    def changed(**fields):
        return lambda cursor, _: other.page(cursor)._replace(**fields)

    span, large = other.page().spans[0], gzip.compress(bytes(40 << 20))
    bad = {
        "old": (lambda _, handler: handler.reply(b"Not found", 404), "no feed"),
        "locked": (lambda _, handler: handler.reply(b"", 403), "refuses the token"),
        "moved": (lambda _, handler: handler.reply(b"", 302, Location="/good/feed"), "HTTP 302"),
        "html": (lambda _, handler: handler.reply(b"<html>\x1b[2J\xff"), "no page of a feed"),
        "bomb": (lambda _, handler: handler.reply(large, Content_Encoding="gzip"), "too large"),
        "newer": (changed(version=2), "version 2"),
        "greedy": (changed(spans=[span._replace(states=[10**13] * 6)]), "more time than it lasted"),
        "negative": (changed(spans=[span._replace(states=[-1] * 6)]), "impossible amounts"),
        "early": (changed(until=(int(time.time()) + 86400) * 10**6), "ahead of the hub's clock"),
        "endless": (changed(more=True, cursor="", spans=[]), "does not move on"),
    }
    answers = {name: serve for name, (serve, _) in bad.items()} | {"good": feed_of(good, 7), "cut": cut_short}
    with feeds(**answers, hanging=lambda *_: released.wait() and None) as address:
        hub = hubs(url, [f"{address}/{name}" for name in ("hanging", *answers)]).start()
        until(lambda: hours(hub) == approx({"user-a": 4, "user-c": 4}), pause=0.3)
        for name, (_, cause) in bad.items():
            assert hub.node_when(f"{address}/{name}", lambda row, cause=cause: cause in row["cause"])["gpus"] is None
        report = answer("report", *hub.source, "--since", "1d")
        released.set()
    assert {f"{address}/{name}" for name in ("hanging", *bad)} <= {node["node"] for node in report["missing_nodes"]}
    assert "\x1b" not in hub.log


def test_it_follows_the_targets_and_tells_of_a_node_that_is_gone(url, hubs, simulated):
    a, b, *_ = simulated.nodes
    with feeds(a=feed_of(a), b=feed_of(b)) as address:
        hub = hubs(url, [f"{address}/a"]).start()
        hub.has(f"{address}/a")
        hub.targets_file.write_text("- targets: [half")
        until(lambda: 'working{part="targets"} 0' in get(f"{hub.url}/metrics")[1])
        assert hub.nodes()[f"{address}/a"]["state"] == "fresh"
        hub.set_targets([f"{address}/b"])
        hub.has(f"{address}/b")

        assert hours(hub) == approx({"user-a": 4, "user-b": 4})
        metrics = get(f"{hub.url}/metrics")[1]
        assert Scrape(metrics).value("hub_node_missing", node="a") == 1 and "user-" not in metrics
        for command in (["report"], ["top"], ["job", 1], ["advise", 1], ["advise", "--all"], ["whatif", "--gpus", 2]):
            for kind in ("table", "csv"):
                done = gpuledger(*command, *hub.source, "--format", kind)
                assert (done.stdout + done.stderr).count("behind on a (2 GPUs)") == 1, (command, kind, done.stderr)
        assert "behind on a" in refusal("job", 99, *hub.source)
        assert gpuledger("hub", "retire", *hub.database_flags, "a").returncode == 0
        assert answer("report", *hub.source)["missing_nodes"] == []
        assert hours(hub) == approx({"user-a": 4, "user-b": 4})


def test_only_known_callers_are_served(url, hubs):
    hub = hubs(url).start()
    made = gpuledger("hub", "token", "alice", *hub.database_flags)
    assert (len(made.stdout.split()), made.stderr) == (1, "")
    paths = hub.get("/openapi.json", token="").json()["paths"]
    assert {"/api/v1/report", "/api/v1/nodes"} < paths.keys()
    with requests.Session() as session:
        session.trust_env = False
        for path, (method,) in paths.items():
            for token, status in (("", 401), (NODE_TOKEN, 401)):
                headers = {"Authorization": f"Bearer {token}"} if token else {}
                assert session.request(method, hub.url + path, json={}, headers=headers).status_code == status, path
    assert hub.get("/api/v1/me", made.stdout.strip()).json() == {"user": "alice", "is_admin": False, "accounts": []}
    assert [get(hub.url + path)[0] for path in ("/metrics", "/-/healthy", "/-/ready")] == [200] * 3
    assert [hub.get("/api/v1/report", **asked).status_code for asked in ({"by": "x"}, {"usr": "x"})] == [400, 422]
    assert "wants a token" in refusal("report", "--hub", hub.url)
    assert gpuledger("hub", "revoke", "root", *hub.database_flags).returncode == 0
    assert "does not know this token" in refusal("report", *hub.source)


def test_nodes_are_reached_through_verified_tls_and_a_password(hubs, prepare, configure, config, tmp_path):
    path = configure(tls_server_config=web.MUTUAL, basic_auth_users={"hub": web.HASH})
    daemon = prepare("--web.config.file", path, config=config).launch()
    (tmp_path / "password").write_text("secret\n")
    access = "--node.user", "hub", "--node.password-file", tmp_path / "password"
    access += "--node.cert-file", tmp_path / "client.crt", "--node.key-file", tmp_path / "client.key"
    # It is refused before any connection is made.
    plain = {"targets": ["node.invalid:19400"], "labels": {"__scheme__": "http"}}
    url = f"sqlite:///{tmp_path}/hub.db"

    hub = hubs(url, [daemon.address, plain], *access, "--node.ca-file", tmp_path / "stranger.crt").start()
    hub.node_when(daemon.address, lambda row: "certificate verify failed" in row["cause"])
    hub.node_when("node.invalid:19400", lambda row: "--node.insecure" in row["cause"])
    hub.stop()
    hub = hubs(url, [daemon.address], *access, "--node.ca-file", tmp_path / "ca.crt").start()
    assert hub.has(daemon.address)["verified"]


def test_the_hub_itself_serves_tls(hubs, configure, simulated, tmp_path):
    path = configure(tls_server_config=web.TLS, basic_auth_users={"prom": web.HASH})
    with feeds(a=feed_of(simulated.nodes[0])) as address:
        hub = hubs(f"sqlite:///{tmp_path}/hub.db", [f"{address}/a"], "--web.config.file", path).launch()
        url = f"https://{hub.address}"
        until(lambda: web.status(f"{url}/-/ready", tmp_path) == 200)
        assert [web.status(f"{url}/metrics", tmp_path, auth=auth) for auth in (None, ("prom", "secret"))] == [401, 200]
        (tmp_path / "site.yml").write_text(
            f"hub_url: {url}\nhub_token_file: {hub.token_file}\nhub_ca_file: {tmp_path}/ca.crt"
        )
        until(lambda: "user-a" in gpuledger("report", "--site", tmp_path / "site.yml").stdout)
    assert "certificate verify failed" in refusal("report", "--hub", url, "--hub.token-file", hub.token_file)


def test_two_hubs_on_one_postgresql_give_the_same_totals(postgresql, hubs, simulated):
    """Both have the node `c`, until one drops it."""
    url = postgresql.new_database()
    with feeds(**{node.name: feed_of(node, 3) for node in simulated.nodes}) as address:
        both = [hubs(url, [f"{address}/{name}" for name in names]).launch() for names in ("abc", "cd")]
        for hub in both:
            until(lambda hub=hub: get(f"{hub.url}/-/ready")[0] == 200)
            for name in "abcd":
                hub.has(f"{address}/{name}")
        assert [hours(hub) for hub in both] == [approx({f"user-{name}": 4 for name in "abcd"}, rel=1e-12)] * 2
        both[1].stop()
        both[0].has(f"{address}/c")
        both[0].set_targets([f"{address}/a", f"{address}/b"])
        both[1].start()
        simulated.wait(1)
        until(lambda: hours(both[0]) == approx({f"user-{name}": 4 + 1 / 30 for name in "abcd"}), pause=0.3)


def test_a_database_that_goes_back_under_a_running_hub_is_filled_again(postgresql, hubs, simulated, tmp_path):
    """As when a replica takes over."""
    url, (a, b, *_) = postgresql.new_database(), simulated.nodes
    early = a.page(size=9)._replace(more=False)
    with feeds(a=lambda cursor, _: early or a.page(cursor), b=feed_of(b)) as address:
        hub = hubs(url, [f"{address}/a"]).start()
        hub.has(f"{address}/a")
        subprocess.run([tools.find("pg_dump"), "--format=custom", f"--file={tmp_path}/copy", url], check=True)
        early, whole = None, approx({"user-a": 4, "user-b": 4})
        hub.set_targets([f"{address}/a", f"{address}/b"])
        until(lambda: hours(hub) == whole, pause=0.3)
        restore = [tools.find("pg_restore"), "--clean", "--single-transaction", f"--dbname={url}", tmp_path / "copy"]
        until(lambda: subprocess.run(restore).returncode == 0)  # it can lose a deadlock
        until(lambda: hours(hub) == whole, pause=0.3)

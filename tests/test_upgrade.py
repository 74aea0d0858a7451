"""A site halfway through its upgrade from release 0.1.0: real daemons of both releases, a Prometheus and a hub."""

import re
import time

import pytest
from pytest import approx

from scripts import backfill, servers
from tests.fake_nvml.driver import Driver
from tests.hub.conftest import hubs  # noqa: F401
from tests.support import release
from tests.support.daemon import answer, gpuledger
from tests.support.hub_server import NODE_TOKEN
from tests.support.node import ALICE, BOB, Node
from tests.support.waiting import until

pytestmark = pytest.mark.skipif(not release.is_in_history(), reason=release.ABSENT)

CAROL = 41003


class Machine:
    """Two cards, each at half load, and a daemon that is not yet started."""

    def __init__(self, directory, library, launcher):
        directory.mkdir()
        self.node, self.driver, self.state = Node(directory), Driver(library, directory), directory / "state"
        with self.driver.changing():
            for card in self.driver.add_card(), self.driver.add_card():
                card.values["uuid"] = card.uuid.replace("1111", directory.name.encode().hex()[:4])
                card.load(50)
        self.config = self.node.write(self.node.etc / "config.yml", "")
        self.daemon = launcher(
            *("serve", "--interval", 0.2, "--state-dir", self.state, "--config", self.config),
            *("--path.procfs", self.node.proc, "--path.cgroupfs", self.node.cgroups),
            environment=self.driver.environment | {"PATH": str(self.node.bin)},
        )

    def turn_the_feed_on(self):
        self.config.write_text(f"hub_token_file: {self.node.write(self.node.etc / 'token', NODE_TOKEN)}")
        self.daemon.arguments += ["--path.sysfs", str(self.node.etc)]  # no AMD cards; 0.1.0 lacks the flag

    def start_job(self, uid, gpu):
        """The user's uid is also the job's ID and its pid."""
        self.node.slurm_task(uid, uid, uid, gpus=str(gpu))
        with self.driver.changing():
            self.driver.cards[gpu].start(uid)
        self.daemon.when(lambda scrape: scrape.select("job_gpu_info", jobid=uid))

    def end_job(self, uid, gpu):
        """Returns its user's seconds, as the node has them."""
        with self.driver.changing():
            self.driver.cards[gpu].end(uid)
        self.node.end_slurm_job(uid, uid)
        scrape = self.daemon.when(lambda scrape: not scrape.select("job_gpu_info", jobid=uid))
        return {str(uid): scrape.total("user_gpu_seconds_total", user=uid)}

    def versions(self):
        return self.daemon.scrape().labels("build_info", "version")


def seconds_in(report):
    return {row["user"]: 3600 * row["allocated_hours"] for row in report["rows"]}


def wait_for_scrapes(prometheus):
    now = time.time()
    until(lambda: len(prometheus.query(f"timestamp(gpuledger_build_info) > {now}", "instance")) == 2, pause=0.2)
    return time.time()


def recorded_seconds(prometheus, directory, since, cut):
    """By user and by state. The shipped rules take minutes, so they run afterwards, with a step's end at `cut`."""
    prometheus.post("api/v1/admin/tsdb/snapshot")
    [snapshot] = directory.glob("data/snapshots/*")
    (later := directory / "later").mkdir()
    snapshot.rename(later / "data")
    backfill.record(later, since, end := time.time() + 600, phases={60: (cut + 30) % 60})
    with servers.prometheus(later, {}) as server:
        return [
            server.query(f"sum by ({by}) (sum_over_time({level}:gpuledger_gpu_seconds:step1m[1h]))", by, time=end)
            for level, by in (("user", "user"), ("cluster", "state"))
        ]


def test_old_and_new_nodes_side_by_side_and_then_the_old_ones_upgrade(library, launcher, hubs, tmp_path):  # noqa: F811
    old, new = (Machine(tmp_path / name, library, launcher) for name in ("old", "new"))
    (tmp_path / "release").mkdir()
    todays_environment = dict(old.daemon.environment)
    old.daemon.environment |= release.old_source(tmp_path / "release")
    new.turn_the_feed_on()
    since, targets = time.time(), [old.daemon.address, new.daemon.address]
    hub = hubs(f"sqlite:///{tmp_path}/hub.db", targets).launch()
    old.daemon.start()
    new.daemon.start()
    assert old.versions() == {("0.1.0",)} != new.versions()

    def from_the_hub():
        return hub.get("/api/v1/report", since="1h").json()

    def hub_has(seconds):
        until(lambda: "rows" in (report := from_the_hub()) and seconds_in(report) == approx(seconds), pause=0.3)

    for rules in servers.REPOSITORY.glob("alerts/*.rules.yml"):
        (tmp_path / rules.name).write_text(re.sub(r"\binterval: \w+", "interval: 2s", rules.read_text()))
    config = servers.scraping("", static_configs=[{"targets": targets}]) | {"rule_files": [f"{tmp_path}/*.rules.yml"]}
    with servers.prometheus(tmp_path / "prometheus", config, flags=["--web.enable-admin-api"]) as prometheus:
        old.start_job(CAROL, 1)
        carol_began = time.monotonic()
        old.start_job(ALICE, 0)
        new.start_job(BOB, 0)
        old.daemon.watch(2, settle=0)
        alice, bob = old.end_job(ALICE, 0), new.end_job(BOB, 0)
        assert min((alice | bob).values()) > 1

        def health():
            return {rule["health"] for group in prometheus.api("rules")["groups"] for rule in group["rules"]}

        until(lambda: "unknown" not in health(), pause=0.3)
        assert health() == {"ok"}
        cut = wait_for_scrapes(prometheus)
        until(lambda: prometheus.query("cluster:gpuledger_gpus:count") == {(): 4}, pause=0.3)
        mixed = seconds_in(answer("report", "--prometheus", prometheus.url, "--since", "1h"))
        assert mixed.pop(str(CAROL)) > 2 and mixed == approx(alice | bob, abs=0.01)

        assert hub.node_when(old.daemon.address, lambda row: "no feed" in row["cause"])["gpus"] is None
        hub_has(bob)
        assert [node["node"] for node in from_the_hub()["missing_nodes"]] == [old.daemon.address]

        old.daemon.stop()
        old.daemon.environment = todays_environment
        old.turn_the_feed_on()
        old.daemon.start().watch(0.5, settle=0)
        assert old.versions() == new.versions()
        carol_held = time.monotonic() - carol_began
        carol = old.end_job(CAROL, 1)
        assert carol_held - 0.5 < carol[str(CAROL)] < time.monotonic() - carol_began + 2
        everyone = alice | bob | carol
        hub_has(everyone)
        until(lambda: not from_the_hub()["missing_nodes"], pause=0.3)

        # The same time comes a second way: in the copy that the upgrade left.
        done = gpuledger("hub", "import", *hub.database_flags, old.state / "ledger.db.format-1")
        assert done.returncode == 0, done.stderr
        assert seconds_in(from_the_hub()) == approx(everyone)
        assert len(hub.nodes()) == 2

        wait_for_scrapes(prometheus)
        report = answer("report", "--prometheus", prometheus.url, "--since", "1h")
        assert seconds_in(report) == approx(everyone, abs=0.01)
        by_user, by_state = recorded_seconds(prometheus, tmp_path / "prometheus", since, cut)
    assert by_user == approx(everyone)
    assert sum(by_state[state] for state in ("busy", "idle", "unmeasured")) == approx(sum(everyone.values()))

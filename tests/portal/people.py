"""A small site in which each secret is a word of its own, so that any answer can be searched for it."""

import time
from contextlib import contextmanager

import requests
from gpuledger.history.policy_records import Entry
from gpuledger.history.scheduler_records import Downtime, ScheduledRun, SchedulerNode
from gpuledger.hub import nodes, schema, tokens
from gpuledger.hub.billing.bills import Bills, Terms
from gpuledger.hub.policy import cases, log, state
from gpuledger.hub.schema import DAY
from gpuledger.hub.slurm.reader import Reader
from gpuledger.hub.targets import Target
from gpuledger.inputs.times import Clock
from gpuledger.settings import site as site_file
from gpuledger.settings.site import SiteSettings

from tests.support.hub import Site
from tests.support.hub_server import HubServer

SITE = """
timezone: UTC
admins: [adminuser]
policy: {mode: warn}
account_leaders: {physicsacct: [leaderuser]}
prices: [{per_gpu_hour: 1}, {account: biologyacct, per_gpu_hour: 7}]
"""
JOBS = {
    "aliceuser": ("physicsacct", "alicepart", "aliceapp", "7710"),
    "mateuser": ("physicsacct", "matepart", "mateapp", "7720"),
    "strangeruser": ("biologyacct", "strangerpart", "strangerapp", "7730"),
}
"""Their account, partition and application, and how their IDs begin. 001 ran last month, 002 today, and 003 runs."""
SEES = {
    "adminuser": set(JOBS),
    "aliceuser": {"aliceuser"},
    "leaderuser": {"aliceuser", "mateuser"},
    "coordinatoruser": {"strangeruser"},
    "newuser": set(),
}
"""By each role's user, whose jobs they see."""
FOR_ADMINS = ("drainreason", "pollerror", ":19400", "absenthost", "pausereason")


def words_of(user):
    account, partition, app, start = JOBS[user]
    return {user, account, partition, app, *(f"{start}00{number}" for number in (1, 2, 3))}


def secrets_from(viewer):
    """The words that nothing may tell this viewer."""
    if viewer == "adminuser":
        return set()
    everyones, own = (set().union(*map(words_of, users)) for users in (JOBS, SEES[viewer]))
    return (everyones - own) | set(FOR_ADMINS) | (SEES.keys() - SEES[viewer] - {viewer})


class Slurm:
    """Its records of the finished jobs are an hour too long, so that each differs from the books."""

    def __init__(self):
        self.records, self.led = [], {"coordinatoruser": ["biologyacct"]}

    def name(self):
        return "lab"

    def hidden(self):
        return {}

    def nodes(self):
        return {"gpu1": SchedulerNode("gpu1", [own[1] for own in JOBS.values()], 8, [""])}

    def coordinators(self):
        return self.led

    def runs(self, window):
        return [run for run in self.records if run.start <= window[1] and (run.end or window[1]) >= window[0]]

    def runs_of(self, jobids):
        return [run for run in self.records if run.jobid in jobids]

    def events(self, window):
        return [Downtime("gpu1", *window, "drainreason")]

    def reservations(self, window, nodes):
        return []


def _fill(site, slurm):
    node = site.add("gpu1", gpus=4)
    for number in (1, 2, 3):
        if number == 2:
            node.kill()
            site.now = int(time.time()) - 3600
            node.start()
        for index, (user, (account, partition, app, start)) in enumerate(JOBS.items()):
            jobid, at = f"{start}00{number}", int(site.now)
            node.run(jobid, user, index, busy=index / 4, account=account, partition=partition, app=app)
            names = jobid, "", user, sum(user.encode()), account, partition, "normal"
            times = at - 3600, at - 3600, at - 60, None if number == 3 else at + 1500
            slurm.records.append(ScheduledRun(*names, *times, gpus=2, nodes="gpu1"))
        site.wait(25)
        if number < 3:
            node.end(0, 1, 2)
            site.wait(2)
    site.pull()
    with site.database.writing() as db:
        db.execute(schema.runs.update().values(xids='[["GPU-gpu1-0", 13]]'))
        for user, (account, partition, _, start) in JOBS.items():
            names = {"jobid": f"{start}003", "job": f"{start}003", "user": user, "account": account, "cluster": ""}
            log.add(
                db, SiteSettings(), Entry(site.now, "keep", "for 1 h", by="adminuser", partition=partition, **names)
            )
            cases.save(db, cases.StoredCase(**names, runs=[], kept_until=site.now + 86400))
        state.pause(db, SiteSettings(), Entry(site.now, "pause", "pausereason", by="adminuser"))
    absent = Target("absenthost:19400")
    nodes.set_targets(site.database, "hub", [node.target, absent], DAY)
    nodes.note_failure(site.database, nodes.Poll("hub", absent, 0, DAY), "pollerror")
    node.kill()


class Portal:
    def __init__(self, database, url, directory):
        clock = Clock.in_zone("UTC")
        start = clock.month_start(clock.now - 7200, -1) + 27 * 86400
        self.closed_month, self.open_month = (f"{clock.local(at):%Y-%m}" for at in (start, clock.now - 3000))
        self.database, self.site_file, self.slurm = database, directory / "site.yml", Slurm()
        self.site_file.write_text(SITE)
        site = Site(database, directory, start=start)
        _fill(site, self.slurm)
        self.read_slurm()
        site.maintain()
        Bills(database, (), Terms.of(site_file.load(str(self.site_file))), clock.now).close(
            self.closed_month, "adminuser", True
        )
        assert site.rows(schema.differences)
        flags = "--site", self.site_file, "--no-slurm", "--limit.requests-per-minute", 10**6
        self.hub = HubServer(directory / "hub", url, [], *flags, interval=3600).start()
        self.tokens = {user: tokens.issue(database, tokens.Caller(user)) for user in SEES}
        self._directory = directory

    def read_slurm(self):
        list(Reader(self.database, self.slurm, "test", 3600, 10**9).steps())

    def close(self):
        self.hub.stop()
        assert "Traceback" not in self.hub.log, self.hub.log

    def get(self, user, path, /, **parameters):
        return self.hub.get(path, self.tokens[user], **parameters)

    def source(self, user):
        """The flags with which a command asks as that user."""
        (path := self._directory / f"token-{user}").write_text(self.tokens[user])
        return "--hub", self.hub.url, "--hub.token-file", path

    def link(self, user):
        return f"{self.hub.url}/sign-in/{tokens.issue(self.database, tokens.Caller(user), tokens.LINK)}"

    @contextmanager
    def browser(self, user=None):
        """A session that has signed in with a link."""
        with client() as session:
            if user:
                assert session.post(self.link(user), allow_redirects=False).status_code == 303
            yield session


def client(**headers):
    session = requests.Session()
    session.trust_env = False
    session.headers.update({name.replace("_", "-"): value for name, value in headers.items()})
    return session

"""The ledger and its outputs in this process, on a clock that the test moves."""

from gpuledger.daemon.pipeline import Pipeline
from gpuledger.devices.records import Activity, Card, DeviceSample, Process, Reading
from gpuledger.jobs.records import Job, JobSample, RunningJob
from gpuledger.ledger.accounts import SECOND, Moment
from gpuledger.ledger.store import Store
from gpuledger.outputs.routes import Routes
from gpuledger.settings.config import Config

from tests.support.scrape import Scrape

A, B = Card("GPU-A", 0, 0, "A100"), Card("GPU-B", 1, 1, "A100")
START = 1_700_000_100.0


def job(job_id, user, *cards, source="device-filter", suspended=False, **about):
    about = {"scheduler": "slurm", "account": "lab", "partition": "main", "account_source": "scheduler"} | about
    granted = frozenset(card if len(card) == 2 else (card.uuid, "") for card in cards)
    return RunningJob(Job(str(job_id), sum(user.encode()), user, **about), granted, source, suspended)


def key(presence):
    return presence.job.id, presence.job.uid


def census(*jobs, pids=None):
    """`pids` maps each GPU process to its job."""
    owners = {pid: owner and key(owner) for pid, owner in (pids or {}).items()}
    return JobSample({key(presence): presence for presence in jobs}, owners)


def reading(card, busy, *processes, watts=None, **more):
    listed = tuple(process if isinstance(process, Process) else Process(process) for process in processes)
    return Reading(card, {"": Activity(busy, listed)}, {}, watts, **more)


class Rig:
    def __init__(self, directory=None, interval=1, start=START, node="node", **settings):
        self.directory, self.interval, self.node, self.config = directory, interval, node, Config(**settings)
        self._ledger_name = "" if node == "node" else node
        self.now = Moment("first boot", 1000 * SECOND, start)
        self.site = Routes()
        self.restart()

    def restart(self):
        """As after SIGKILL: nothing is closed."""
        self.store = self.directory and Store(str(self.directory), self.config, self._ledger_name)
        self.pipeline = Pipeline(self.node, self.config, self.interval, self.store)
        self._fresh = True

    def wait(self, seconds):
        self.now = Moment(self.now.boot, self.now.monotonic + round(seconds * SECOND), self.now.wall + seconds)

    def set_clock(self, by):
        self.now = self.now._replace(wall=self.now.wall + by)

    def reboot(self, seconds):
        self.now = Moment(f"boot at {self.now}", SECOND, self.now.wall + seconds)
        self.restart()

    def step(self, readings, seen, seconds=None, hosts=None):
        self.wait(self.interval if seconds is None else seconds)
        survey = readings if isinstance(readings, DeviceSample) else DeviceSample(tuple(readings))
        self.snapshot = self.pipeline.enter(self.now, survey, seen, {}, hosts)
        self._fresh = False
        return self.snapshot

    def run(self, seconds, readings, seen):
        if self._fresh:
            self.step(readings, seen, seconds=0)
        for _ in range(round(seconds / self.interval)):
            self.step(readings, seen)
        return self.scrape()

    def scrape(self):
        self.site.publish(self.snapshot._replace(expires=float("inf")))
        return Scrape(self.site.answer("/metrics").body.decode())


def states(scrape, name, **labels):
    """The states that are not zero."""
    found = {}
    for sample in scrape.select(f"{name}_seconds_total", **labels):
        found[sample.labels["state"]] = found.get(sample.labels["state"], 0) + sample.value
    return {state: round(seconds, 3) for state, seconds in found.items() if seconds}

"""A node of two A100s and two H100s on which a test runs whole jobs, one after another."""

from gpuledger import api
from gpuledger.devices.records import Activity, Card, Process, Reading
from gpuledger.devices.sensors import Sensor
from gpuledger.jobs.records import HostUsage
from gpuledger.ledger.accounts import SECOND

from tests.support.rig import START, Rig, census, job, key

GIB = 1 << 30
A100, H100 = (
    [Card(f"GPU-{model}-{i}", i, i, f"NVIDIA {model}", memory_bytes=80 * GIB, power_limit_watts=400) for i in numbers]
    for model, numbers in (("A100", (0, 1)), ("H100", (2, 3)))
)
ONE_A100, ONE_H100 = A100[:1], H100[:1]


class Site:
    def __init__(self, directory, past=None, interval=300):
        self.directory, self._past, self._jobs = directory, past, 0
        self.rig = Rig(directory, interval=interval, node="n1")
        self.step({}, census())

    def step(self, working, seen, hosts=None):
        readings = [working.get(card) or Reading(card, {"": Activity(0, ())}, {}, 50) for card in (*A100, *H100)]
        snapshot = self.rig.step(readings, seen, hosts=hosts)
        if self._past:
            self._past.scrape(snapshot)

    def run(self, cards, minutes, app="train.py", user="alice", *, memory=8, busy=0.9, host=None, **more):
        """Returns the job's ID. `host` has rates for cpu and the pressures, and GiB for the peak and the limit.

        `more` has the number of GPUs `used`, the minute from which it is `stuck` or `idle`, `watts`, `hot` and `ends`.
        """
        self._jobs += 1
        running = job(self._jobs, user, *cards, app=app, partition=cards[0].model[-4:].lower())
        pids = {card: card.gpu + 1 for card in cards[: more.get("used")]}
        flags = {(Sensor.THROTTLED, "sw_thermal"): int(more.get("hot", 0))}
        at_work = busy, 0.3, more.get("watts", 300)
        for age in range(self.rig.interval, 60 * minutes + 1, self.rig.interval):
            load, traffic, watts = (1, 0, 80) if age > 60 * more.get("stuck", minutes) else at_work
            load *= age <= 60 * more.get("idle", minutes)
            working = {
                card: Reading(card, {"": Activity(load, (Process(pid, memory * GIB),), None, traffic)}, flags, watts)
                for card, pid in pids.items()
            }
            hosts = None if host is None else {key(running): _usage(age, age == 60 * minutes, **host)}
            self.step(working, census(running, pids=dict.fromkeys(pids.values(), running)), hosts)
        if more.get("ends", True):
            self.step({}, census())
        return str(self._jobs)

    @property
    def period(self):
        return {"since": START, "until": self.rig.now.wall}

    @property
    def flags(self):
        return "--state-dir", self.directory, "--since", f"@{START}", "--until", f"@{self.rig.now.wall}"

    def advise(self, job=None, **more):
        """The one subject."""
        asked = self.period | ({} if job else {"user": "alice"}) | more
        (subject,) = api.connect(state_dir=self.directory).advise(job, **asked)["subjects"]
        return subject

    def savings(self, **more):
        return api.connect(state_dir=self.directory).savings(**self.period | more)


def _usage(age, is_last, cpu=2, cores=8, peak=16, limit=64, killed=False, **pressures):
    return HostUsage(
        round(cpu * age * SECOND),
        int(killed and is_last),
        **{name: round(share * age * SECOND) for name, share in pressures.items()},
        cores=cores,
        memory_bytes=round(peak * GIB),
        memory_peak_bytes=round(peak * GIB),
        memory_limit_bytes=limit and limit * GIB,
    )

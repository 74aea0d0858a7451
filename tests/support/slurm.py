"""Records as Slurm would have them, for the hub's own arithmetic. tests/slurm has the real one."""

from gpuledger.common.errors import Problem
from gpuledger.history.scheduler_records import FOREVER, Downtime, ScheduledRun, SchedulerNode
from gpuledger.hub.slurm.reader import Reader


class ScriptedSlurm:
    """It keeps the site's clock, and acts on its nodes."""

    def __init__(self, site):
        self.site, self.records, self.drains, self.reserved = site, [], [], []
        self.hides, self.is_down, self.partitions, self.draining, self.windows = {}, False, {}, {}, []
        self._reader = Reader(site.database, self, "hub", 300, 2 * 365 * 86400)

    @property
    def now(self):
        return int(self.site.now)

    def submit(self, jobid, user, gpus=1, account="lab", partition="main", qos="normal", **more):
        who = str(jobid), "", user, sum(user.encode()), account, partition, qos
        self.records.append(
            ScheduledRun(*who, self.now, self.now, None, None, gpus=gpus, state="PENDING")._replace(**more)
        )

    def change(self, jobid, **values):
        place = max(place for place, run in enumerate(self.records) if run.jobid == str(jobid))
        self.records[place] = self.records[place]._replace(**values)
        return self.records[place]

    def start(self, jobid, node, *indices, **in_the_books):
        run = self.change(jobid, start=self.now, nodes=node.name, state="RUNNING")
        node.run(jobid, run.user, *indices, **{"account": run.account, "partition": run.partition} | in_the_books)

    def run(self, jobid, user, node, *indices, in_the_books=None, **about):
        self.submit(jobid, user, len(indices), **about)
        self.start(jobid, node, *indices, **in_the_books or {})

    def end(self, jobid, node, state="COMPLETED"):
        self.change(jobid, end=self.now, state=state, exit_code="0:0")
        node.jobs = {uuid: running for uuid, running in node.jobs.items() if running.job.id != str(jobid)}

    def drain(self, node, minutes, reason):
        self.drains.append(Downtime(node.name, self.now, self.now + 60 * minutes, reason))

    def read(self):
        """As a round of the hub's does: the nodes, Slurm, and the chores."""
        self.site.pull()
        list(self._reader.steps(self.now))
        self.site.maintain()

    def name(self):
        if self.is_down:
            raise Problem("scontrol failed: Unable to contact slurm controller")
        return "testbed"

    def hidden(self):
        return self.hides

    def coordinators(self):
        return {}

    def nodes(self):
        return {
            node.name: SchedulerNode(
                node.name, self.partitions.get(node.name, ["main"]), 8, [""], self.draining.get(node.name)
            )
            for node in self.site.nodes
        }

    def runs(self, window):
        self.windows.append(window)
        return [r for r in self.records if r.eligible and r.eligible <= window[1] and (r.end or FOREVER) >= window[0]]

    def runs_of(self, jobids):
        return [run for run in self.records if run.jobid in jobids]

    def events(self, window):
        return [each for each in self.drains if each.since < window[1] and each.until > window[0]]

    def reservations(self, window, nodes):
        return [each for each in self.reserved if each.since < window[1] and each.until > window[0]]

"""The hub's rounds and `hub enforce` in this process, on simulated nodes and a clock that the test moves.

The mail server is real. Slurm's controller is a stand-in here, and real in tests/slurm/test_policy.py.
"""

from contextlib import suppress

from gpuledger.common.errors import Problem
from gpuledger.hub import nodes
from gpuledger.hub.history import HubHistory
from gpuledger.hub.policy import keeping, state
from gpuledger.hub.policy.enforcer import Enforcer
from gpuledger.hub.policy.rounds import Rounds
from gpuledger.hub.slurm.control import LiveJob
from gpuledger.settings import site as site_file

from tests.support.hub import EVER, Site
from tests.support.slurm import ScriptedSlurm

USUAL = "mode: cancel, warn_after: 5m, cancel_after: 10m, last_warning: 2m"


class Killed(BaseException):
    """In place of a SIGKILL."""


class Controller(ScriptedSlurm):
    def __init__(self, site):
        super().__init__(site)
        self.running, self.orders, self.notes, self.interactive = {}, [], {}, set()
        self.has_rights, self.obeys, self.before_order, self.after_order = True, True, bool, bool

    def begin(self, jobid, user, *places, busy=0.0, array_id="", in_the_books=None, record=True, **about):
        """Each place is a node and the indices of its GPUs."""
        jobid, names, count = str(jobid), [node.name for node, *_ in places], sum(len(place) - 1 for place in places)
        payer = {"account": "lab", "partition": "main"} | {k: about[k] for k in ("account", "partition") if k in about}
        if record:
            self.submit(jobid, user, count, array_id=array_id, **about)
            self.change(jobid, start=self.now, nodes=",".join(names), state="RUNNING")
        who = jobid, array_id or jobid, "+" in array_id, sum(user.encode())
        where = payer["partition"], about.get("qos", "normal"), payer["account"], names, count
        self.running[jobid] = LiveJob(*who, "RUNNING", self.now, self.now + 3600, True, 0, *where)
        for node, *indices in places:
            node.run(jobid, user, *indices, busy=busy, array_id=array_id, **payer | (in_the_books or {}))

    def alter(self, jobid, **fields):
        """In the controller alone."""
        self.running[str(jobid)] = self.running[str(jobid)]._replace(**fields)

    def finish(self, jobid, state="COMPLETED"):
        self.running.pop(str(jobid))
        with suppress(ValueError):
            self.change(jobid, end=self.now, state=state)
        for node in self.site.nodes:
            node.jobs = {uuid: running for uuid, running in node.jobs.items() if running.job.id != str(jobid)}

    def is_operator(self):
        return self.has_rights

    def look_up(self, jobid):
        self.name()
        return self.running.get(jobid)

    def is_interactive(self, job):
        return job.jobid in self.interactive

    def _order(self, action, job):
        self.before_order()
        self.orders.append((action, job.name))
        if self.obeys:
            self.finish(job.jobid, "CANCELLED")
        self.after_order()

    def cancel(self, job):
        self._order("cancel", job)

    def requeue(self, job):
        self._order("requeue", job)

    def has_ended(self, job):
        return job.jobid not in self.running

    def note(self, job, text):
        self.notes[job.jobid] = text
        return True


class PolicedSite(Site):
    def __init__(self, database, directory, mailbox, **more):
        super().__init__(database, directory, **more)
        self.mailbox, self.slurm, self.site_file = mailbox, Controller(self), directory / "site.yml"
        self.unreachable, self.unverified = set(), set()
        self.has_hub = self.has_enforcer = True
        self.reads_slurm = False
        self.configure()

    def configure(self, policy="", more="", usual=USUAL):
        self.site_file.write_text(
            f"timezone: UTC\nsmtp_server: {self.mailbox.address}\nadmin_addresses: [admin@example.org]\n"
            f"addresses: {{alice: alice@example.org, bob: bob@example.org, '*': '{{login}}@example.org'}}\n"
            f"policy: {{{', '.join(filter(None, (usual, policy)))}}}\n{more}"
        )
        self.settings = site_file.load(str(self.site_file))
        self.history = HubHistory(self.database, policy_mode=self.settings.policy.mode)
        self.restart_hub()
        self.enforcer = self.new_enforcer()

    def clock(self):
        return self.now + 1

    def restart_hub(self):
        self.rounds = Rounds(self.database, self.settings, str(self._directory), "hub", 30, self.clock)

    def new_enforcer(self):
        return Enforcer(self.database, self.settings, str(self._directory), self.slurm, clock=self.clock)

    def poll(self, node):
        return super().poll(node)._replace(is_verified=node not in self.unverified)

    def poll_all(self):
        for node in self.nodes:
            if node.store and node not in self.unreachable:
                while True:
                    self.take(node, page := node.page_now(self.cursors[node.target]))
                    if not page.more:
                        break
            else:
                nodes.note_failure(self.database, self.poll(node), "it cannot be read")

    def decide(self):
        with suppress(Problem):  # of the mail server
            list(self.rounds.steps())

    def enforce(self):
        try:
            with suppress(Problem):
                self.enforcer.round()
        except Killed:
            self.enforcer = self.new_enforcer()

    def go(self, minutes=1):
        for _ in range(minutes):
            self.wait(1)
            if self.has_hub:
                self.poll_all()
                if self.reads_slurm:
                    list(self.slurm._reader.steps(self.slurm.now))
                self.decide()
            if self.has_enforcer:
                self.enforce()

    def keep(self, job, minutes, by="alice", is_admin=False):
        return keeping.keep(self.database, self.settings, str(job), None, 60 * minutes, by, is_admin, self.clock())

    def resume(self):
        with state.writing(self.database) as db:
            state.resume(db, self.settings, "root", self.clock())

    def record(self, **filters):
        return self.history.policy_record(EVER, {name: [str(v)] for name, v in filters.items()}, with_evidence=True)

    def actions(self, job):
        return [entry.action for entry in self.record(job=job).entries]

    def reasons(self, job, action="hold"):
        return [entry.reason for entry in self.record(job=job, action=action).entries]

    def subjects(self, user):
        return [message["Subject"].strip() for to, message in self.mailbox.received if to == f"{user}@example.org"]

    def texts(self, user):
        """Each on one line."""
        own = (message for to, message in self.mailbox.received if to == f"{user}@example.org")
        return [" ".join(message.get_content().split()) for message in own]


def set_busy(site, jobid, share, *only):
    """`only` are some of its cards."""
    for node in site.nodes:
        for card in (card for card in node.cards if card in only or not only):
            if (running := node.jobs.get(card.uuid)) and running.job.id == str(jobid):
                node.busy[card.uuid] = share


def set_suspended(site, jobid, suspended):
    for node in site.nodes:
        node.jobs = {
            uuid: running._replace(suspended=suspended) if running.job.id == str(jobid) else running
            for uuid, running in node.jobs.items()
        }
    site.slurm.alter(jobid, state="SUSPENDED" if suspended else "RUNNING")

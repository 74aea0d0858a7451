"""Random jobs, outages and crashes under the policy, judged against what really happened.

The judge knows the jobs' work, the mail as it arrived, and Slurm's orders. It reads none of the policy's own state.
"""

import random
import re
from collections import Counter
from datetime import datetime, timezone

from gpuledger.common.errors import Problem

from tests.support.policy import Killed, set_busy, set_suspended

WARN_AFTER, CANCEL_AFTER, POLL = 300, 600, 60
_KINDS = {"busy": 5, "idle": 2, "works, then idle": 2, "pauses": 3, "kept": 1, "suspended": 1, "environment": 0.3}
_OUTAGES = ("hub", "enforcer", "mail", "slurm")
_LONGEST_MINUTES = 45


class Job:
    def __init__(self, jobid, nodes, now, draw):
        self.id, self.user, self.nodes, self.started = jobid, f"user{draw.randrange(40)}", nodes, now
        self.kind = draw.choices(list(_KINDS), list(_KINDS.values()))[0]
        self.minutes = draw.randint(1, 8) if self.kind == "busy" else _LONGEST_MINUTES
        self.stops = 0 if self.kind in ("idle", "environment") else draw.randint(1, 4)
        self.resumes = self.stops + draw.randint(3, 14) if self.kind == "pauses" else None
        self.minutes = self.resumes + 3 if self.resumes else self.minutes
        self.worked, self.unmeasured, self.warnings = [], [], []
        """The ends of those minutes; and for each mail, when it came and what it promised."""
        self.kept_until = self.overdue = self.unwarned = 0
        self.is_suspended = self.was_tried = False

    def works(self, minute):
        return self.kind == "busy" or minute < self.stops or (self.resumes and minute >= self.resumes)

    def is_silent(self, since, until):
        return self.started <= since and not any(since < at <= until for at in (*self.worked, *self.unmeasured))

    def warnings_since_its_work(self, until):
        last = max((at for at in self.worked if at <= until), default=0)
        return [warning for warning in self.warnings if warning[0] > last]


class Simulation:
    def __init__(self, site, seed, nodes, cap):
        self.site, self._draw, self._cap = site, random.Random(seed), cap
        site.configure(f"max_cancellations_per_hour: {cap}, breaker_jobs: 0")
        for number in range(nodes):
            site.add(f"gpu{number}", gpus=8)
        self.jobs, self.counts, self.faults = {}, Counter(), []
        self._down, self._reported, self._actions, self._read = Counter(), {}, [], 0
        self._second = site.new_enforcer()
        site.slurm.before_order, site.slurm.after_order = self._before_order, self._after_order
        look_up = site.slurm.look_up
        site.slurm.look_up = lambda jobid: setattr(self, "_asked", jobid) or look_up(jobid)

    def run(self, count):
        while self.counts["jobs"] < count or self.jobs:
            self._disturb()
            self._schedule(count)
            self._minute()
        return self

    def _disturb(self):
        site, draw = self.site, self._draw
        for what in (*_OUTAGES, *((kind, node) for node in site.nodes for kind in ("network", "daemon"))):
            if self._down[what]:
                self._down[what] -= 1
                if what == "hub" and not self._down[what]:
                    site.restart_hub()
            elif draw.random() < (0.01 if what in _OUTAGES else 0.004):
                self._down[what] = draw.choice([1, 1, 2, 5, 20])
                self.counts[f"outages of the {what if what in _OUTAGES else what[0]}"] += 1
        site.has_hub, site.has_enforcer = not self._down["hub"], not self._down["enforcer"]
        site.slurm.is_down = bool(self._down["slurm"])
        site.mailbox.replies = {f"user{n}@example.org": None for n in range(40)} if self._down["mail"] else {}
        site.unreachable = {node for node in site.nodes if self._down["network", node]}
        for node in site.nodes:
            if self._down["daemon", node]:
                node.kill()
            elif not node.store:
                node.start()

    def _schedule(self, count):
        site, draw = self.site, self._draw
        for job in list(self.jobs.values()):
            if site.now >= job.started + 60 * job.minutes:
                site.slurm.finish(job.id)
                del self.jobs[job.id]
        free = [(node, index) for node in site.nodes for index in range(8) if node.cards[index].uuid not in node.jobs]
        draw.shuffle(free)
        while free and self.counts["jobs"] < count:
            places = [free.pop() for _ in range(min(len(free), draw.choice([1, 1, 1, 1, 2])))]
            self.counts["jobs"] += 1
            jobid = str(self.counts["jobs"])
            job = self.jobs[jobid] = Job(jobid, {p[0] for p in places}, site.now, draw)
            own = ((node, *(index for other, index in places if other is node)) for node, _ in dict(places).items())
            source = {"source": "environment"} if job.kind == "environment" else {}
            site.slurm.begin(jobid, job.user, *own, in_the_books=source, record=False)
        for job in self.jobs.values():
            minute = round(site.now - job.started) // 60
            set_busy(site, job.id, 0.02 if job.works(minute) else 0)
            if job.kind == "suspended" and draw.random() < 0.1:
                job.is_suspended = not job.is_suspended
                set_suspended(site, job.id, job.is_suspended)
            if job.kind == "kept" and job.warnings and site.has_hub and draw.random() < 0.2:
                try:
                    job.kept_until = site.keep(job.id, draw.randint(1, 15), job.user)[0].kept_until
                    self.counts["keeps"] += 1
                except Problem:  # the hub has not heard from its node, or has acted
                    pass
            job.worked += [site.now + 60] * bool(job.works(minute))
            job.unmeasured += [site.now + 60] * (job.is_suspended or any(not node.store for node in job.nodes))

    def _minute(self):
        site = self.site
        has_enforcer, site.has_enforcer = site.has_enforcer, False
        site.go()
        if site.has_hub:
            self._reported |= {node: site.now for node in site.nodes if node.store and node not in site.unreachable}
        self._read_mail()
        for _ in range(2 * has_enforcer):  # two copies
            site.enforce()
            site.enforcer, self._second = self._second, site.enforcer
        for job in self.jobs.values():
            self._check_delay(job, has_enforcer)

    def _read_mail(self):
        received = self.site.mailbox.received
        for _, message in received[self._read :]:
            text = " ".join(message.get_content().split())
            for jobid, when in re.findall(r"Job (\d+) on .*? will be cancelled at (\S+ \S+) UTC", text):
                if job := self.jobs.get(jobid):
                    promised = datetime.fromisoformat(when).replace(tzinfo=timezone.utc).timestamp()
                    job.warnings.append((self.site.now, promised))
                    self.counts["warnings"] += 1
        self._read = len(received)

    def _lately(self):
        return sum(at > self.site.now - 3600 for at in self._actions)

    def _before_order(self):
        job, now = self.jobs[self._asked], self.site.now
        seen = min(self._reported.get(node, 0) for node in job.nodes)
        warnings = job.warnings_since_its_work(seen)
        checks = {
            "it was acted on before": not job.was_tried,
            "a node had not reported": seen >= now - POLL,
            "it worked, or was not measured, in its window": job.is_silent(seen - CANCEL_AFTER, seen),
            "it had no warning, or too little notice": warnings and now >= warnings[0][0] + CANCEL_AFTER - WARN_AFTER,
            "a promised time had not come": all(seen >= promised for _, promised in warnings),
            "it was kept": now >= job.kept_until,
            "it was suspended, or known by its environment": not job.is_suspended and job.kind != "environment",
            "the cap was reached": self._lately() < self._cap,
        }
        self.faults += (f"job {job.id} was cancelled, but {why}" for why, holds in checks.items() if not holds)
        self._actions.append(now)
        job.was_tried = True
        if self._draw.random() < 0.02:
            self.counts["crashes between intent and order"] += 1
            raise Killed

    def _after_order(self):
        self.counts["cancelled"] += 1
        del self.jobs[self._asked]
        if self._draw.random() < 0.02:
            self.counts["crashes after the order"] += 1
            raise Killed

    def _check_delay(self, job, has_enforcer):
        """Counts the polls in a row for which nothing has stood in the way."""
        now, warnings = self.site.now, job.warnings_since_its_work(self.site.now)
        is_seen = all(self._reported.get(node) == now for node in job.nodes)
        is_open = is_seen and not (self._down["mail"] or job.was_tried or job.kind == "environment")
        is_open = is_open and now > job.kept_until and job.is_silent(now - CANCEL_AFTER, now)
        job.unwarned = job.unwarned + 1 if is_open and not warnings else 0
        is_due = is_open and warnings and now >= warnings[-1][1] and has_enforcer and not self._down["slurm"]
        is_capped = self._lately() >= self._cap
        self.counts["polls held by the cap"] += bool(is_due and is_capped)
        job.overdue = job.overdue + 1 if is_due and not is_capped else 0
        # It is the poll at the deadline that counts as the first, so a third means over two polls late.
        if 3 in (job.overdue, job.unwarned):
            self.faults.append(
                f"job {job.id} qualified for over two polls, and was not {'cancelled' if warnings else 'warned'}"
            )

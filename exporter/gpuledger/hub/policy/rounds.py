"""The hub's rounds: it decides on every running job, sends the warnings, and leaves each action to `hub enforce`."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from sqlalchemy import Connection, select, true

from gpuledger.analysis.policy import decision, entries, limits
from gpuledger.analysis.policy.decision import ACTING, CLEAR, DONE, DUE, LAST_WARNING, WARNING, Step
from gpuledger.documents import policy_letters, policy_sentences
from gpuledger.history.policy_records import BREAKER, OBSERVED, Entry
from gpuledger.hub.database import Database
from gpuledger.hub.policy import cases, evidence, incidents, log, outbox, state
from gpuledger.hub.policy.cases import StoredCase
from gpuledger.hub.policy.evidence import Running
from gpuledger.hub.policy.outbox import Postman
from gpuledger.hub.schema import policy_log, runs
from gpuledger.settings.policy import ACTIONS, OBSERVE, OFF
from gpuledger.settings.site import SiteSettings

_LONGEST_REST_SECONDS, _SHORTEST_CLAIM_SECONDS = 30, 10
_LONGEST_CLAIM_SECONDS = 3600
"""A longer one was made by a wrong clock."""
_DONE_KEPT_SECONDS = 3600

journal = logging.getLogger(__name__)


def interval(poll_interval: float) -> float:
    return min(_LONGEST_REST_SECONDS, poll_interval / 2)


def actions_lately(db: Connection, now: float, is_observed: bool = False) -> int:
    """Those that count towards the cap."""
    kind = policy_log.c.result == OBSERVED if is_observed else policy_log.c.result != OBSERVED
    chosen = policy_log.c.at > now - limits.CAP_SECONDS, policy_log.c.action.in_(ACTIONS), kind
    return len(db.execute(select(policy_log.c.id).where(*chosen)).all())


def step_of(running: Running, now: float, is_paused: bool) -> Step | None:
    job, case, rules = running
    return decision.next_step(case.state, job, rules, now, case.kept_until, is_paused)


class Rounds:
    def __init__(
        self,
        database: Database,
        site: SiteSettings,
        state_dir: str,
        name: str,
        interval: float,
        clock: Callable[[], float] = time.time,
    ) -> None:
        """`name` tells this hub from others."""
        self._database, self._site, self._name, self._interval, self._clock = database, site, name, interval, clock
        self._guard = state.RestoreGuard(database, state_dir)
        self.postman = Postman(site, clock, interval)

    def steps(self) -> Iterator[None]:
        if (current := self._claim()) is None:
            return
        incidents.follow(self._database, self._site, self._clock(), self._interval)
        yield
        self._decide(current)
        yield
        self.postman.empty(self._database)

    def _claim(self) -> Any:
        """The policy's state, unless another hub decides."""
        now, is_on = self._clock(), self._site.policy.mode != OFF
        claim = max(_SHORTEST_CLAIM_SECONDS, 4 * self._interval)
        with state.writing(self._database) as db:
            current = self._guard.check(db, self._site, now) if is_on else state.update(db)
            if current.decider != self._name and now < current.claimed_until <= now + _LONGEST_CLAIM_SECONDS:
                return None
            latest = max(now, current.round_at) if is_on else current.round_at
            current = state.update(db, decider=self._name, claimed_until=now + claim, round_at=latest)
        if is_on:
            self._guard.mark(current.round_at)
        return current

    def _decide(self, current: Any) -> None:
        now = self._clock()
        with self._database.reading() as db:
            jobs = evidence.of_jobs(db, self._site, now) if self._site.policy.mode != OFF else []
            judged = {each.case.id for each in jobs}
            others = [case for case in cases.Cases(db).all if case.id not in judged]
            running = set(db.scalars(select(runs.c.id).where(runs.c.is_running == true()))) if others else set()
        is_paused = bool(current.paused) or self._trips_the_breaker(jobs, now, current.resumed_at)
        steps = [(each, step) for each in jobs if (step := step_of(each, now, is_paused))]
        letters = defaultdict(list)
        if steps or others:
            with state.writing(self._database) as db:
                for case in others:
                    self._close(db, case, now, is_running=not running.isdisjoint(case.runs))
                for each, step in steps:
                    if step.kind in (WARNING, LAST_WARNING) and not step.case.is_observed:
                        letters[each.job.user, step.kind].append((each, step))
                    else:
                        self._take(db, each, step, now)
        for (user, _), own in letters.items():
            self._warn(user, own, now)

    def _trips_the_breaker(self, jobs: list[Running], now: float, resumed_at: float) -> bool:
        """Under `observe` it is only noted, as if an admin had resumed at once."""
        jobs = [
            each for each in jobs if limits.counts(each.rules) and not each.job.doubt and now > each.case.kept_until
        ]
        running = Counter(each.job.cluster for each in jobs)
        suspects = Counter(
            job.cluster for job, case, rules in jobs if limits.is_suspect(case.state, job, rules, now, resumed_at)
        )
        policy = self._site.policy
        reasons = (limits.tripped(count, running[cluster], cluster, policy) for cluster, count in suspects.items())
        if not (reason := next(filter(None, reasons), "")):
            return False
        with state.writing(self._database) as db:
            if policy.mode == OBSERVE:
                log.add(db, self._site, Entry(now, BREAKER, reason, OBSERVED))
                state.update(db, resumed_at=now)
            elif not state.update(db).paused:
                state.pause(db, self._site, Entry(now, BREAKER, reason))
        journal.warning("the policy's breaker %s: %s", "would trip" if policy.mode == OBSERVE else "trips", reason)
        return policy.mode != OBSERVE

    def _close(self, db: Connection, case: StoredCase, now: float, is_running: bool) -> None:
        """A job can drop out of sight for a moment, so a keep stays, and so does the mark of an action."""
        stage, is_off = case.state.stage, self._site.policy.mode == OFF
        if stage in (ACTING, DONE):
            if stage == DONE and not is_running and now > case.state.due_at + _DONE_KEPT_SECONDS:
                cases.drop(db, case)
        elif not stage:
            if not is_running and now > case.kept_until:
                cases.drop(db, case)
        elif cases.save(db, case._replace(state=decision.Case())):
            reason = "the policy is off" if is_off else "it holds no GPU any more"
            result = OBSERVED if case.state.is_observed else ""
            log.add(db, self._site, Entry(now, CLEAR, reason, result, rule=case.state.rule, **case.names), case.id)

    def _take(self, db: Connection, running: Running, step: Step, now: float) -> None:
        """Nothing is recorded of a step whose case another has changed meanwhile."""
        job, case = running.job, running.case
        if step.kind == DUE and step.case.is_observed:
            is_capped = actions_lately(db, now, True) >= self._site.policy.max_cancellations_per_hour
            step = entries.capped(step) if is_capped else entries.carried_out(step)
        reason = step.reason if step.kind in (WARNING, LAST_WARNING) else case.reason
        saved = cases.save(db, case._replace(state=step.case, reason=reason, account=job.account))
        if saved and step.kind not in ("", DUE):
            log.add(db, self._site, entry := entries.of_step(job, case.state, step, now), saved.id)
            journal.info("%s", policy_sentences.of_entry(entry))
            if step.reason == decision.STILL_RUNS:
                outbox.to_admins(db, self._site, now, policy_letters.not_ended(entry, self._site), job.user)

    def _warn(self, user: str, steps: list[tuple[Running, Step]], decided_at: float) -> None:
        """One mail for all of a user's jobs."""
        address, lag = self._site.address_of(user), self._clock() - decided_at
        letter = policy_letters.warning([(each.job, step.delayed(lag)) for each, step in steps], self._site)
        cause = address and self.postman.send(address, letter)
        failure = decision.NO_MAIL if cause else "" if address else decision.NO_ADDRESS
        now = self._clock()
        with state.writing(self._database) as db:
            for each, step in steps:
                taken = (
                    decision.held(each.case.state, failure, step.rule) if failure else step.delayed(now - decided_at)
                )
                if taken:
                    self._take(db, each, taken, now)

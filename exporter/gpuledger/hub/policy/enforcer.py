"""Carries out what the hub has found due. It judges each job once more itself, and records its intent first."""

import logging
import time
from collections.abc import Callable
from typing import NamedTuple

from sqlalchemy import Connection

from gpuledger.analysis.policy import decision, entries, limits
from gpuledger.analysis.policy.decision import ACTING, DONE, DUE, Step
from gpuledger.analysis.policy.evidence import SLURM, JobEvidence
from gpuledger.analysis.reconcile_pairs import short_name
from gpuledger.common.errors import Problem
from gpuledger.documents import policy_letters, policy_sentences
from gpuledger.history.policy_records import FAILED, INTENDED, SUCCEEDED, UNCERTAIN, Entry
from gpuledger.hub.database import Database
from gpuledger.hub.policy import cases, confirmation, evidence, log, outbox, rounds, site_command, state
from gpuledger.hub.policy.cases import StoredCase
from gpuledger.hub.policy.evidence import Running
from gpuledger.hub.schema import policy_cases, policy_log
from gpuledger.hub.slurm import schedulers
from gpuledger.hub.slurm.control import Control, LiveJob
from gpuledger.settings.policy import COMMAND, REQUEUE
from gpuledger.settings.site import SiteSettings

_ABANDONED_SECONDS = 900
"""After this long, whoever recorded an intent has died."""
_SIGN_OF_LIFE_SECONDS, _SURVEY_SECONDS, _NOTE_SECONDS = 30, 300, 600
_SKEW_SECONDS = 2

journal = logging.getLogger(__name__)


class _Intent(NamedTuple):
    number: int
    entry: Entry
    case: StoredCase


class Enforcer:
    def __init__(
        self,
        database: Database,
        site: SiteSettings,
        state_dir: str,
        slurm: Control | None,
        cluster: str | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        """`cluster` is the only one whose jobs it touches."""
        self._database, self._site, self._slurm, self._cluster, self._clock = database, site, slurm, cluster, clock
        self._guard = state.RestoreGuard(database, state_dir)
        self._slurms_cluster: str | None = None
        self._names: dict[str, str] = {}
        self._surveyed_at = self._reported_at = -float("inf")
        self._error = ""
        self._objections: dict[int | None, float] = {}
        """By case, until when Slurm is not asked again."""
        self._to_note: list[tuple[LiveJob, Entry]] = []

    def round(self, is_stopped: Callable[[], bool] = bool) -> None:
        """Raises Problem if Slurm or the database fails."""
        error = ""
        try:
            self._round(is_stopped)
        except Problem as problem:
            error = str(problem)
            raise
        finally:
            if error != self._error or self._clock() >= self._reported_at + _SIGN_OF_LIFE_SECONDS:
                with state.writing(self._database) as db:
                    state.update(db, enforced_at=self._clock(), enforce_error=error)
                self._error, self._reported_at = error, self._clock()

    def _round(self, is_stopped: Callable[[], bool]) -> None:
        with self._database.reading() as db:
            due = cases.Cases(db, policy_cases.c.stage == DUE).all
            is_old = policy_log.c.result == INTENDED, policy_log.c.at < self._clock() - _ABANDONED_SECONDS
            has_abandoned = bool(cases.Cases(db, policy_cases.c.stage == ACTING).all)
            abandoned = list(log.entries(db, *is_old)) if has_abandoned else []
        for number, subject, entry in abandoned:
            self._settle(number, subject, entry, UNCERTAIN, "`hub enforce` was stopped while it acted")
        self._objections = {case: until for case, until in self._objections.items() if until > self._clock()}
        trouble = self._survey()
        for case in sorted(due, key=lambda case: case.state.deadline):
            if self._cluster in (None, case.cluster) and case.id not in self._objections and not is_stopped():
                try:
                    self._deal_with(case)
                except Problem as problem:  # the other jobs need not wait for this one
                    trouble = problem
        self._write_notes()
        if trouble:
            raise trouble

    def _survey(self) -> Problem | None:
        """Learns which of the hub's clusters is Slurm's. The site's command does not wait for a Slurm that fails."""
        if not self._slurm or self._clock() < self._surveyed_at + _SURVEY_SECONDS:
            return None
        self._slurms_cluster = None
        try:
            name = self._slurm.name()
            if not self._slurm.is_operator():
                raise Problem("its account is no Operator in Slurm, and so may not end other users' jobs")
            layout = self._slurm.nodes()
        except Problem as problem:
            return problem
        with self._database.reading() as db:
            self._slurms_cluster = schedulers.cluster_of(db, name, layout) if self._cluster is None else self._cluster
        self._names = schedulers.names_by_host(layout)
        if self._slurms_cluster is not None:
            self._surveyed_at = self._clock()
        return None

    def _still_due(self, db: Connection, case: StoredCase) -> tuple[Running, Step] | None:
        now = self._clock()
        is_paused = bool((current := state.of(db)) and current.paused)
        for running in evidence.of_jobs(db, self._site, now, case.jobid):
            step = rounds.step_of(running, now, is_paused)
            if running.case.id == case.id and running.case.state.stage == DUE and step and step.kind == DUE:
                return None if step.case.is_observed else (running, step)
        return None

    def _deal_with(self, case: StoredCase) -> None:
        with self._database.reading() as db:
            is_capped = rounds.actions_lately(db, self._clock()) >= self._site.policy.max_cancellations_per_hour
            if is_capped and case.state.held == limits.CAPPED:
                return
            if not (due := self._still_due(db, case)):
                return
        (job, stored, _), step = due
        if job.scheduler == SLURM and job.cluster != self._slurms_cluster:
            self._objections[case.id] = self._clock() + job.poll_interval / 2
            return
        live, objection = self._confirmed(job, step)
        if not objection and step.case.action == COMMAND:
            try:
                site_command.arguments(self._site.policy.command, job, step.case.rule)
            except Problem as problem:
                objection = str(problem)
        if objection:
            self._object(job, stored, step, objection)
        elif intent := self._claim(case, live):
            self._act(intent, job, step)

    def _confirmed(self, job: JobEvidence, step: Step) -> tuple[LiveJob | None, str]:
        if job.scheduler != SLURM or not (self._slurm and step.rule):
            return None, ""
        live = self._slurm.look_up(job.jobid)
        since = min(step.case.warned_at, job.until - step.rule.terms.cancel_after + _SKEW_SECONDS)
        return live, confirmation.objection(live, job, since, lambda node: self._names.get(short_name(node), node))

    def _object(self, job: JobEvidence, case: StoredCase, due: Step, reason: str) -> None:
        """The case stays due, and Slurm is asked again after a poll."""
        self._objections[case.id] = self._clock() + job.poll_interval
        if reason != case.state.held:
            step = Step(decision.HOLD, case.state._replace(held=reason), reason, due.rule)
            with state.writing(self._database) as db:
                self._record(db, job, case, step)

    def _record(self, db: Connection, job: JobEvidence, case: StoredCase, step: Step) -> None:
        if cases.save(db, case._replace(state=step.case)) and step.kind:
            log.add(db, self._site, entry := entries.of_step(job, case.state, step, self._clock()), case.id)
            journal.info("%s", policy_sentences.of_entry(entry))

    def _claim(self, case: StoredCase, live: LiveJob | None) -> _Intent | None:
        """In one transaction, so that no keep, pause or second copy comes between the judgement and the intent."""
        facts: dict[str, object] = {}
        if live and self._slurm:
            facts = {name: getattr(live, name) for name in ("account", "partition", "qos", "can_requeue", "start")}
            facts |= {"is_interactive": True} if self._slurm.is_interactive(live) else {}
        with state.writing(self._database) as db:
            now = self._clock()
            self._guard.check(db, self._site, now)
            for stored in cases.Cases(db, policy_cases.c.id == case.id).all:
                if stored.facts != facts:
                    cases.save(db, stored._replace(facts=facts))
            if not (due := self._still_due(db, case)):
                return None
            (job, stored, _), step = due
            if rounds.actions_lately(db, now) >= self._site.policy.max_cancellations_per_hour:
                self._record(db, job, stored, entries.capped(step))
                return None
            entry = entries.of_step(job, stored.state, entries.carried_out(step), now)._replace(result=INTENDED)
            if not (saved := cases.save(db, stored._replace(state=step.case._replace(stage=ACTING, held="")))):
                return None
            return _Intent(log.add(db, self._site, entry, saved.id), entry, saved)

    def _act(self, intent: _Intent, job: JobEvidence, step: Step) -> None:
        try:  # the claim may have waited for the database
            live, objection = self._confirmed(job, step)
        except Problem:
            live, objection = None, "Slurm does not answer"
        if objection:
            self._withdraw(intent, job, step, objection)
            return
        entry = intent.entry
        try:
            result = self._carry_out(step.case.action, job, live, step.case.rule)
        except Problem as problem:
            result = FAILED, str(problem)
        if result[0] == SUCCEEDED and live:
            gpus = sum(gpu.share for gpu in job.gpus if gpu.is_granted)
            entry = entry._replace(won=live.end and max(0, live.end - entry.at) * gpus)
            self._to_note += [(live, entry)] * (step.case.action != REQUEUE)
        self._settle(intent.number, intent.case.id, entry, *result)

    def _carry_out(self, action: str, job: JobEvidence, live: LiveJob | None, rule: str) -> tuple[str, str]:
        if action == COMMAND or not (live and self._slurm):
            site_command.run(site_command.arguments(self._site.policy.command, job, rule))
            return SUCCEEDED, ""
        complaint = ""
        try:
            (self._slurm.requeue if action == REQUEUE else self._slurm.cancel)(live)
        except Problem as problem:  # it may have timed out after it had its effect
            complaint = str(problem)
        try:
            has_ended = self._slurm.has_ended(live)
        except Problem as problem:
            return UNCERTAIN, complaint or str(problem)
        return (SUCCEEDED, "") if has_ended else (FAILED, complaint or "Slurm took the order, and the job still runs")

    def _withdraw(self, intent: _Intent, job: JobEvidence, step: Step, reason: str) -> None:
        """Nothing was tried, so the case is due as before."""
        with state.writing(self._database) as db:
            db.execute(policy_log.delete().where(policy_log.c.id == intent.number))
            self._record(db, job, intent.case, Step(decision.HOLD, step.case._replace(held=reason), reason, step.rule))

    def _settle(self, number: int, case: int | None, entry: Entry, result: str, cause: str) -> None:
        """Whatever the result, the policy never acts on that run again."""
        entry = entry._replace(result=result, evidence={**(entry.evidence or {}), "failure": cause or None})
        held = "" if result == SUCCEEDED else decision.STILL_RUNS  # of which the admins are told here
        with state.writing(self._database) as db:
            if not log.settle(db, self._site, number, entry):
                return
            for stored in cases.Cases(db, policy_cases.c.id == case).all:
                cases.save(db, stored._replace(state=stored.state._replace(stage=DONE, held=held)))
            if result == SUCCEEDED:
                outbox.to_owner(db, self._site, entry.at, entry.user, policy_letters.ended(entry, self._site))
            else:
                outbox.to_admins(db, self._site, entry.at, policy_letters.not_ended(entry, self._site), entry.user)
        journal.info("%s", policy_sentences.of_entry(entry))

    def _write_notes(self) -> None:
        """Slurm's database learns of a job's end some seconds late."""
        waiting, self._to_note = self._to_note, []
        for live, entry in waiting:
            try:
                is_noted = self._slurm and self._slurm.note(live, policy_sentences.for_slurm(entry))
            except Problem as problem:
                journal.warning("cannot write into Slurm's record of job %s: %s", entry.job, problem)
                continue
            if is_noted is None and self._clock() < entry.at + _NOTE_SECONDS:
                self._to_note.append((live, entry))

"""What the policy would have done in a past period. Every mail arrives, and nobody keeps a job or takes heed."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from gpuledger.analysis.policy import decision, entries, limits, record, rules
from gpuledger.analysis.policy.decision import DUE, LAST_WARNING, WARNING, Case
from gpuledger.analysis.policy.evidence import JobEvidence
from gpuledger.analysis.policy.past_runs import Intervals, PastRun, runs_in, sketch
from gpuledger.common import units
from gpuledger.common.errors import Problem, UsageError
from gpuledger.common.text import counted
from gpuledger.devices.xid_catalogue import HARDWARE_XIDS
from gpuledger.history.base import History
from gpuledger.history.hub_calls import MOST_JOBS_IN_DETAIL
from gpuledger.history.policy_records import BREAKER, OBSERVED, Entry
from gpuledger.history.records import UsageRecord
from gpuledger.inputs import durations
from gpuledger.inputs.times import Clock, Period
from gpuledger.settings.policy import ACTIONS, CANCEL, RULES
from gpuledger.settings.site import SiteSettings

Row = dict[str, Any]
MOST_THRESHOLDS = 12
_STEPS_IN_A_NOTICE, _LONGEST_STEP_SECONDS = 12, 300
_SOME_WORK_SECONDS = 0.001


def thresholds_in(typed: str) -> tuple[float, float]:
    """`30m/1h`, or `1h` for a warning at its half."""
    warn, _, cancel = typed.lower().rpartition("/")
    try:
        times = durations.seconds(warn) if warn else durations.seconds(cancel) / 2, durations.seconds(cancel)
    except ValueError as error:
        raise UsageError(f"--compare takes WARN_AFTER/CANCEL_AFTER, such as 30m/1h, not {typed!r:.40}") from error
    if not 1 <= times[0] < times[1]:
        raise UsageError(
            f"in --compare {typed:.40}, the warning must come after at least 1s, and before the cancellation"
        )
    return times


class _Variant(NamedTuple):
    times: tuple[float, float]
    site: SiteSettings

    @classmethod
    def of(cls, site: SiteSettings, times: tuple[float, float]) -> "_Variant":
        """Jobs of other schedulers count as if the site had a command for them."""
        values = {**site.policy.values, "warn_after": times[0], "cancel_after": times[1]}
        policy = site.policy._replace(mode=CANCEL, values=values, command=site.policy.command or ("command",))
        return cls(times, site._replace(policy=policy))

    def given(self, key: str) -> Iterator[float]:
        policy = self.site.policy
        for layer in (policy.values, *(override.values for override in policy.overrides)):
            yield from (own[key] for own in (layer, *(layer.get(rule, {}) for rule in RULES)) if key in own)

    @property
    def shortest(self) -> float:
        """No rule warns sooner."""
        return min(*self.given("warn_after"), *(after / 2 for after in self.given("cancel_after")))

    @property
    def step(self) -> float:
        return max(
            1, min(_LONGEST_STEP_SECONDS, min(self.shortest, self.times[1] - self.times[0]) / _STEPS_IN_A_NOTICE)
        )


class _Past:
    """The runs that may have broken a rule, and what is needed of all others."""

    def __init__(self, history: History, period: Period, site: SiteSettings, shortest: float) -> None:
        self.jobs, self.held, self.runs = 0, 0.0, list[PastRun]()
        lives, models, candidates = defaultdict(list), {}, []
        for jobid, uses in groupby(history.uses(period), lambda use: use.jobid):
            if jobid:
                for run in runs_in(uses):
                    if limits.counts(rules.of(sketch(run[0]), site, run[0].since)):
                        lives[run[0].cluster].append((run[0].since, max(use.until for use in run)))
                    models[run[0].cluster, jobid] = run[0].model
                    self.jobs, self.held = self.jobs + 1, self.held + sum(use.held for use in run)
                    candidates += [jobid] * any(_may_break_a_rule(use, shortest) for use in run)
        self.running = defaultdict(lambda: Intervals(()), {cluster: Intervals(own) for cluster, own in lives.items()})
        self.scheduled = history.scheduled(period)
        records, waits = defaultdict(list), defaultdict(list)
        for each in self.scheduled.runs if self.scheduled else ():
            records[each.jobid, each.user, each.cluster].append(each)
            if each.eligible and each.start and (model := models.get((each.cluster, each.jobid))):
                waits[each.cluster, model].append((each.eligible, each.start))
        self._waits = {kind: Intervals(own) for kind, own in waits.items()}
        faulty = {fault.job for fault in history.faults(period) if fault.xid in HARDWARE_XIDS}
        candidates = list(dict.fromkeys(candidates))
        for first in range(0, len(candidates), MOST_JOBS_IN_DETAIL):
            for run in runs_in(history.stretches(candidates[first : first + MOST_JOBS_IN_DETAIL], period)):
                if _has_a_poor_stretch(run, site):
                    self.runs.append(past := PastRun(run, records[run[0][:3]], site.stuck_after))
                    past.is_faulty = run[0][:3] in faulty
        self.runs.sort(key=lambda run: run.since)

    def jobs_wait(self, run: PastRun, at: float) -> bool | None:
        """Those that later ran on the same GPU model."""
        if not (self.scheduled and any(a <= at <= b for a, b in self.scheduled.read.get(run.first.cluster, ()))):
            return None
        kinds = ((run.first.cluster, model) for model in run.models)
        return any(self._waits[kind].count(at) for kind in kinds if kind in self._waits)


def _may_break_a_rule(use: UsageRecord, shortest: float) -> bool:
    """Or count towards the breaker. A MIG instance's time is a share of its length."""
    length = use.until - use.since
    return bool(use.stuck) or (length >= shortest / 2 and use.idle * length >= use.held * shortest / 4)


def _has_a_poor_stretch(run: list[UsageRecord], site: SiteSettings) -> bool:
    share = max(_Variant((0, 0), site).given("share"), default=0)
    return any(use.stuck or use.busy <= share * use.held for use in run)


class _Replay:
    def __init__(self, past: _Past, variant: _Variant, period: Period) -> None:
        self._past, self._variant, self._site = past, variant, variant.site
        self._cases: dict[PastRun, Case] = {}
        self._actions, self._resumed_at = deque[float](), -math.inf
        self._window = 2 * max(variant.given("cancel_after")) + max(variant.given("interactive_extra"), default=0)
        self._rules: dict[PastRun, tuple[int, dict[str, rules.Rule]]] = {}
        self._ends = sorted(each.until for each in self._site.policy.exemptions if each.until)
        self.entries: list[tuple[Entry, PastRun | None]] = []
        waiting, active, now = deque(past.runs), list[PastRun](), period.since
        while waiting or active:
            now = now + variant.step if active else max(now + variant.step, waiting[0].since + variant.shortest / 2)
            while waiting and waiting[0].since + variant.shortest / 2 <= now:
                active.append(waiting.popleft())
            active = [run for run in active if run.until > now and self._cases.get(run, Case()).stage != decision.DONE]
            self._round(active, now)

    def _rules_of(self, run: PastRun, job: JobEvidence, now: float) -> dict[str, rules.Rule]:
        """They change when an exemption ends."""
        ended = sum(end <= now for end in self._ends)
        if self._rules.get(run, (None,))[0] != ended:
            self._rules[run] = ended, rules.of(job, self._site, now)
        return self._rules[run][1]

    def _round(self, active: list[PastRun], now: float) -> None:
        suspects = Counter[str]()
        for run in active:
            if not (job := run.at(now, self._variant.step, self._window)):
                continue
            case, own = self._cases.get(run, Case()), self._rules_of(run, job, now)
            suspects[job.cluster] += limits.is_suspect(case, job, own, now, self._resumed_at)
            job = job._replace(jobs_wait=self._past.jobs_wait(run, now)) if case.stage else job
            if step := decision.next_step(case, job, own, now):
                step = self._acted(step, now) if step.kind == DUE else step
                self._cases[run] = step.case
                if step.kind in (WARNING, LAST_WARNING, *ACTIONS):
                    self.entries.append((entries.of_step(job, case, step, now)._replace(result=OBSERVED), run))
        for cluster, count in suspects.items():
            if reason := limits.tripped(count, self._past.running[cluster].count(now), cluster, self._site.policy):
                self.entries.append((Entry(now, BREAKER, reason, OBSERVED), None))
                self._resumed_at = now

    def _acted(self, due: decision.Step, now: float) -> decision.Step:
        while self._actions and self._actions[0] <= now - limits.CAP_SECONDS:
            self._actions.popleft()
        if len(self._actions) >= self._site.policy.max_cancellations_per_hour:
            return entries.capped(due)
        self._actions.append(now)
        return entries.carried_out(due)

    def rows(self, clock: Clock) -> Iterator[Row]:
        for entry, run in self.entries:
            row = record.as_row(entry, clock)
            # A site's command stands for a cancellation here.
            row["action"] = (
                CANCEL if entry.action in ACTIONS and run and run.first.scheduler != "slurm" else entry.action
            )
            held, worked = run.after(entry.at) if run and entry.action in ACTIONS else (None, None)
            row |= {
                "won_hours": held and held / 3600,
                "went_back_to_work": None if worked is None else worked > _SOME_WORK_SECONDS,
                "later_busy_hours": worked and worked / 3600,
            }
            yield {name: row[name] for name in record.REPLAY_FIELDS}


def _figures(variant: _Variant, rows: list[Row]) -> Row:
    warned = [row for row in rows if row["action"] == WARNING]
    ended = [row for row in rows if row["action"] in ACTIONS]
    wrongly = [row for row in ended if row["went_back_to_work"]]
    return {
        "warn_after_seconds": variant.times[0],
        "cancel_after_seconds": variant.times[1],
        "warned": len({(row["cluster"], row["jobid"], row["user"]) for row in warned}),
        "users_warned": len({row["user"] for row in warned}),
        "cancelled": len(ended),
        "won_hours": sum(row["won_hours"] for row in ended if not row["went_back_to_work"]),
        "went_back_to_work": len(wrongly),
        "later_busy_hours": sum(row["later_busy_hours"] for row in wrongly),
        "breaker_trips": sum(row["action"] == BREAKER for row in rows),
    }


def document(history: History, period: Period, site: SiteSettings, clock: Clock, compare: Sequence[str] = ()) -> Row:
    """The rows are for the site's own thresholds. With nothing to `compare`, it takes their half and their double."""
    if len(compare) > MOST_THRESHOLDS:
        raise UsageError(f"--compare takes at most {MOST_THRESHOLDS} thresholds")
    terms = rules.Terms().changed(site.policy.values)
    own = terms.warn_after, terms.cancel_after
    others = list(map(thresholds_in, compare)) or [(own[0] * factor, own[1] * factor) for factor in (0.5, 2)]
    variants = [_Variant.of(site, times) for times in sorted({own, *others})]
    past = _Past(history, period, variants[0].site, min(variant.shortest for variant in variants))
    if not past.jobs:
        raise Problem(f"there is no job in {history.name} from {clock.describe(period)}")
    found = {variant.times: list(_Replay(past, variant, period).rows(clock)) for variant in variants}
    compared = [
        _figures(variant, found[variant.times]) | {"is_the_sites": variant.times == own} for variant in variants
    ]
    return {
        "since": clock.iso(period.since),
        "until": clock.iso(period.until),
        "period": clock.describe(period),
        "simulated": any(device.simulated for device in history.devices(period)),
        "jobs": past.jobs,
        "allocated_hours": past.held / 3600,
        "rows": found[own],
        "thresholds": compared,
        "notes": list(_notes(past, variants[0], compared)),
    }


def _notes(past: _Past, variant: _Variant, compared: list[Row]) -> Iterator[str]:
    yield (
        f"The replay covers {counted(past.jobs, 'run')} and {units.hours(past.held / 3600)} GPU-hours. It takes every "
        "warning to arrive, and nobody to heed it or keep a job. Hours won are those that a cancelled job went on to "
        "hold without working again."
    )
    if any(row["breaker_trips"] for row in compared):
        yield "Where the breaker trips, the replay goes on as if an admin had resumed at once."
    if any(variant.given("only_while_jobs_wait")) and not past.scheduled:
        yield "This source has no queue, so no rule with only_while_jobs_wait cancels anything here. Use the hub."
    if any(run.first.source == "environment" for run in past.runs):
        yield "Jobs whose GPUs are known only from their environment are never judged."

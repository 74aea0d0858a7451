"""The policy's record, as far as a caller may see it."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from sqlalchemy import ColumnElement, Connection, Table, or_, true

from gpuledger.analysis.policy.decision import ACTING, DONE, DUE, NO_ADDRESS, NO_MAIL, PAUSED
from gpuledger.common.text import counted
from gpuledger.history.policy_records import OBSERVED, Entry, Pending, PolicyRecord
from gpuledger.hub.policy import cases, log, state
from gpuledger.hub.schema import policy_cases, policy_log
from gpuledger.hub.scope import Scope
from gpuledger.inputs.times import Period
from gpuledger.settings.policy import ACTIONS, CANCEL, OBSERVE, OFF, WARN

_ENFORCER_MISSED_SECONDS, _MOST_ARRAYS = 180, 200


def of(
    db: Connection,
    mode: str,
    period: Period,
    filters: Mapping[str, Sequence[str]],
    scope: Scope | None,
    with_evidence: bool,
) -> PolicyRecord:
    """`filters` are by a field of an Entry. What was only observed is for the admins, and so is why all is paused."""

    def passing(table: Table) -> Iterator[ColumnElement[bool]]:
        for field in filters.keys() & table.c.keys():
            values = [value for value in filters[field] if value.isprintable()]
            named: ColumnElement[bool] = table.c[field].in_(values)
            if field == "job":  # also by its raw ID, or by its array's
                tasks = (table.c.job.startswith(f"{value}_", autoescape=True) for value in values[:_MOST_ARRAYS])
                named = or_(named, table.c.jobid.in_(values), *tasks)
            yield named
        yield scope.rows(table) if scope else true()

    within = policy_log.c.at.between(*period), policy_log.c.result != OBSERVED if scope else true()
    entries = [entry for _, _, entry in log.entries(db, *within, *passing(policy_log), with_evidence=with_evidence)]
    pending = list(_pending(cases.Cases(db, *passing(policy_cases)), time.time(), mode))
    paused = current.paused if (current := state.of(db)) else ""
    if scope:
        shown = list(map(_without_admins_words, entries))
        return PolicyRecord(OFF if mode == OBSERVE else mode, paused and "an admin has to resume it", shown, pending)
    unwarned = Counter(each.held for each in pending if each.held in (NO_ADDRESS, NO_MAIL))
    troubles = [f"for {counted(count, 'job')}, {cause}" for cause, count in unwarned.items()]
    return PolicyRecord(
        mode, paused, entries, pending, "; ".join(filter(None, [enforcers_trouble(db, mode), *troubles]))
    )


def _without_admins_words(entry: Entry) -> Entry:
    evidence = entry.evidence and {name: value for name, value in entry.evidence.items() if name != "failure"}
    return entry._replace(by=entry.by if entry.by in ("", entry.user) else "an admin", evidence=evidence)


def _pending(found: cases.Cases, now: float, mode: str) -> Iterator[Pending]:
    for case in found.all:
        own, kept_until = case.state, case.kept_until if case.kept_until > now else None
        names, held = (case.cluster, case.jobid, case.job, case.user), "" if own.held == PAUSED else own.held
        if own.stage and own.stage not in (ACTING, DONE) and not own.is_observed:
            deadline = max(own.deadline, case.kept_until) if own.action in ACTIONS else None
            yield Pending(*names, case.reason, own.action, deadline, kept_until, held)
        elif kept_until and own.stage not in (ACTING, DONE):
            yield Pending(*names, "", "", None, kept_until, "")
        elif held in (NO_ADDRESS, NO_MAIL) and mode in (WARN, CANCEL):
            yield Pending(*names, "", "", None, None, held)


def enforcers_trouble(db: Connection, mode: str, clock: Callable[[], float] = time.time) -> str:
    if mode != CANCEL:
        return ""
    current = state.of(db)
    if not current or clock() > current.enforced_at + _ENFORCER_MISSED_SECONDS:
        return "`gpuledger hub enforce` does not run"
    if current.enforce_error:
        return f"`gpuledger hub enforce` fails: {current.enforce_error}"
    due = (case for case in cases.Cases(db, policy_cases.c.stage == DUE).all if not case.state.held)
    late = sum(clock() > max(case.state.deadline, case.kept_until) + _ENFORCER_MISSED_SECONDS for case in due)
    return f"no `gpuledger hub enforce` reaches the cluster of {counted(late, 'overdue job')}" if late else ""

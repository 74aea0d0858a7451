"""The policy's record as the documents have it."""

from collections import Counter, defaultdict
from typing import Any

from gpuledger.analysis.policy.decision import WARNING
from gpuledger.common.errors import UsageError
from gpuledger.history.base import Filters, History
from gpuledger.history.policy_records import OBSERVED, SUCCEEDED, Entry, Pending, PolicyRecord
from gpuledger.inputs.times import Clock, Period
from gpuledger.settings.policy import ACTIONS

Row = dict[str, Any]
FILTER_FIELDS = ("user", "account", "partition")
_ALL_FIELDS = dict.fromkeys(("job", "user", "action", "at", *Entry._fields, "won_hours_at_most"))
ROW_FIELDS = tuple(name for name in _ALL_FIELDS if name != "won")
REPLAY_FIELDS = (
    *(name for name in ROW_FIELDS if name not in ("won_hours_at_most", "by", "result")),
    *("won_hours", "went_back_to_work", "later_busy_hours"),
)
_MOST_OFFENDERS = 20


def as_row(entry: Entry, clock: Clock) -> Row:
    row: Row = entry._asdict() | {"at": clock.iso(entry.at), "deadline": entry.deadline and clock.iso(entry.deadline)}
    row["won_hours_at_most"] = None if entry.won is None else entry.won / 3600
    return {name: row[name] for name in ROW_FIELDS}


def as_entry(row: Row) -> Entry:
    """For its sentence, which has no times."""
    return Entry(0, **{name: row[name] for name in ("action", "reason", "result", "job", "user", "by", "evidence")})


def pending_row(pending: Pending, clock: Clock) -> Row:
    times = {name: (at := getattr(pending, name)) and clock.iso(at) for name in ("deadline", "kept_until")}
    return pending._asdict() | times


def document(record: PolicyRecord, clock: Clock) -> Row:
    return {
        "mode": record.mode,
        "paused": record.paused or None,
        "trouble": record.trouble or None,
        "rows": [as_row(entry, clock) for entry in record.entries],
        "pending": [pending_row(each, clock) for each in record.pending],
        "summary": _summary(record.entries),
    }


def log(history: History, period: Period, filters: Filters, clock: Clock) -> Row:
    if (record := history.policy_record(period, filters, with_evidence=True)) is None:
        raise UsageError("only the hub has the policy's record: give --hub, and no --pseudonyms")
    edges = {"since": clock.iso(period.since), "until": clock.iso(period.until), "period": clock.describe(period)}
    return edges | document(record, clock)


def of_job(history: History, job: Row, since: float, clock: Clock) -> Row | None:
    """None if the policy has had nothing to do with it."""
    own = {field: [job[field]] for field in ("jobid", "user", "cluster")}
    record = history.policy_record(Period(since, clock.now + 60), own, with_evidence=True)
    return document(record, clock) if record and (record.entries or record.pending) else None


def of_report(history: History, period: Period, filters: Filters) -> Row | None:
    """None also for a filter that the record cannot follow."""
    if filters.keys() - set(FILTER_FIELDS):
        return None
    record = history.policy_record(period, {**filters, "action": [WARNING, *ACTIONS]})
    return record and _summary(record.entries)


def _summary(entries: list[Entry]) -> Row | None:
    warned = defaultdict(set)
    for entry in (entry for entry in entries if entry.action == WARNING and entry.result != OBSERVED):
        warned[entry.user].add((entry.cluster, entry.jobid))
    ended = [entry for entry in entries if entry.action in ACTIONS and entry.result == SUCCEEDED]
    if not (warned or ended):
        return None
    of_user = Counter(entry.user for entry in ended)
    repeated = sorted(
        (user for user in warned if len(warned[user]) > 1), key=lambda u: (-of_user[u], -len(warned[u]), u)
    )
    return {
        "warned": sum(map(len, warned.values())),
        "ended": len(ended),
        "ended_without_limit": sum(entry.won is None for entry in ended),
        "won_hours_at_most": sum(entry.won or 0 for entry in ended) / 3600,
        "repeat_offenders": [
            {"user": user, "warned": len(warned[user]), "ended": of_user[user]} for user in repeated[:_MOST_OFFENDERS]
        ],
    }

"""An open month's bill, with all that speaks against closing it."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from gpuledger.analysis import coverage, missing_nodes, report_notes, slurm_differences, slurm_notes
from gpuledger.analysis.bills import lines as bill_lines
from gpuledger.analysis.bills.lines import CHARGE, Line
from gpuledger.analysis.coverage import Coverage
from gpuledger.analysis.prices import UNKNOWN_PROFILE, Tariff
from gpuledger.analysis.reconcile_causes import AGREE
from gpuledger.common import units
from gpuledger.common.errors import Problem, UsageError
from gpuledger.common.text import counted, listed
from gpuledger.history.base import History
from gpuledger.history.scheduler_records import JOBS, SchedulerRecords
from gpuledger.inputs.times import Clock, Period, Time

MONTH = r"[0-9]{4}-(0[1-9]|1[0-2])"


class Bill(NamedTuple):
    heading: dict[str, Any]
    """All but the lines. It is plain JSON, since a closed month keeps it."""
    lines: list[Line]


def month_named(typed: Time | None, clock: Clock) -> str:
    """By default, the last that is over."""
    if isinstance(typed, str) and re.fullmatch(MONTH, typed.strip()):
        return typed.strip()
    at = clock.month_start(clock.now, -1) if typed is None else clock.moment(typed, "month")
    if clock.month_start(at) != at:
        raise UsageError(f"--month must be a month, such as {clock.local(at):%Y-%m} or 'last month', not {typed!r:.80}")
    return f"{clock.local(at):%Y-%m}"


def month_after(month: str, count: int = 1) -> str:
    year, number = divmod(int(month[:4]) * 12 + int(month[5:]) - 1 + count, 12)
    return f"{year:04}-{number + 1:02}"


def period_of(month: str, clock: Clock) -> Period:
    if not 1971 < int(month[:4]) < 3000:
        raise UsageError(f"--month {month} lies too far away")
    middle = datetime(int(month[:4]), int(month[5:]), 15, tzinfo=clock.zone).timestamp()
    return Period(clock.month_start(middle), clock.month_start(middle, 1))


def of(
    history: History,
    month: str,
    whole: Period,
    tariff: Tariff,
    tolerance: float,
    retired: tuple[str, ...],
    clock: Clock,
) -> Bill:
    if whole.since >= clock.now:
        raise Problem(f"{month} has not begun")
    period = Period(whole.since, min(whole.until, clock.now))
    capacity, records = history.capacity(period, 1), history.scheduled(period)
    observed = coverage.of(capacity, period, retired)
    lines = bill_lines.of(history, tariff, period, clock.zone, records.read if records else {})
    bill_lines.refuse_unpriced(lines)
    checks = _Checks(history, period, observed, clock)
    if records:
        checks.against_slurm(records, tolerance)
    notes = [
        *[report_notes.SIMULATED] * capacity.simulated,
        *[f"{month} is not over, so this is its use up to {clock.show(period.until)}."] * (period != whole),
        *checks.notes,
        *_on_lines(lines, tariff),
    ]
    heading = {
        "month": month,
        "since": clock.iso(whole.since),
        "until": clock.iso(whole.until),
        "period": clock.describe(whole),
        "timezone": clock.local(whole.since).tzname(),
        "currency": tariff.currency,
        "simulated": capacity.simulated,
        "observed_share": observed.observed_share,
        "closed_at": None,
        "closed_by": None,
        "tariff": tariff.as_plain(),
        "reservations": list(checks.obstacles),
        "notes": notes,
        "warnings": list(tariff.idle_lines({card.model for node in capacity.nodes for card in node.cards})),
    }
    return Bill(heading, lines)


class _Checks:
    """Their sentences go on every account's statement, so they name no user, job or account."""

    def __init__(self, history: History, period: Period, observed: Coverage, clock: Clock) -> None:
        self._history, self._period = history, period
        missing = history.missing(period) or []
        self.obstacles = missing_nodes.sentences([node._asdict() for node in missing])
        if silent := sorted({node.name for node in observed.silent} - {node.node for node in missing}):
            self.obstacles.append(f"Nothing was observed on {listed(silent)}, so any jobs there are missing.")
        self.notes = list(report_notes.on_gaps(observed, clock))

    def against_slurm(self, records: SchedulerRecords, tolerance: float) -> None:
        history, period = self._history, self._period
        view = history.scheduler_view(period)
        for unknown in (each for each in (view.unknown if view else ()) if each.subject == JOBS):
            (self.notes if unknown.is_hidden else self.obstacles).extend(slurm_notes.on_unknown([unknown]))
        nodes = {device.node for device in history.devices(period)}
        jobs = list(slurm_differences.of(history.uses(period), records, period, nodes))
        agreeing = sum(job.explanation == AGREE for job in jobs)
        large = [job.unexplained for job in jobs if job.unexplained > tolerance]
        small = [job.unexplained for job in jobs if 0 < job.unexplained <= tolerance]
        if large:
            self.obstacles.append(
                f"The books differ from Slurm's records on {counted(len(large), 'job')}, by "
                f"{units.amount(sum(large) / 3600)} GPU-hours in all, for no known cause."
            )
        if jobs:
            known = len(jobs) - agreeing - len(large) - len(small)
            rest = [f"{known:,} for a known cause, such as a split card or a suspension"] * bool(known)
            rest += [f"{len(large):,} for no known cause"] * bool(large)
            rest += [f"{len(small):,} by less than {units.duration(tolerance)} each"] * bool(small)
            self.notes.append(
                f"Of {counted(len(jobs), 'job')} in all accounts, {agreeing:,} agree with Slurm's records."
                + (f" Others differ: {listed(rest)}." if rest else "")
            )


def _on_lines(lines: list[Line], tariff: Tariff) -> Iterator[str]:
    for condition, name, unknown in (("qos", "QOS", ""), ("profile", "MIG or AMD profile", UNKNOWN_PROFILE)):
        held = sum(line.held for line in lines if line.kind == CHARGE and getattr(line, condition) == unknown)
        if held and tariff.names(condition):
            hours = units.amount(held / bill_lines.HOUR)
            yield f"The {name} of {hours} GPU-hours is not known, so no price that names one applies to them."

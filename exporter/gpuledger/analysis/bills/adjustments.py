"""What has to be added to a closed month's lines, for records that came late. Each job is judged by itself."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from gpuledger.analysis.bills.lines import CHARGE, UNASSIGNED, UNPRICED, WAIVED, Line, in_cents
from gpuledger.analysis.prices import UNKNOWN_PROFILE
from gpuledger.analysis.slurm_differences import ERASED_PREFIX
from gpuledger.ledger.accounts import SECOND

Jobs = dict[tuple[str, ...], list[Line]]
_OF_AN_AMOUNT = Line._fields.index("partition")
"""So many of the first fields decide what is owed, and by whom."""
_LEAST = SECOND
"""Less comes from cutting spans at the month's edge, before and after they were merged."""


def of(billed: Iterable[Line], due: Iterable[Line], month: str) -> Iterator[Line]:
    """`due` are the month's lines as they would be made now. Hours that the hub has lost since are not paid back."""
    before, now = _by_job(_net(billed)), _by_job(due)
    # A restore can bring back a name that was erased in the bill, and a second erasure draws another ID.
    gone = {_outline(lines) for job, lines in before.items() if job not in now}
    for job, lines in now.items():
        old = before.get(job, [])
        if _held(lines) < _held(old) - _LEAST or (not old and _outline(lines) in gone):
            continue
        changes = _further_hours(old, lines) if _knows_less(old, lines) else _net([*map(_negated, old), *lines])
        yield from (line._replace(adjusts=month) for line in changes if abs(line.held) >= _LEAST)


def _by_job(lines: Iterable[Line]) -> Jobs:
    jobs: Jobs = defaultdict(list)
    for line in lines:
        jobs[line.cluster, line.jobid, line.user].append(line)
    return jobs


def _held(lines: Iterable[Line]) -> int:
    return sum(line.held for line in lines)


def _outline(lines: list[Line]) -> tuple[object, ...]:
    return lines[0].cluster, min(line.since for line in lines) // SECOND, round(_held(lines) / SECOND)


def _negated(line: Line) -> Line:
    return line._replace(held=-line.held, charged=-line.charged, cents=-line.cents)


def _net(lines: Iterable[Line]) -> list[Line]:
    """Without those that cancel out."""
    found: dict[tuple[object, ...], Line] = {}
    for line in lines:
        if old := found.get(key := line[:_OF_AN_AMOUNT]):
            sums: dict[str, Any] = {
                name: getattr(old, name) + getattr(line, name) for name in ("held", "charged", "cents")
            }
            line = line._replace(since=min(old.since, line.since), **sums)
        found[key] = line
    return [line for line in found.values() if line.held]


def _knows_less(old: list[Line], new: list[Line]) -> bool:
    """Than when the job was billed: its names were erased, or Slurm's record of it is missing."""
    if not old:
        return False
    doubts = (
        lambda line: not line.qos,
        lambda line: line.account == UNASSIGNED,
        lambda line: bool(line.unconfirmed_account),
        lambda line: line.profile == UNKNOWN_PROFILE,
        lambda line: line.kind == UNPRICED,
    )
    has_lost_a_fault = any(line.kind == WAIVED for line in old) and not any(line.kind == WAIVED for line in new)
    is_erased = new[0].jobid.startswith(ERASED_PREFIX)
    return is_erased or has_lost_a_fault or any(any(map(doubt, new)) and not any(map(doubt, old)) for doubt in doubts)


def _further_hours(old: list[Line], new: list[Line]) -> Iterator[Line]:
    """What was billed stays. More hours on a model go to the job's last line for it, at that line's price."""
    for model in sorted({line.model for line in new}):
        billed, due = ([line for line in lines if line.model == model] for lines in (old, new))
        if not billed:
            yield from due
        elif (more := _held(due) - _held(billed)) > 0:
            last = max(billed, key=lambda line: (line.kind == CHARGE, line.until))
            charged, until = round(more * last.charged / last.held), max(line.until for line in due)
            yield last._replace(until=until, held=more, charged=charged, cents=in_cents(last.price, charged))

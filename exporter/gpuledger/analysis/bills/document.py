"""A bill as the document that every format is made from. Each sum is of whole cents, so all of them add up."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import tzinfo
from decimal import Decimal
from typing import Any

from gpuledger.analysis.bills.draft import Bill
from gpuledger.analysis.bills.lines import HOUR, TRESPASS, Line
from gpuledger.common.errors import Problem
from gpuledger.common.text import listed
from gpuledger.inputs.times import Clock
from gpuledger.ledger.accounts import SECOND

Row = dict[str, Any]
_PLAIN = ("account", "job", "user", "cluster", "partition", "qos", "model", "profile", "kind")
ROW_FIELDS = ("account", "model", "adjusts", "jobs", "gpu_hours", "amount", "unconfirmed_gpu_hours")
LINE_FIELDS = (
    *_PLAIN,
    *("since", "until", "gpu_hours", "charged_hours", "price", "amount", "unconfirmed_account", "adjusts", "jobid"),
)
"""An empty bill has no row to take its CSV header from."""


def of(bill: Bill, zone: tzinfo, accounts: Collection[str] | None = None, cluster: str | None = None) -> Row:
    heading, lines = bill.heading, sorted(bill.lines, key=lambda line: (line.account, line.adjusts, line.since, line))
    known = sorted({line.account for line in lines})
    for absent in sorted(set(accounts or ()) - set(known)):
        has = f"; it has {listed(known)}" if known else ""
        raise Problem(f"the bill for {heading['month']} has no account {absent!r:.80}{has}")
    lines = [
        line for line in lines if (accounts is None or line.account in accounts) and cluster in (None, line.cluster)
    ]
    billed, clock = [line for line in lines if line.kind != TRESPASS], Clock(zone, 0)
    return heading | {
        "closed": bool(heading["closed_at"]),
        "filters": {
            name: value for name, value in {"account": accounts, "cluster": cluster}.items() if value is not None
        },
        "rows": sums(billed, ("account", "model", "adjusts")),
        "accounts": sums(billed, ("account",)),
        "total": _sum(billed),
        "lines": [_row(line, clock) for line in billed],
        "trespass": [_row(line, clock) for line in lines if line.kind == TRESPASS],
    }


def sums(lines: Iterable[Line], by: Sequence[str]) -> list[Row]:
    groups = defaultdict(list)
    for line in lines:
        groups[tuple(getattr(line, name) for name in by)].append(line)
    return [dict(zip(by, key, strict=True)) | _sum(groups[key]) for key in sorted(groups)]


def _sum(lines: Sequence[Line]) -> Row:
    return {
        "jobs": len({line[1:4] for line in lines if line.jobid}),
        **figures(sum(line.held for line in lines), sum(line.cents for line in lines)),
        "unconfirmed_gpu_hours": _hours(sum(line.held for line in lines if line.unconfirmed_account)),
    }


def figures(held: int, cents: int) -> Row:
    return {"gpu_hours": _hours(held), "amount": _money(cents)}


def _row(line: Line, clock: Clock) -> Mapping[str, Any]:
    return {name: getattr(line, name) for name in _PLAIN} | {
        "since": clock.iso(line.since / SECOND),
        "until": clock.iso(line.until / SECOND),
        "gpu_hours": _hours(line.held),
        "charged_hours": _hours(line.charged) if line.price else 0.0,
        "price": line.price or None,
        "amount": _money(line.cents),
        "unconfirmed_account": line.unconfirmed_account,
        "adjusts": line.adjusts,
        "jobid": line.jobid,
    }


def _hours(microseconds: int) -> float:
    return round(microseconds / HOUR, 6)


def _money(cents: int) -> str:
    return f"{Decimal(cents).scaleb(-2):f}"

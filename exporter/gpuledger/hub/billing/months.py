"""Closed months, as the database keeps them. Nothing changes one, except that erasure takes names out."""

import json
from collections.abc import Mapping
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, select

from gpuledger.analysis.bills.draft import Bill
from gpuledger.analysis.bills.lines import TRESPASS, Line
from gpuledger.hub.database import replaced, upsert
from gpuledger.hub.schema import bill_lines, closed_months


def headings(db: Connection) -> dict[str, dict[str, Any]]:
    """By month."""
    return {row.month: json.loads(row.heading) for row in db.execute(select(closed_months))}


def lines(db: Connection, chosen: ColumnElement[bool]) -> list[Line]:
    query = select(*(bill_lines.c[name] for name in Line._fields)).where(chosen)
    return list(map(Line._make, db.execute(query.order_by(bill_lines.c.month, bill_lines.c.number))))


def totals(db: Connection, chosen: ColumnElement[bool]) -> list[tuple[str, int, int]]:
    """Each month's held time and cents."""
    query = select(bill_lines.c.month, func.sum(bill_lines.c.held), func.sum(bill_lines.c.cents))
    rows = db.execute(query.where(chosen, bill_lines.c.kind != TRESPASS).group_by(bill_lines.c.month))
    return [(month, int(held), int(cents)) for month, held, cents in rows]


def billed_for(db: Connection, month: str) -> list[Line]:
    """Its own lines, and all that later months have added to them."""
    own = (bill_lines.c.month == month) & (bill_lines.c.adjusts + "" == "")
    return lines(db, own | (bill_lines.c.adjusts == month))


def settled(db: Connection) -> dict[str, str]:
    return dict(db.execute(select(closed_months.c.month, closed_months.c.settled)).all())


def add(db: Connection, bill: Bill, digests: Mapping[str, str]) -> None:
    """`digests` are of the books of this month and of those that it adjusts, as it has billed them."""
    month = bill.heading["month"]
    db.execute(
        closed_months.insert(), {"month": month, "heading": json.dumps(bill.heading), "settled": "", "revision": 0}
    )
    rows = [line._asdict() | {"month": month, "number": number} for number, line in enumerate(bill.lines)]
    upsert(db, bill_lines, replaced, rows)
    for own, digest in digests.items():
        db.execute(closed_months.update().where(closed_months.c.month == own).values(settled=digest))

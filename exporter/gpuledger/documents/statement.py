"""A bill in tables and sentences, and as a printable statement for each account."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

from gpuledger.analysis.bills.lines import UNASSIGNED, WAIVED
from gpuledger.common.text import counted, listed
from gpuledger.common.units import Column
from gpuledger.documents import charts

Bill = Mapping[str, Any]
Row = dict[str, Any]


def money(amount: str) -> str:
    return f"{Decimal(amount):,}"


def _price(price: str) -> str:
    return f"{Decimal(price):,.{max(2, len(price.partition('.')[2]))}f}"


def title(bill: Bill) -> str:
    return f"GPU bill for {bill['month']}" + ("" if bill["closed"] else ", a draft")


def standing(bill: Bill) -> list[str]:
    """Whether the amounts are final, and what is wrong with them."""
    if not bill["closed"]:
        return ["This month is open, so its amounts can still change.", *bill["reservations"]]
    closed = f"This month was closed on {bill['closed_at'][:10]} by {bill['closed_by']}, and its amounts are final."
    accepted = ["It was closed although it was incomplete, as follows.", *bill["reservations"]]
    return [closed, *(accepted if bill["reservations"] else ())]


def sum_columns(bill: Bill, rows: Sequence[Row]) -> list[Column]:
    return [
        Column("account", "Account"),
        Column("model", "GPU model"),
        *[Column("adjusts", "Adjusts")] * any(row["adjusts"] for row in rows),
        Column("jobs", "Jobs", "{:,}".format),
        Column("gpu_hours", "GPU-hours", "{:,.2f}".format),
        Column("amount", f"Amount, {bill['currency']}", money),
    ]


def line_columns(bill: Bill, lines: Sequence[Row]) -> list[Column]:
    has_instances = any(line["price"] and line["charged_hours"] != line["gpu_hours"] for line in lines)
    return [
        Column("account", "Account"),
        Column("job", "Job"),
        *[Column("cluster", "Cluster")] * (len({line["cluster"] for line in lines}) > 1),
        Column("user", "User"),
        Column("day", "From"),
        Column("device", "GPU model"),
        *[Column("remark", "Remark")] * any(map(_remark, lines)),
        Column("gpu_hours", "GPU-hours", "{:,.4f}".format),
        *[Column("charged_hours", "Hours charged", "{:,.4f}".format)] * has_instances,
        Column("price", "Price", _price),
        Column("amount", f"Amount, {bill['currency']}", money),
    ]


def shown(line: Row) -> Row:
    device = ", ".join(filter(None, (line["model"], line["profile"])))
    return line | {"day": line["since"][:10], "device": device, "remark": _remark(line)}


def _remark(line: Row) -> str:
    remarks = (
        line["adjusts"] and f"adjusts {line['adjusts']}",
        line["kind"] == WAIVED and "faulty GPU, not charged",
        line["unconfirmed_account"] and f"account {line['unconfirmed_account']} not confirmed",
    )
    return "; ".join(filter(None, remarks))


def with_total(rows: Sequence[Row], columns: Sequence[Column], total: Row) -> list[Row]:
    blank = {column.key: "" for column in columns}
    return [*rows, blank | {key: total[key] for key in ("jobs", "gpu_hours", "amount")} | {columns[0].key: "Total"}]


def remarks(lines: Sequence[Row], trespass: Sequence[Row]) -> Iterator[str]:
    def hours(chosen: Sequence[Row]) -> str:
        return f"{sum(line['gpu_hours'] for line in chosen):,.2f} GPU-hours"

    if months := sorted({line["adjusts"] for line in lines} - {""}):
        yield f"Records of {listed(months)} came or changed after closing. They are adjusted at the prices of then."
    if marked := [line for line in lines if line["unconfirmed_account"] and line["account"] != UNASSIGNED]:
        yield f"The account of {hours(marked)} is from the job's environment, and no scheduler has confirmed it."
    if unassigned := [line for line in lines if line["account"] == UNASSIGNED]:
        yield f"{hours(unassigned)} are {UNASSIGNED}: the job had no account, or one that Slurm does not confirm."
    if waived := [line for line in lines if line["kind"] == WAIVED]:
        yield f"{hours(waived)} are not charged, since the GPU had a hardware fault during the job."
    if trespass:
        users = counted(len({line["user"] for line in trespass}), "user")
        yield (
            f"Not in any amount: {hours(trespass)} of trespass by {users}, which is work outside the scheduler or on "
            "another job's GPU. Nodes that have no scheduler belong under unscheduled_nodes in site.yml."
        )


TRESPASS_COLUMNS = [
    Column("job", "Trespass"),
    Column("user", "User"),
    Column("day", "From"),
    Column("device", "GPU model"),
    Column("gpu_hours", "GPU-hours", "{:,.2f}".format),
]


def render(bill: Bill) -> str:
    return charts.render("statement.j2", **values(bill))


def values(bill: Bill) -> Row:
    """For statements.j2, in which each account begins a new sheet."""
    own: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for part in ("rows", "lines", "trespass"):
        for row in bill[part]:
            own[row["account"]][part].append(row)
    totals, nothing = {row["account"]: row for row in bill["accounts"]}, {"jobs": 0, "gpu_hours": 0, "amount": "0.00"}
    statements = [_statement(bill, account, totals.get(account, nothing), own[account]) for account in sorted(own)]
    found = {"bill": bill, "standing": standing(bill), "statements": statements, "money": money}
    return found | {"title": title(bill), "trespass_columns": TRESPASS_COLUMNS}


def _statement(bill: Bill, account: str, total: Row, own: Mapping[str, list[Row]]) -> Row:
    of_sums, of_lines = sum_columns(bill, own["rows"])[1:], line_columns(bill, own["lines"])[1:]
    return {
        "account": account,
        "total": total,
        "sums": (of_sums, with_total(own["rows"], of_sums, total)),
        "lines": (of_lines, with_total(list(map(shown, own["lines"])), of_lines, total)),
        "trespass": list(map(shown, own["trespass"])),
        "remarks": list(remarks(own["lines"], own["trespass"])),
    }

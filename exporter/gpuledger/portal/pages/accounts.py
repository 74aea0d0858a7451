"""The accounts, one account's members and weeks, and its statements."""

from typing import Any

from fastapi import APIRouter, Response

from gpuledger.analysis.bills.document import LINE_FIELDS
from gpuledger.analysis.bills.draft import month_named
from gpuledger.analysis.bills.lines import UNASSIGNED
from gpuledger.analysis.costs import Costs
from gpuledger.analysis.prices import Tariff
from gpuledger.common import units
from gpuledger.common.text import counted
from gpuledger.common.units import hours
from gpuledger.documents import statement as statements
from gpuledger.history.base import Filters
from gpuledger.history.totals import Totals
from gpuledger.inputs.times import Period
from gpuledger.portal.pages import weeks
from gpuledger.portal.pages.jobs import NO_NAME
from gpuledger.portal.pages.listing import Field, Listing, download
from gpuledger.portal.pages.page import TEN_MINUTES, Page, PageOf

router = APIRouter()
Row = dict[str, Any]


def _grouped(page: Page, period: Period, by: str, filters: Filters) -> tuple[list[Row], Row]:
    """The rows, and their total."""

    def read() -> tuple[list[Row], Row]:
        grouped = page.history.totals(period, filters)
        rows = [{by: name or NO_NAME} | weeks.as_row(page, totals) for name, totals in sorted(grouped.by(by).items())]
        return rows, weeks.as_row(page, grouped.total())

    return page.own((by, repr(filters), *page.typed_period.items()), read)


def _use(total: Row) -> str:
    told = f"held {hours(total['allocated_hours'])} GPU-hours"
    if total["efficiency"] is None:
        return f"{told}, none of which could be measured"
    wasted = hours(total["wasted_hours"]) if total["wasted_hours"] else "none"
    return f"{told}, at an efficiency of {units.percent(total['efficiency'])}. Of those hours, {wasted} were wasted"


@router.get("/accounts")
def accounts(page: PageOf) -> Response:
    period = page.use_period("30d")
    name = Field("account", "Account", link=lambda row: page.url("accounts", row["account"], **page.typed_period))
    fields = [name, *weeks.sum_fields(page, lambda row: {"account": row["account"]})]
    listing, (rows, total) = Listing(page, "accounts", fields, "allocated_hours"), _grouped(page, period, "account", {})
    unused = sorted(set(page.view.accounts) - {row["account"] for row in rows})
    listing.take_from([*rows, *({"account": name} | weeks.as_row(page, Totals()) for name in unused)])
    if listing.wants_csv:
        return listing.download()
    when = page.clock.describe(period)
    answer = f"Jobs in {counted(len(rows), 'account')} {_use(total)}." if rows else f"No job held a GPU from {when}."
    return page.render("accounts.j2", "Accounts", answer=answer, when=when, listing=listing)


@router.get("/accounts/{name:path}")
def account(name: str, page: PageOf) -> Response:
    """It has only the jobs that the reader may see. So it looks the same for an account that does not exist."""
    if not name:
        return accounts(page)
    period, stored = page.use_period("30d"), "" if name == NO_NAME else name
    member = Field("user", "Member", link=lambda row: page.url("users", row["user"], **page.typed_period))
    fields = [member, *weeks.sum_fields(page, lambda row: {"account": name, "user": row["user"]})]
    listing, (rows, total) = (
        Listing(page, "members", fields, "allocated_hours"),
        _grouped(page, period, "user", {"account": [stored]}),
    )
    listing.take_from(rows)
    if listing.wants_csv:
        return listing.download()
    is_whole, when = page.view.is_admin or stored in page.view.accounts, page.clock.describe(period)
    whose = f"The jobs of {counted(len(rows), 'member')}" if is_whole else "Your jobs in it"
    answer = (
        f"{whose} {_use(total)}."
        if rows
        else f"No job of {'it' if is_whole else 'yours in it'} held a GPU from {when}."
    )
    month = Period(page.clock.month_start(page.clock.now), page.clock.now)
    spending = page.own(("spending", stored, month.since), lambda: _spending(page, stored, month), TEN_MINUTES)
    if spending and spending["cost"]:
        answer += f" This month's use comes to {spending['cost']:,.2f} {page.site.currency} so far."
    return page.render(
        "account.j2",
        f"Account {name}",
        name=name,
        answer=answer,
        is_whole=is_whole,
        when=when,
        listing=listing,
        weeks=weeks.of(page, period.until, "account", stored),
        spending=spending,
        spending_fields=_spending_fields(page, name),
        statements=_statements(page, stored or UNASSIGNED),
        statement_fields=_statement_fields(page, stored or UNASSIGNED),
    )


def _spending(page: Page, account: str, month: Period) -> Row | None:
    """None at a site with no prices."""
    if not (tariff := Tariff.of(page.site)).prices:
        return None
    costs = Costs(page.history, tariff, month, {"account": [account]}, page.clock.zone)
    members = [{"user": user, **own} for (user,), own in costs.by(["user"]).items()]
    return {**costs.by([])[()], "members": sorted(members, key=lambda row: -float(row["cost"] or 0))}


def _spending_fields(page: Page, account: str) -> list[Field]:
    def amount(key: str, heading: str, sort: str) -> Field:
        def link(row: Any) -> str:
            return page.url("jobs", account=account, user=row["user"], since="this month", sort=sort)

        return Field(key, f"{heading}, {page.site.currency}", "{:,.2f}".format, link)

    return [Field("user", "Member"), amount("cost", "So far", "allocated"), amount("wasted_cost", "Wasted", "wasted")]


def _statements(page: Page, account: str) -> list[Row]:
    """The closed months in which it has lines, and the last two if they are open."""
    bills, clock = page.view.bills(), page.clock
    recent = {f"{clock.local(clock.month_start(clock.now, -back)):%Y-%m}" for back in (0, 1)}
    drafts = sorted(recent - bills.closed_months() if Tariff.of(page.site).prices else ())
    rows = [{"month": month, "state": "draft", "gpu_hours": None, "amount": None} for month in drafts]
    for row in bills.closed_totals(account):
        rows.append(row | {"state": "closed", "amount": f"{statements.money(row['amount'])} {row['currency']}"})
    return sorted(rows, key=lambda row: str(row["month"]), reverse=True)


def _statement_fields(page: Page, account: str) -> list[Field]:
    def link(row: Any) -> str:
        return page.url("statement", account=account, month=row["month"])

    return [
        Field("month", "Month", link=link),
        Field("state", "State"),
        Field("gpu_hours", "GPU-hours", hours, link),
        Field("amount", "Amount", str, link),
    ]


@router.get("/statement")
def statement(page: PageOf) -> Response:
    month, bills = month_named(page.asked.get("month"), page.clock), page.view.bills()
    account = page.asked.get("account")
    bill = (
        bills.of(month, account)
        if month in bills.closed_months()
        else page.own(("bill", month), lambda: bills.of(month))
    )
    lines = [line for line in bill.lines if account in (None, line.account)]
    document = bills.document(bill._replace(lines=lines), cluster=page.cluster)
    if page.asked.get("format") == "csv":
        return download(f"statement-{month}", document["lines"], LINE_FIELDS)
    values = statements.values(document)
    return page.render(
        "portal_statement.j2", values.pop("title"), listed_as=NO_NAME if account == UNASSIGNED else account, **values
    )

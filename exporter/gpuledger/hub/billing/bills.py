"""The hub's bill for a month: as it was closed, or as it stands, with what has come in late for the months before."""

import hashlib
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, and_, func, select, true

from gpuledger.analysis.bills import adjustments, document, draft
from gpuledger.analysis.bills import lines as bill_lines
from gpuledger.analysis.bills.draft import Bill, month_after
from gpuledger.analysis.bills.lines import Line, Read
from gpuledger.analysis.prices import Tariff
from gpuledger.common.errors import Problem
from gpuledger.common.text import listed
from gpuledger.history.periods import overlap
from gpuledger.history.scheduler_records import JOBS
from gpuledger.hub import freshness, schema, summaries, usage
from gpuledger.hub.billing import months
from gpuledger.hub.database import Database
from gpuledger.hub.history import HubHistory
from gpuledger.hub.schema import holdings, runs
from gpuledger.hub.slurm import schedulers
from gpuledger.inputs.times import Clock, Period
from gpuledger.ledger.accounts import SECOND
from gpuledger.settings.site import SiteSettings

_SLURMS_LAG_SECONDS = 60


class Terms(NamedTuple):
    """Those of today. A closed month has its own."""

    tariff: Tariff
    tolerance: float
    timezone: str

    @classmethod
    def of(cls, site: SiteSettings) -> "Terms":
        return cls(Tariff.of(site), site.slurm_tolerance, site.timezone)


class Refused(Problem):
    """The month cannot be closed as it stands."""


def _period(heading: dict[str, Any]) -> Period:
    return Period(*(datetime.fromisoformat(heading[edge]).timestamp() for edge in Period._fields))


def _last_erasure(db: Connection) -> object:
    return db.scalar(select(func.max(schema.erasures.c.erased_at)))


class Bills:
    def __init__(self, database: Database, retired: tuple[str, ...], terms: Terms, now: float) -> None:
        self._database, self._history, self._terms = database, HubHistory(database, None, retired), terms
        self._retired = retired
        self._clock = Clock.in_zone(terms.timezone or None)._replace(now=now)
        with database.reading() as db:
            self._closed, self._settled = months.headings(db), months.settled(db)
            self._erased_at = _last_erasure(db)
            self._schedulers, self._is_unreached = schedulers.in_use(db), schedulers.is_one_unreached(db, int(now))
        self._read: Read = {each.cluster: list(map(Period._make, each.read[JOBS])) for each in self._schedulers}
        self._digests: dict[str, str] = {}

    def document(self, bill: Bill, accounts: list[str] | None = None, cluster: str | None = None) -> dict[str, Any]:
        return document.of(bill, Clock.in_zone(bill.heading["zone"] or None).zone, accounts, cluster)

    def closed_months(self) -> set[str]:
        return set(self._closed)

    def closed_totals(self, account: str) -> list[dict[str, Any]]:
        """One account's, for each closed month."""
        with self._database.reading() as db:
            found = months.totals(db, (schema.bill_lines.c.account == account) & self._visible())
        return [
            {"month": month, "currency": self._closed[month]["currency"]} | document.figures(held, cents)
            for month, held, cents in found
            if month in self._closed
        ]

    def _visible(self) -> ColumnElement[bool]:
        """Of the stored lines."""
        return true()

    def of(self, month: str, account: str | None = None) -> Bill:
        """With an account, the others' lines may be left out."""
        if month in self._closed:
            own = (
                schema.bill_lines.c.month == month,
                true() if account is None else schema.bill_lines.c.account == account,
            )
            with self._database.reading() as db:
                return Bill(self._closed[month], months.lines(db, and_(*own, self._visible())))
        period = self._period(month)
        self._note_digest(month, period)
        bill = draft.of(
            self._history, month, period, self._terms.tariff, self._terms.tolerance, self._retired, self._clock
        )
        bill.heading["zone"] = self._terms.timezone
        if self._is_unreached:
            bill.heading["reservations"].append("The hub has not yet been able to read Slurm's records.")
        earlier = month
        while (earlier := month_after(earlier, -1)) in self._closed:
            bill.lines.extend(self._adjustments(earlier, bill.heading["notes"]))
        return bill

    def close(self, month: str, user: str, accepts_reservations: bool) -> Bill:
        if month in self._closed:
            return self.of(month)
        if (until := self._period(month).until) > self._clock.now:
            raise Refused(f"{month} cannot be closed before it is over, at {self._clock.show(until)}")
        # Asked first, since a node that catches up meanwhile would be in neither the lines nor the list.
        unpolled = [
            n.name for n in self._history.nodes() if n.state == freshness.FRESH and (n.until or 0) < until * SECOND
        ]
        is_read_now = (s for s in self._schedulers if any(b > self._clock.now for _, b in s.known(JOBS)))
        unpolled += ["Slurm" for each in is_read_now if each.read_at < until + _SLURMS_LAG_SECONDS]
        if unpolled:
            raise Refused(
                f"the hub has yet to get the end of {month} from {listed(unpolled)}: try again in five minutes"
            )
        bill = self.of(month)
        if (reservations := bill.heading["reservations"]) and not accepts_reservations:
            raise Refused(
                f"{month} is not closed. {' '.join(reservations)} `gpuledger hub nodes` and `gpuledger report "
                f"--reconcile --since {month} --until {month_after(month)}` tell more. "
                "--accept-incomplete closes it as it is"
            )
        if not (bill.lines or bill.heading["observed_share"]):
            raise Refused(f"the hub has no record of any GPU in {month}")
        bill.heading.update(closed_at=self._clock.iso(self._clock.now), closed_by=user)
        with self._database.writing() as db:
            if (months.settled(db), _last_erasure(db)) != (self._settled, self._erased_at):
                raise Refused(f"a month was closed, or a user erased, while {month} was worked out: try again")
            months.add(db, bill, self._digests)
        return bill

    def _period(self, month: str) -> Period:
        """It meets its closed neighbours, even if the site's time zone has changed since."""
        own, before, after = (
            draft.period_of(month, self._clock),
            *(self._closed.get(month_after(month, n)) for n in (-1, 1)),
        )
        return Period(_period(before).until if before else own.since, _period(after).since if after else own.until)

    def _note_digest(self, month: str, period: Period) -> str:
        """Taken before the lines are, so that whatever comes in between is looked at again."""
        window = round(period.since * SECOND), round(period.until * SECOND)
        payer = [runs.c[name] for name in ("account", "account_source", "partition", "qos")]
        sums = func.sum(holdings.c.busy + holdings.c.idle + holdings.c.unmeasured), func.sum(func.length(runs.c.xids))
        query = select(*payer, *sums).join(holdings, holdings.c.run == runs.c.id).group_by(*payer).order_by(*payer)
        with self._database.reading() as db:
            rows = db.execute(query.where(summaries.near(window), usage.overlapping(window))).all()
        read = {
            cluster: [cut for each in own if (cut := overlap(each, period)).seconds]
            for cluster, own in self._read.items()
        }
        self._digests[month] = hashlib.sha256(repr(([tuple(map(str, row)) for row in rows], read)).encode()).hexdigest()
        return self._digests[month]

    def _adjustments(self, month: str, notes: list[str]) -> Iterator[Line]:
        """At that month's own prices. Today's serve only for hours that those have none for."""
        heading, today = self._closed[month], self._terms.tariff
        period, then = _period(heading), Tariff.from_plain(heading["tariff"])
        if self._note_digest(month, period) == self._settled[month]:
            return
        tariff, zone = then._replace(prices=today.prices + then.prices), Clock.in_zone(heading["zone"] or None).zone
        due = bill_lines.of(self._history, tariff, period, zone, self._read)
        with self._database.reading() as db:
            late = list(adjustments.of(months.billed_for(db, month), due, month))
        bill_lines.refuse_unpriced(late)
        if late and then.currency != today.currency:
            owed = document.figures(sum(line.held for line in late), sum(line.cents for line in late))
            notes.append(
                f"Late records of {month} come to {owed['gpu_hours']:,.2f} GPU-hours and {owed['amount']} "
                f"{then.currency} in all accounts. They are on no bill, since the currency has changed."
            )
            del self._digests[month]
        else:
            yield from late

"""Bills for a caller who is no admin."""

import threading
import time
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, func, select

from gpuledger.analysis import visibility_notes
from gpuledger.analysis.bills.draft import Bill
from gpuledger.common.errors import Problem, UsageError
from gpuledger.hub.billing.bills import Bills, Terms
from gpuledger.hub.database import Database, DatabaseProblem
from gpuledger.hub.limited_history import PublicHistory
from gpuledger.hub.schema import bill_lines, closed_months, erasures
from gpuledger.hub.scope import Scope
from gpuledger.settings.site import SiteSettings

KEPT_SECONDS = 300
_MOST_KEPT, _PATIENCE_SECONDS = 3, 5


class Forbidden(Problem):
    """Only an admin may do that."""


class Busy(Problem):
    """The same request will work later."""


class _PublicBills(Bills):
    def __init__(self, database: Database, site: SiteSettings) -> None:
        super().__init__(database, site.retired_nodes, Terms.of(site), time.time())
        self._history = PublicHistory(database, None, site.retired_nodes)


class _Kept(NamedTuple):
    made_at: float
    state: object
    """Of erasures and closed months. Once it has changed, the bill is never shown again."""
    bill: Bill | None

    @property
    def is_recent(self) -> bool:
        return time.monotonic() - self.made_at < KEPT_SECONDS


class OpenMonths:
    """The whole site's open bills, kept for some minutes, and made one at a time.

    One user's lines cannot be made alone, since it takes the others' grants to tell a charge from trespass.
    """

    def __init__(self, database: Database, site: SiteSettings) -> None:
        self._database, self._site, self._lock = database, site, threading.Lock()
        self._kept: dict[str, _Kept] = {}

    def of(self, month: str) -> Bill:
        with self._database.reading() as db:
            changes = select(func.max(erasures.c.erased_at)), select(func.count()).select_from(closed_months)
            state = [db.scalar(query) for query in changes]
        kept = self._valid(month, state)
        # While another request makes a bill, an older one will do. Whoever waits keeps a place from the others.
        if not (kept and kept.is_recent) and self._lock.acquire(timeout=0 if kept else _PATIENCE_SECONDS):
            try:
                kept = self._renewed(month, state)
            finally:
                self._lock.release()
        if not kept:
            raise Busy("a bill is being made: try again in a minute")
        if not kept.bill:
            raise Problem(f"the bill for {month} cannot be made, as when a price is missing; an admin can see why")
        return kept.bill

    def _valid(self, month: str, state: object) -> _Kept | None:
        return kept if (kept := self._kept.get(month)) and kept.state == state else None

    def _renewed(self, month: str, state: object) -> _Kept:
        if (kept := self._valid(month, state)) and kept.is_recent:
            return kept
        bill = self._made(month)
        kept = _Kept(time.monotonic(), state, bill)
        if not bill or bill.lines:  # an empty month costs little, and must not push out the others
            others = [pair for pair in self._kept.items() if pair[0] != month]
            self._kept = dict([*others, (month, kept)][-_MOST_KEPT:])
        return kept

    def _made(self, month: str) -> Bill | None:
        try:
            return _PublicBills(self._database, self._site).of(month)
        except (DatabaseProblem, UsageError):
            raise
        except Problem:  # its words can name any account
            return None


class LimitedBills(Bills):
    def __init__(self, database: Database, site: SiteSettings, scope: Scope, open_months: OpenMonths) -> None:
        super().__init__(database, site.retired_nodes, Terms.of(site), time.time())
        self._scope, self._open_months = scope, open_months

    def _visible(self) -> ColumnElement[bool]:
        return self._scope.rows(bill_lines)

    def of(self, month: str, account: str | None = None) -> Bill:
        scope, visible = self._scope, self._scope.visible()
        if month in self._closed:
            heading, lines = super().of(month, account)
        elif self._period(month).since >= self._clock.now:
            raise Problem(f"{month} has not begun")
        else:
            heading, lines = self._open_months.of(month)
        lines = [line for line in lines if scope.covers(line.user, line.account, line.cluster)]
        prices = visibility_notes.prices_for(heading["tariff"]["prices"], {line.account for line in lines})
        own: dict[str, Any] = {
            "tariff": heading["tariff"] | {"prices": prices},
            "closed_by": heading["closed_by"] and "an admin",
            "notes": [visibility_notes.sentence(visible), *heading["notes"]],
            "warnings": [],
            "visible": visibility_notes.as_plain(visible),
        }
        if heading["closed_at"] and heading["reservations"]:  # they have addresses, and the words of errors
            own["reservations"] = ["Some nodes' or jobs' records were missing or in doubt."]
        return Bill(heading | own, lines)

    def close(self, month: str, user: str, accepts_reservations: bool) -> Bill:
        raise Forbidden("only an admin may close a month")

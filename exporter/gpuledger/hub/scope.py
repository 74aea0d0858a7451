"""Which jobs a caller who is no admin may see."""

from typing import NamedTuple

from sqlalchemy import Table, and_, or_, select, true

from gpuledger.history.visibility import Visible
from gpuledger.hub.schema import nodes, runs, scheduled_runs
from gpuledger.hub.usage import Condition


class Led(NamedTuple):
    account: str
    cluster: str | None = None
    """Two Slurms can each have an account of one name, so a coordinator leads it only in their own."""


class Scope(NamedTuple):
    user: str
    led: frozenset[Led] = frozenset()

    def visible(self) -> Visible:
        return Visible(self.user, tuple(sorted({each.account for each in self.led})))

    def covers(self, user: str, account: str, cluster: str) -> bool:
        return user == self.user or Led(account) in self.led or Led(account, cluster) in self.led

    def accounts_in(self, cluster: str | None) -> list[str]:
        """With None, those that are led in every cluster."""
        return sorted(each.account for each in self.led if each.cluster in (None, cluster))

    def runs(self, near: Condition | None = None) -> Condition:
        """With a condition on their summaries they are found by user and account. Without, another index must do."""
        user, account = (runs.c[name] if near is not None else runs.c[name] + "" for name in ("user", "account"))
        ways = [user == self.user]
        for cluster in {each.cluster for each in self.led}:
            there = true() if cluster is None else (runs.c.node + 0).in_(select(nodes.c.id).filter_by(cluster=cluster))
            ways.append(and_(account.in_(self.accounts_in(cluster)), there))
        return or_(*(way if near is None else and_(way, near) for way in ways))

    def rows(self, table: Table) -> Condition:
        """Of a table that has each job's user, account and cluster."""
        lines = table.c
        led = (
            (lines.account == account) & (true() if cluster is None else lines.cluster == cluster)
            for account, cluster in self.led
        )
        return or_(lines.user == self.user, *led)

    def scheduled_runs(self, cluster: str) -> Condition:
        return (scheduled_runs.c.user == self.user) | scheduled_runs.c.account.in_(self.accounts_in(cluster))

"""Who sees what. No route reaches the record in any other way than through a View."""

import time
from collections.abc import Callable, Hashable
from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.security import APIKeyCookie, HTTPBearer
from sqlalchemy import Connection, select

from gpuledger import api
from gpuledger.common.errors import UsageError
from gpuledger.common.text import printable
from gpuledger.history.policy_records import PAUSE, Entry
from gpuledger.hub import leaders, tokens
from gpuledger.hub.billing.bills import Bills, Terms
from gpuledger.hub.billing.limited import Forbidden, LimitedBills, OpenMonths
from gpuledger.hub.database import Database
from gpuledger.hub.history import HubHistory
from gpuledger.hub.job_list import JobPage, JobQuery
from gpuledger.hub.limited_history import LimitedHistory
from gpuledger.hub.policy import keeping, record, state
from gpuledger.hub.schema import nodes, runs
from gpuledger.hub.scope import Scope
from gpuledger.hub.timed_database import TimedDatabase
from gpuledger.inputs.times import Clock
from gpuledger.portal import callers
from gpuledger.portal.callers import Identity
from gpuledger.portal.limits import TURNS, Limits
from gpuledger.portal.settings import PortalSettings
from gpuledger.settings.site import SiteSettings

_BEARER = HTTPBearer(auto_error=False, description="A token from `gpuledger hub token USER`")
_COOKIE = APIKeyCookie(name=callers.COOKIE, auto_error=False, description="A browser's, after `gpuledger login`")


class Access:
    """What all requests to one hub share."""

    def __init__(self, database: Database, site: SiteSettings, settings: PortalSettings) -> None:
        self.database, self.site, self.settings = database, site, settings
        self.open_months = OpenMonths(database, site)
        self.limits = Limits(settings.requests_per_minute, settings.query_seconds)

    def is_admin(self, identity: Identity) -> bool:
        return identity.caller.is_admin or identity.caller.user in self.site.admins


def access_of(request: Request) -> Access:
    access: Access = request.app.state.access
    return access


def _is_all_simulated(db: Connection) -> bool:
    return set(db.scalars(select(nodes.c.simulated).distinct())) == {True}


class View:
    """What one caller may see: an admin all, and anyone else their own jobs and those of the accounts they lead."""

    def __init__(self, access: Access, identity: Identity) -> None:
        self._access, self._session, self.site = access, identity.session, access.site
        self._timed = TimedDatabase(access.database, access.settings.query_seconds)
        self.user = identity.caller.user
        self.is_admin = access.is_admin(identity)
        self.can_sign_out = self._session is not None
        with access.database.reading() as db:
            is_demo = access.settings.is_demo and self.is_admin and self.can_sign_out
            self.can_choose_role = is_demo and _is_all_simulated(db)
            if self.can_choose_role and self._session and self._session.looks_as:
                self.user, self.is_admin = self._session.looks_as, False
            self._scope = Scope(self.user, frozenset(leaders.by_user(db, self.site, self.user).get(self.user, ())))
        self.accounts = self._scope.visible().accounts
        """Those that the user leads."""
        self.audience: Hashable = None if self.is_admin else self._scope
        """It is equal for callers who may see the same."""

    def history(self, cluster: str | None = None) -> HubHistory:
        if self.is_admin:
            return HubHistory(self._access.database, cluster, self.site.retired_nodes, self.site.policy.mode)
        return LimitedHistory(self._timed, cluster, self.site.retired_nodes, self._scope, self.site.policy.mode)

    def books(self, cluster: str | None = None, timezone: str | None = None) -> api.Connection:
        """For the commands' documents."""
        return api.Connection(lambda: self.history(cluster), self.site, timezone)

    def jobs(self, query: JobQuery, cluster: str | None = None) -> JobPage:
        return self.history(cluster).jobs(query)

    def bills(self, terms: Terms | None = None) -> Bills:
        access, own = self._access, Terms.of(self.site)
        if self.is_admin:
            return Bills(access.database, self.site.retired_nodes, terms or own, time.time())
        if terms:
            raise Forbidden("only an admin may give a `tariff`, `tolerance` or `timezone` of their own")
        return LimitedBills(self._timed, self.site, self._scope, access.open_months)

    def keep(self, job: str, cluster: str | None, seconds: float | None) -> dict[str, Any]:
        """A leader sees an account's jobs, but only their owners and the admins may keep them."""
        clock, site = Clock.in_zone(self.site.timezone or None), self.site
        kept = keeping.keep(self._access.database, site, job, cluster, seconds, self.user, self.is_admin, clock.now)
        rows = [
            {name: getattr(case, name) for name in ("job", "user", "cluster")}
            | {"kept_until": clock.iso(case.kept_until)}
            | {"left_seconds": None if self.is_admin else max(0, site.policy.keep_in_all - case.kept_for)}
            for case in kept
        ]
        return {"rows": rows}

    def pause_policy(self, reason: str) -> dict[str, Any]:
        entry = Entry(time.time(), PAUSE, printable(reason.strip().rstrip(".")), by=self.user)
        return self._change_policy(lambda db: state.pause(db, self.site, entry))

    def resume_policy(self) -> dict[str, Any]:
        return self._change_policy(lambda db: state.resume(db, self.site, self.user, time.time()))

    def _change_policy(self, change: Callable[[Connection], None]) -> dict[str, Any]:
        if not self.is_admin:
            raise Forbidden("only an admin may pause or resume the policy")
        with state.writing(self._access.database) as db:
            change(db)
            paused, mode = state.update(db).paused, self.site.policy.mode
            return {"mode": mode, "paused": paused or None, "trouble": record.enforcers_trouble(db, mode) or None}

    def role_choices(self) -> dict[str, list[str]]:
        """In the demo, by each user that one can look as, the accounts that they lead. Elsewhere it is empty."""
        if not self.can_choose_role:
            return {}
        with self._access.database.reading() as db:
            led = leaders.by_user(db, self.site)
            users = sorted(filter(tokens.is_a_name, {*db.scalars(select(runs.c.user).distinct()), *led}))
        return {user: sorted({each.account for each in led.get(user, ())}) for user in users}

    def look_as(self, user: str) -> None:
        """An empty name goes back to the admin's own view."""
        if not (self.can_choose_role and self._session):
            raise Forbidden("only an admin of a simulated cluster may look as someone else")
        if user and user not in self.role_choices():
            raise UsageError(f"`user` must be one of the simulated users, not {user!r:.80}")
        tokens.look_as(self._access.database, self._session, user)


async def wait_for_turn(request: Request, identity: Identity) -> None:
    access = access_of(request)
    turn = access.limits.admit(identity.caller.user, is_timed=not access.is_admin(identity))
    request.scope[TURNS].append(turn)
    await turn.begin()


async def _admitted(
    request: Request, _: Annotated[Any, Depends(_BEARER)], __: Annotated[Any, Depends(_COOKIE)]
) -> Identity:
    """The two schemes are named for the OpenAPI file."""
    access = access_of(request)
    identity = await run_in_threadpool(callers.identify, request, access.database, access.settings.proxy)
    await wait_for_turn(request, identity)
    return identity


Admitted = Annotated[Identity, Depends(_admitted)]
"""For a route that shows nothing of the record."""


def _view(request: Request, identity: Admitted) -> View:
    return View(access_of(request), identity)


Viewer = Annotated[View, Depends(_view)]

"""Every route, against every role. A route that is not in RULES fails the suite."""

import re
import time
from typing import NamedTuple
from unittest.mock import Mock

import pytest
from gpuledger.history.base import FILTER_FIELDS
from gpuledger.portal import app
from gpuledger.portal.settings import PortalSettings
from gpuledger.settings.site import SiteSettings

from tests.portal.people import JOBS, SEES, client, secrets_from, words_of

OPEN, NO_JOBS, OWN_JOBS = "open", "no jobs", "own jobs"
"""It needs no sign-in; it needs one, and need name no job; it names the user of each job that the caller sees."""
REFUSED, MUNGE_ALONE = "refused", "MUNGE alone"
ADMINS_ORDER, OWNERS_ORDER = "an admin's order", "an owner's order"
"""They change the record, so here they are given only by those who may not. test_policy.py has the others."""
_STATUS = {NO_JOBS: 200, REFUSED: 403, MUNGE_ALONE: 401, ADMINS_ORDER: 403, OWNERS_ORDER: 404}


class Rule(NamedTuple):
    kind: str
    requests: tuple = ({},)
    """Each is the parameters of a GET, or the JSON of a POST. They also fill the path's braces.

    `{user}`, `{account}`, `{partition}`, `{app}`, `{job}` and `{month}` in a value are replaced by each there is.
    """


_PERIOD = [time.time() - 70 * 86400, time.time() + 86400]
_NAMES = {"user": "{user}", "account": "{account}", "partition": "{partition}", "app": "{app}"}
_NAMES |= {"model": "A100", "node": "gpu1"}
FILTERS = ({}, *({field: _NAMES[field]} for field in FILTER_FIELDS))
SLIPS = ({"user": "strangeruse"}, {"user": ["aliceuser", "mateuse"]}, {"account": "acct"}, {"app": "app"})
"""Each would bring a "did you mean"."""
_EVER = {"period": _PERIOD}
_FILTERED = tuple(
    _EVER | {"keep_jobs": 9, "filters": {field: [name] for field, name in own.items()}}
    for own in (*FILTERS, {"jobid": "{job}"})
)


def _since_ever(*requests):
    return tuple({"since": "70d"} | own for own in requests)


def _with_downloads(*requests):
    return _since_ever(*requests, *(own | {"format": "csv"} for own in requests))


RULES = {
    "GET /metrics": Rule(OPEN),
    "GET /-/healthy": Rule(OPEN),
    "GET /-/ready": Rule(OPEN),
    "GET /openapi.json": Rule(OPEN),
    "GET /sign-in": Rule(OPEN),
    "GET /sign-in/{link}": Rule(OPEN, ({"link": "wrong"},)),
    "POST /sign-in/{link}": Rule(OPEN, ({"link": "wrong"},)),
    "GET /sign-out": Rule(OPEN),
    "POST /sign-out": Rule(OPEN),
    "POST /look-as": Rule(REFUSED),
    "POST /api/v1/sign-in": Rule(MUNGE_ALONE),
    "POST /api/v1/links": Rule(REFUSED),
    **{f"GET /static/{name}": Rule(OPEN) for name in ("portal.css", "live.js", "icon.svg")},
    "GET /": Rule(NO_JOBS, _since_ever({})),
    "GET /users/{name:path}": Rule(NO_JOBS, _since_ever({"name": "{user}"})),
    "GET /jobs": Rule(OWN_JOBS, _with_downloads(*FILTERS, {"state": "running"}, {"search": "77"}, {"search": "{job}"})),
    "GET /jobs/{id:path}": Rule(OWN_JOBS, ({"id": "{job}"}, {"id": "7710002", "user": "{user}"})),
    "GET /accounts": Rule(NO_JOBS, _with_downloads({}, {"search": "acct"})),
    "GET /accounts/{name:path}": Rule(OWN_JOBS, _with_downloads({"name": "{account}"})),
    "GET /statement": Rule(
        OWN_JOBS, _with_downloads({"month": "{month}"}, {"month": "{month}", "account": "{account}"})
    ),
    "GET /cluster": Rule(NO_JOBS, _with_downloads({})),
    "GET /nodes": Rule(NO_JOBS, _with_downloads({}, {"search": "host"}, {"state": "absent"})),
    "GET /differences": Rule(NO_JOBS, _with_downloads({}, {"search": "user"})),
    "GET /policy": Rule(OWN_JOBS, _with_downloads({}, {"search": "77"})),
    "GET /api/v1/policy/log": Rule(
        OWN_JOBS, _since_ever({}, {"job": "{job}"}, {"user": "{user}"}, {"account": "{account}"})
    ),
    **dict.fromkeys(("POST /policy/pause", "POST /policy/resume", "POST /api/v1/policy/pause"), Rule(ADMINS_ORDER)),
    "POST /api/v1/policy/resume": Rule(ADMINS_ORDER),
    "POST /keep": Rule(OWNERS_ORDER, ({"job": "{job}", "for": "1h"},)),
    "POST /api/v1/keep": Rule(OWNERS_ORDER, ({"job": "{job}"},)),
    "POST /api/v1/history/stretches": Rule(OWN_JOBS, (_EVER | {"some_jobids": ["{job}"]},)),
    "POST /api/v1/history/policy_record": Rule(OWN_JOBS, (_EVER, _EVER | {"of_entries": {"job": ["{job}"]}})),
    "GET /api/v1/me": Rule(NO_JOBS),
    "GET /api/v1/nodes": Rule(NO_JOBS),
    "GET /api/v1/report": Rule(
        OWN_JOBS,
        _since_ever(
            *FILTERS, *SLIPS, {"by": "job"}, {"by": "account,partition,app"}, {"by": "month,user"}, {"split": "1d"}
        ),
    ),
    "GET /api/v1/jobs": Rule(
        OWN_JOBS,
        _since_ever(
            *FILTERS, {"running": True}, {"running": False}, *({"search": text} for text in ("77", "user", "{job}"))
        ),
    ),
    "GET /api/v1/jobs/{id:path}": Rule(OWN_JOBS, ({"id": "{job}"}, {"id": "7710002", "user": "{user}"})),
    "GET /api/v1/bill": Rule(OWN_JOBS, ({"month": "{month}"}, {"month": "{month}", "account": "{account}"})),
    "POST /api/v1/history/bill": Rule(OWN_JOBS, ({"month": "{month}"}, {"month": "{month}", "accounts": ["none"]})),
    "POST /api/v1/history/uses": Rule(OWN_JOBS, _FILTERED),
    "POST /api/v1/history/host_totals": Rule(OWN_JOBS, _FILTERED),
    "POST /api/v1/history/totals": Rule(OWN_JOBS, _FILTERED),
    "POST /api/v1/history/names": Rule(OWN_JOBS, tuple(_EVER | {"field": f} for f in (*FILTER_FIELDS, "jobid"))),
    "POST /api/v1/history/job": Rule(OWN_JOBS, (_EVER | {"job_id": "{job}"},)),
    "POST /api/v1/history/hosts": Rule(OWN_JOBS, ({"life": _PERIOD, "jobid": "{job}"},)),
    "POST /api/v1/history/faults": Rule(OWN_JOBS, (_EVER,)),
    "POST /api/v1/history/scheduled": Rule(OWN_JOBS, (_EVER, _EVER | {"jobids": ["{job}"]})),
    "POST /api/v1/history/seats": Rule(OWN_JOBS),
    "POST /api/v1/history/trend": Rule(NO_JOBS, _FILTERED),
    "POST /api/v1/history/nodes_of": Rule(NO_JOBS, (_EVER | {"partitions": ["{partition}"]},)),
    "POST /api/v1/history/scheduler_view": Rule(NO_JOBS, (_EVER, _EVER | {"queued_in": ["{partition}"]})),
    "POST /api/v1/history/missing": Rule(NO_JOBS, (_EVER,)),
    "POST /api/v1/history/capacity": Rule(NO_JOBS, (_EVER,)),
    "POST /api/v1/history/node_totals": Rule(NO_JOBS, (_EVER | {"nodes": ["gpu1"]},)),
    "POST /api/v1/history/devices": Rule(NO_JOBS, (_EVER,)),
    "POST /api/v1/history/settings": Rule(NO_JOBS),
    "POST /api/v1/history/visible": Rule(NO_JOBS),
}


def _routes(routes):
    for route in routes:
        if included := getattr(route, "original_router", None):
            yield from _routes(included.routes)
        else:
            yield from (f"{method} {route.path}" for method in getattr(route, "methods", None) or ["ANY"])


def test_every_route_has_a_rule():
    built = app.create(Mock(), SiteSettings(), Mock(), Mock(), None, PortalSettings())
    assert set(_routes(built.routes)) == RULES.keys()


def _filled(value, names):
    if isinstance(value, dict):
        return {key: _filled(own, names) for key, own in value.items()}
    if isinstance(value, list):
        return [_filled(own, names) for own in value]
    return value.format(**names) if isinstance(value, str) else value


def _requests(portal, rule):
    everything = [
        {"user": user, "account": account, "partition": partition, "app": app, "job": f"{start}00{n}", "month": month}
        for user, (account, partition, app, start) in JOBS.items()
        for n, month in ((1, portal.closed_month), (2, portal.open_month), (3, portal.open_month))
    ]
    return {repr(filled := _filled(own, names)): filled for own in rule.requests for names in everything}.values()


def _send(session, portal, route, asked):
    method, path = route.split()
    in_path = re.findall(r"\{(\w+)", path)
    rest = {name: value for name, value in asked.items() if name not in in_path}
    url = portal.hub.url + re.sub(r"\{(\w+)[^}]*\}", lambda match: asked[match[1]], path)
    part = "params" if method == "GET" else "json" if path.startswith("/api/") else "data"
    return session.request(method, url, allow_redirects=False, **{part: rest})


def _told(reply, words, asked):
    """What the caller typed may come back. The edges keep a job's ID from being found in a time or an amount."""
    text = reply.text + repr(dict(reply.headers))
    words = set(words) - ({":19400", "absenthost"} if reply.url.endswith("/metrics") else set())  # for the alerts
    return {
        word
        for word in words
        if word not in repr(asked) and re.search(rf"(?<![\d.]){word}(?!\d)" if word.isdecimal() else word, text)
    }


@pytest.mark.parametrize("route", RULES)
def test_a_route_shows_each_role_its_own_and_no_more(portal, route):
    rule = RULES[route]
    requests = _requests(portal, rule)
    with client() as anonymous:
        for asked in requests:
            reply = _send(anonymous, portal, route, asked)
            assert (reply.status_code == 401) == (rule.kind != OPEN)
            assert not _told(reply, secrets_from("newuser"), asked)
            assert reply.headers["Content-Security-Policy"].startswith("default-src 'none'")
    for viewer, visible in SEES.items():
        if viewer == "adminuser" and rule.kind in (ADMINS_ORDER, OWNERS_ORDER):
            continue
        told, codes = set(), set()
        own = words_of(viewer) if rule.kind == OWNERS_ORDER and viewer in JOBS else ()
        with portal.browser(viewer) as session:
            for asked in (asked for asked in requests if asked.get("job") not in own):
                codes.add((reply := _send(session, portal, route, asked)).status_code)
                assert not _told(reply, secrets_from(viewer), asked), (viewer, asked)
                told |= _told(reply, JOBS, asked) if reply.ok else set()
        if rule.kind == OWN_JOBS:
            assert told == visible and codes <= {200, 404}, viewer
        elif rule.kind != OPEN:
            assert codes == {_STATUS[rule.kind]}, viewer


def test_the_site_has_every_secret_that_is_searched_for(portal):
    with portal.browser("adminuser") as session:
        replies = [
            _send(session, portal, f"GET /api/v1/{route}", {"since": "70d"})
            for route in ("report", "jobs", "policy/log")
        ]
    found = set().union(*(_told(reply, secrets_from("newuser"), {}) for reply in replies))
    assert found >= secrets_from("newuser") - SEES.keys() | words_of("aliceuser")

"""Bad parameters, large questions, and callers who ask too much."""

import asyncio
import time
from unittest.mock import Mock

import pytest
from fastapi import FastAPI, HTTPException
from fastapi.testclient import TestClient
from gpuledger.analysis import missing_nodes
from gpuledger.history.records import MissingNode
from gpuledger.hub import tokens
from gpuledger.hub.database import DatabaseProblem
from gpuledger.hub.timed_database import TimedDatabase, TooLarge
from gpuledger.inputs.times import Clock, Period
from gpuledger.portal import errors, limits
from sqlalchemy import text

from tests.portal.people import client
from tests.support.daemon import answer

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"


@pytest.mark.parametrize(
    "asked",
    [
        *(f"report?{own}" for own in ("by=x", "since=x", "until=x", "split=1y", "limit=0", "compare=x", "usr=x")),
        *(f"jobs?{own}" for own in ("limit=1001", "offset=-1", "sort=x", "running=x", "timezone=x", "cluster=x")),
        *("jobs?since=%00", "jobs?since=9999", f"jobs?user={'x' * 300}", "jobs/1?until=x", "nodes?x=1"),
        *("bill?month=x", "bill?month=0001-01"),
    ],
)
def test_a_bad_parameter_is_named(portal, asked):
    name = asked.partition("?")[2].partition("=")[0]
    for user in ("aliceuser", "adminuser"):
        reply = portal.get(user, f"/api/v1/{asked}")
        assert 400 <= reply.status_code < 500 and name in reply.json()["detail"] and "--" not in reply.text


def test_a_request_has_a_size(portal):
    assert portal.get("aliceuser", "/api/v1/jobs", user=["x" * 200] * 100).json()["detail"].endswith("bytes")
    url = f"{portal.hub.url}/api/v1/history"
    with portal.browser("aliceuser") as session:
        for body in (b" " * (2 << 20), iter([b" " * (1 << 19)] * 3)):
            assert session.post(f"{url}/seats", body).status_code == 413
        assert "`steps`" in session.post(f"{url}/capacity", json={"steps": 1000}).json()["detail"]


def test_a_query_is_ended_when_its_time_is_up(database):
    with pytest.raises(TooLarge, match="give a later"), TimedDatabase(database, 0.2).reading() as db:
        db.execute(text(ENDLESS))
    with database.reading() as db:
        assert db.scalar(text(ENDLESS.replace("SELECT i FROM n", "SELECT i + 1 FROM n WHERE i < 99999"))) == 99999


@pytest.mark.parametrize(("cause", "code"), [(TooLarge("too slow"), 422), (DatabaseProblem("in /secret"), 503)])
def test_a_failure_keeps_its_kind_while_a_node_is_missing(cause, code):
    app, history = FastAPI(), Mock(**{"missing.return_value": [MissingNode("a", "", None, None, "")]})
    errors.install(app)
    app.get("/api/x")(
        lambda: missing_nodes.named_in(Mock(side_effect=cause), history, Period(0, 1), Clock.in_zone("UTC"))
    )
    reply = TestClient(app).get("/api/x")
    assert reply.status_code == code and "secret" not in reply.text


def test_a_caller_who_asks_too_often_waits_and_no_other_does(site, hubs, url):
    site.now = int(time.time()) - 600
    site.add("a").run(1, "alice", 0)
    site.wait(5)
    site.pull()
    hub = hubs(url, [], "--limit.requests-per-minute", 60, "--limit.query-time", 0.001).start()
    with client(Authorization=f"Bearer {hub.token}") as session:
        refused = next(reply for _ in range(10**4) if not (reply := session.get(f"{hub.url}/api/v1/me")).ok)
    assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
    alices = tokens.issue(site.database, tokens.Caller("alice"))
    assert "takes over 0.001 s" in hub.get("/api/v1/report", alices).json()["detail"]
    assert answer("report", *hub.source)["users"] == 1


def test_a_heavy_caller_leaves_places_for_the_others(monkeypatch):
    async def scenario():
        shares = limits.Limits(1000, query_seconds=30)
        heavy = [shares.admit("heavy", is_timed=True) for _ in range(limits.MOST_OPEN_FOR_ONE)]
        waiting = [asyncio.create_task(turn.begin()) for turn in heavy]
        with pytest.raises(HTTPException, match="requests open"):
            shares.admit("heavy", is_timed=True)
        await asyncio.sleep(0)
        await shares.admit("light", is_timed=True).begin()
        assert sum(task.done() for task in waiting) == limits.MOST_AT_WORK_FOR_ONE

        later = time.monotonic() + 100
        monkeypatch.setattr(limits, "time", type("Clock", (), {"monotonic": lambda: later}))
        for turn in heavy[: limits.MOST_AT_WORK_FOR_ONE]:
            turn.close()
        with pytest.raises(HTTPException, match="took long"):
            await waiting[limits.MOST_AT_WORK_FOR_ONE]
        await shares.admit("light", is_timed=True).begin()

    asyncio.run(scenario())

import re

import pytest
from gpuledger.hub.job_list import SORTS, JobQuery
from gpuledger.hub.limited_history import LimitedHistory
from gpuledger.hub.scope import Led, Scope
from gpuledger.hub.timed_database import TimedDatabase
from gpuledger.inputs.times import Period
from pytest import approx
from sqlalchemy import event

from tests.support.hub import EVER
from tests.support.rig import START

CUT = Period(START + 17 * 60, START + 100 * 60)


@pytest.fixture
def history(site):
    """Job 1 has two nodes, 3 is a task of an array, and 4 and 5 still run."""
    a, b = site.add("a"), site.add("b")
    for node in (a, b):
        node.run(1, "alice", 0, busy=0.9, app="Train_1")
    site.wait(3)
    a.run(2, "bob", 1, busy=0, account="physics")
    site.wait(27)
    b.run(3, "bob", 1, busy=0.5, array_id="9_1", app="100%")
    a.end(0)
    b.end(0)
    site.wait(20)
    b.end(1)
    a.run(4, "carol", 0, busy=0.2, partition="short")
    site.wait(70)
    a.end(1)
    b.run(5, "alice", 0, 1, busy=0.7, app="trainx1")
    site.wait(10)
    site.pull()
    site.maintain(personal_data_retention=10**10)
    return site.history


@pytest.mark.parametrize(("period", "filters"), [(EVER, {}), (CUT, {}), (CUT, {"node": ["b"]})])
def test_the_rows_are_a_reports_jobs_in_any_order(history, period, filters):
    expected = {names["job"]: own for names, own in history.totals(period, filters, 99).worst_jobs()}
    for sort in SORTS:
        field = {"start": "since", "efficiency": "efficiency"}.get(sort, f"{sort}_hours")
        for descending in (False, True):
            query = JobQuery(period, filters, sort=sort, descending=descending)
            rows, total = history.jobs(query)
            values = [getattr(row, field) for row in rows]
            assert values == approx(sorted(values, reverse=descending), abs=1e-9) and total == len(expected)
            pages = [history.jobs(query._replace(limit=2, offset=offset)) for offset in (0, 2, 4, 6)]
            assert [row for page in pages for row in page.rows] == rows and {page.total for page in pages} == {total}
    for row in rows:
        own = expected[row.job]
        figures = row.gpus, row.allocated_hours * 3600, row.wasted_hours * 3600, row.efficiency
        assert figures == approx((own.gpus_allocated, own.held, own.dormant + own.stuck, own.efficiency))


def test_filters_and_search(history):
    def found(**asked):
        return " ".join(row.job for row in history.jobs(JobQuery(EVER, descending=False, **asked)).rows)

    assert (found(), found(running=True), found(running=False)) == ("1 2 9_1 4 5", "4 5", "1 2 9_1")
    assert found(filters={"user": ["bob"], "account": ["lab"]}) == "9_1"
    assert found(filters={"partition": ["short"], "model": ["A100"]}) == "4"
    assert found(filters={"user": []}) == found(filters={"user": ["\0"]}) == ""
    searches = {"train_": "1", "TRAIN": "1 5", "%": "9_1", "9_": "9_1", "phys": "2", " Carol ": "4", "\0": "", "'": ""}
    assert {text: found(search=text) for text in searches} == searches
    whole = history.jobs(JobQuery(CUT, search="train_")).rows[0]
    assert (whole.since, whole.until, whole.running) == (approx(START, abs=60), approx(START + 1800, abs=60), False)


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
@pytest.mark.parametrize("led", [(), (Led("lab"), Led("physics", ""))])
def test_an_index_finds_a_callers_jobs(history, site, led):
    """SQLite's plan does not depend on the number of rows."""
    own, plans = LimitedHistory(TimedDatabase(site.database, 600), None, (), Scope("bob", frozenset(led))), []

    @event.listens_for(site.database._engine, "before_cursor_execute")
    def explain(db, cursor, statement, parameters, *_):
        if statement.startswith("SELECT"):
            plans.extend(row[3] for row in cursor.execute(f"EXPLAIN QUERY PLAN {statement}", parameters).fetchall())

    for filters in ({}, {"account": ["lab"]}, {"node": ["a"]}):
        assert own.totals(CUT, filters).total().held and own.jobs(JobQuery(CUT, filters, sort="wasted")).rows
    assert own.job("2", EVER).stretches and own.hosts("2", EVER) and list(own.host_totals(CUT)) and own.seats()
    of_all_time = r"SCAN (runs|holding|host_)|SEARCH runs .*\((user|account)=\?\)"
    assert plans and not [plan for plan in plans if re.match(of_all_time, plan)]
    assert led or not [plan for plan in plans if "runs_by_summary" in plan]

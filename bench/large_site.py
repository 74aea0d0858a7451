"""A hub's database of 1,000 nodes, made from one node that went through the real ledger, feed and chores.

Taking them all through would take days and 49 GiB. So the others are copies with other GPUs, job IDs and users, and the
copies lack the spans and hourly sums that no page of the benchmark reads.
"""

import shutil
import sqlite3
import time
from contextlib import ExitStack, closing
from itertools import islice

from gpuledger.analysis.bills.draft import month_after
from gpuledger.hub import schema
from gpuledger.hub.billing.bills import Bills, Terms
from gpuledger.hub.database import Database
from gpuledger.hub.slurm import free_time
from gpuledger.inputs.times import Clock
from gpuledger.ledger.accounts import SECOND

from bench.hub import DAY, Ingestion
from bench.site_ledgers import TEMPLATE, USERS, BusyNode

MEDIAN_JOB_SECONDS, USABLE_FOR = 12 * 3600, 3 * 3600
_NAMED = f"replace({{}}, '{TEMPLATE}', printf('node-%04d', k))"
_USER = f"((CAST(substr(user, 5) AS INTEGER) + k * 7) % {USERS})"
_PAYER = {"user": f"'user' || {_USER}", "account": f"'account' || ({_USER} % 50)", "jobid": "jobid * 1000 + k"}


def one_node(directory, site, until, days):
    node = BusyNode(directory / "ledger", until - days * DAY, MEDIAN_JOB_SECONDS)
    node.run_to(until)
    with closing(Database.open(str(directory))) as database, ExitStack() as stack:
        Ingestion(database, [directory / "ledger/ledger.db"], stack).through(until)
        for back in range(days // 31, 0, -1):
            month = month_after(time.strftime("%Y-%m", time.gmtime(until)), -back)
            Bills(database, (), Terms.of(site), until).close(month, "root", True)
    return directory / "hub.db"


def _edges(until):
    """Where the pages' periods begin and end."""
    clock = Clock.in_zone("UTC")._replace(now=until)
    mondays = (clock.last_week().until - 7 * DAY * back for back in range(8))
    return [until - DAY // 24, until, until - 7 * DAY, until - 30 * DAY, clock.month_start(until), *mondays]


def many_nodes(template, path, count, until, days):
    """With the last so many days of the template's history."""
    shutil.copy(template, path)
    since, edges = (until - days * DAY) * SECOND, [round(edge * SECOND) for edge in _edges(until)]

    def near(before=0):
        return " OR ".join(f"(until >= {edge - before} AND since <= {edge + USABLE_FOR * SECOND})" for edge in edges)

    kept = f"(SELECT run FROM one.holdings WHERE until > {since})"
    tables = {
        "nodes": ("1", {"name": _NAMED.format("name"), "address": _NAMED.format("name"), "polled_at": "until"}),
        "node_status": ("1", {"page": _NAMED.format("page")}),
        "cards": ("1", {"uuid": _NAMED.format("uuid"), "card": _NAMED.format("card")}),
        "gpu_spans": (near(schema.HOUR), {}),
        "node_totals": (f"since >= iif(length = {schema.DAY}, {since}, {max(since, edges[3] - schema.DAY)})", {}),
        "runs": (f"id IN {kept}", _PAYER | {"is_matched": "1", "is_reconciled": "1", "qos": "'normal'"}),
        "holdings": (f"run IN {kept}", {}),
        "holding_spans": (f"holding IN (SELECT id FROM one.holdings WHERE {near()})", {}),
        "host_spans": ("run IN (SELECT id FROM one.runs WHERE is_running)", {}),
        "host_totals": (f"run IN {kept}", {}),
        "bill_lines": (f"since > {since}", _PAYER | {"job": _PAYER["jobid"]}),
    }
    tables["nodes"][1].update(caught_up_at="until", poll_interval=str(schema.DAY))
    with closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -2000000")
        db.execute("ATTACH ? AS one", (str(template),))
        db.execute("CREATE TEMP TABLE copies (k INTEGER PRIMARY KEY)")
        db.executemany("INSERT INTO copies VALUES (?)", ((k,) for k in range(count)))
        indexes = db.execute("SELECT name, sql FROM main.sqlite_master WHERE type = 'index' AND sql NOTNULL").fetchall()
        for name, _ in indexes:
            db.execute(f"DROP INDEX main.{name}")
        for name, (chosen, changed) in tables.items():
            _copy(db, name, chosen, changed)
        _follow_the_runs(db, until, days, count)
        for _, statement in indexes:
            db.execute(statement)
    with closing(Database.open("", f"sqlite:///{path}")) as database:
        list(islice(free_time.steps(database, 1), 31))


def _copy(db, table, chosen, changed):
    columns = [column.name for column in schema.metadata.tables[table].c]
    ids = {name: f"{name} * 1000 + k" for name in ("id", "node", "run", "holding", "number", "card")}
    values = ", ".join((ids | changed).get(name, f'"{name}"') for name in columns)
    db.execute(f"DELETE FROM main.{table}")
    if table in ("gpu_spans", "holding_spans", "host_spans"):  # in the order of their keys, which is much quicker
        for (owner,) in db.execute(f"SELECT DISTINCT {columns[0]} FROM one.{table} WHERE {chosen}").fetchall():
            rows = f"SELECT * FROM one.{table} WHERE {columns[0]} = {owner} AND ({chosen})"
            db.execute(
                f"WITH t AS MATERIALIZED ({rows}) INSERT INTO main.{table} SELECT {values} FROM copies CROSS JOIN t"
            )
    else:
        db.execute(f"INSERT INTO main.{table} SELECT {values} FROM one.{table} CROSS JOIN copies WHERE {chosen}")


def _follow_the_runs(db, until, days, count):
    """The nodes' last pages, the sums over finished jobs, and a Slurm in which each job waited for up to an hour."""
    since, group = until - days * DAY, "summary, user, account, partition, app"
    layout = ", ".join(f'"node-{k:04}": ["node-{k:04}", ["main"], 64, [""], null]' for k in range(count))
    read = ", ".join(f'"{subject}": [[{since}, {until}]]' for subject in ("jobs", "queue", "events", "reservations"))
    db.executescript(f"""
        UPDATE main.node_status SET page = json_set(page, '$.runs', json((
            SELECT json_group_array(json_set(
                value, '$[1]', '' || ({_PAYER["jobid"]}), '$[3]', {_PAYER["user"]}, '$[5]', {_PAYER["account"]}))
            FROM (SELECT value, value ->> 1 AS jobid, value ->> 3 AS user, node % 1000 AS k
                FROM json_each(page, '$.runs')))));
        DELETE FROM main.summary_groups;
        INSERT INTO main.summary_groups
            SELECT summary, user, '', account, partition, app, (SELECT model FROM one.cards),
                count(*), count(*), count(*), count(*), sum(busy) / 1e6, sum(idle) / 1e6, 0,
                sum(dormant) / 1e6, sum(stuck) / 1e6, sum(energy) / 1e3, 0
            FROM main.holdings h CROSS JOIN main.runs r ON r.id = h.run WHERE summary GROUP BY {group};
        INSERT INTO main.schedulers VALUES
            (1, 'bench', '', '', '{{{read}}}', '{{}}', '{{{layout}}}', '', 0, {DAY}, {since}, {until}, NULL);
        INSERT INTO main.scheduled_runs
            SELECT 1, printf('%024d', r.id), jobid, '', user, account, partition, qos, 'COMPLETED', '0:0',
                '', '', '', '', (SELECT model FROM one.cards), printf('node-%04d', node % 1000), uid,
                started / 1000000 - r.id % 3600, 0, 1,
                iif(is_running, 1 << 40, until / 1000000), started / 1000000 - r.id % 3600, started / 1000000,
                iif(is_running, NULL, until / 1000000), 604800, 1, 1
            FROM main.holdings h CROSS JOIN main.runs r ON r.id = h.run;""")

"""What a search for names cannot find: counts, sums, and errors that differ."""

import re
import time
from decimal import Decimal

import pytest
from gpuledger.common.errors import Problem
from gpuledger.history.records import DeviceStatus
from gpuledger.hub import leaders, schema
from gpuledger.hub.billing.limited import LimitedBills, OpenMonths
from gpuledger.hub.limited_history import LimitedHistory
from gpuledger.hub.scope import Led, Scope
from gpuledger.hub.targets import Target
from gpuledger.hub.timed_database import TimedDatabase
from gpuledger.inputs.times import Period
from gpuledger.settings import site as site_file
from gpuledger.settings.site import SiteSettings
from pytest import approx

from tests.portal.people import SEES, client, secrets_from
from tests.support.daemon import answer, gpuledger, refusal
from tests.support.hub import EVER


def limited(site, user, *led):
    return LimitedHistory(TimedDatabase(site.database, 600), None, (), Scope(user, frozenset(led)))


def history(portal, user, call, **question):
    period = [time.time() - 70 * 86400, time.time()]
    with client(Authorization=f"Bearer {portal.tokens[user]}") as session:
        return session.post(f"{portal.hub.url}/api/v1/history/{call}", json={"period": period} | question)


@pytest.mark.parametrize("viewer", ["aliceuser", "leaderuser", "coordinatoruser"])
def test_sums_and_counts_are_those_of_the_visible_jobs(portal, viewer):
    users = sorted(SEES[viewer])
    own = portal.get(viewer, "/api/v1/report", since="70d").json()
    admins = portal.get("adminuser", "/api/v1/report", since="70d", user=users).json()
    assert own["total"] == approx(admins["total"], rel=1e-3) and own["users"] == len(users)
    assert own["capacity"]["allocated_hours"] == approx(admins["capacity"]["allocated_hours"])
    assert own["queue"] == admins["queue"] and own["differences"]["jobs"] == admins["differences"]["jobs"]
    assert portal.get(viewer, "/api/v1/jobs", since="70d", limit=1).json()["total"] == 3 * len(users)
    for call in ("totals", "trend"):
        asked = ((viewer, {}), ("adminuser", {"user": users}))
        first, second = (history(portal, user, call, filters=filters).json() for user, filters in asked)
        assert first == second
    assert bool(history(portal, viewer, "nodes_of", partitions=["strangerpart"]).json()) == ("strangeruser" in users)
    for month in (portal.closed_month, portal.open_month):
        bill, whole = (portal.get(user, "/api/v1/bill", month=month).json() for user in (viewer, "adminuser"))
        assert bill["lines"] == [line for line in whole["lines"] if line["user"] in users]
        assert Decimal(bill["total"]["amount"]) == sum(Decimal(line["amount"]) for line in bill["lines"]) > 0


def test_anothers_name_gets_the_same_answer_as_nobodys(portal):
    def reply(path, name):
        found = portal.get("aliceuser", path.format(name), **({} if "bill" in path else {"until": "@1999999999"}))
        return found.status_code, re.sub(r"\d\d:\d\d(:\d\d)?", "", found.text.replace(name, "?"))

    for path, real, unreal in (
        ("/api/v1/jobs/{}", "7730002", "7740002"),
        ("/api/v1/jobs?search={}", "7730002", "7740002"),
        ("/api/v1/report?user={}", "strangeruser", "strangerusex"),
        ("/api/v1/report?user=aliceuser&user={}&by=job&limit=1&node=none", "mateuser", "mateusex"),
        (f"/api/v1/bill?month={portal.closed_month}&account={{}}", "biologyacct", "biologyaccx"),
    ):
        assert reply(path, real) == reply(path, unreal)
    assert reply("/api/v1/jobs/{}", "7730002")[0] == 404


def test_the_commands_say_whose_jobs_they_cover(portal):
    source, whose = portal.source("leaderuser"), "only the jobs of leaderuser and of the account physicsacct"
    for command in (
        ["report"],
        ["report", "--format", "html"],
        ["report", "--reconcile"],
        ["top"],
        ["top", "--view", "map"],
        ["advise", "--all"],
        ["bill", "--month", portal.closed_month, "--site", portal.site_file, "--format", "html"],
    ):
        done = gpuledger(*command, *source)
        text = " ".join(done.stdout.split())
        assert whose in text and "aliceuser" in text, (command, done.stderr)
        assert not [word for word in secrets_from("leaderuser") if word in text]
        assert "Jobs held" not in text
    assert "visible" not in answer("report", *portal.source("adminuser"))
    for command in (["whatif", "--gpus", 2], ["backfill", "--prometheus", portal.hub.url]):
        assert "leaderuser is no admin" in refusal(*command, *source)
    assert "leaderuser is no admin" in gpuledger("digest", "--dry-run", *source).stderr


def test_others_gpus_are_held_and_tell_nothing_more(portal):
    top = answer("top", *portal.source("aliceuser"))
    assert [row["state"] for row in top["rows"][1:]] == ["held", "held", "free"]
    assert [user["user"] for user in top["users"]] == ["aliceuser"]
    theirs = history(portal, "aliceuser", "seats").json()[1]
    assert theirs[1:] == list(DeviceStatus(None, jobid="(other)", user="(other)", is_measured=False))[1:]


def test_only_an_admin_closes_a_month_or_sets_prices(portal):
    tariff = {"prices": [], "currency": "X", "charge_faulty_gpus": True, "unscheduled_nodes": []}
    for asked in ({"close": True}, {"tariff": tariff}, {"tolerance": 1}, {"timezone": "Asia/Tokyo"}):
        assert history(portal, "leaderuser", "bill", month=portal.closed_month, **asked).status_code == 403


def test_an_open_bill_is_made_once_for_all_and_its_failure_names_no_account(site, monkeypatch):
    node = site.add("a")
    node.run(1, "alice", 0, account="physics")
    node.run(2, "bob", 1, account="biology")
    site.wait(30)
    site.pull()

    def bill(user, settings, kept):
        return LimitedBills(site.database, settings, Scope(user), kept).of("2023-11")

    priced = SiteSettings(price_per_gpu_hour=2.0, timezone="UTC")
    kept, unpriced = OpenMonths(site.database, priced), priced._replace(price_per_gpu_hour=None)
    assert [line.cents for line in bill("alice", priced, kept).lines] == [100]
    site.wait(30)
    site.pull()
    assert [line.cents for line in bill("bob", priced, kept).lines] == [100]
    monkeypatch.setattr("gpuledger.hub.billing.limited.KEPT_SECONDS", 0)
    assert [line.cents for line in bill("bob", priced, kept).lines] == [200]
    with pytest.raises(Problem, match="cannot be made") as raised:
        bill("alice", unpriced, OpenMonths(site.database, unpriced))
    assert "biology" not in str(raised.value)


def two_clusters(site):
    for name, user in (("east", "alice"), ("west", "bob")):
        node = site.add(name, start=False)
        node.target = Target(f"{name}:19400", name)
        site.list_targets()
        node.start().run(1, user, 0, account="physics")
    site.wait(10)
    site.pull()


def test_a_coordinator_leads_only_in_their_own_cluster_and_only_while_slurm_says_so(site):
    two_clusters(site)

    def seen():
        with site.database.reading() as db:
            own = limited(site, "carol", *leaders.by_user(db, SiteSettings(), "carol").get("carol", ()))
        return own.names("user", EVER), {use.user for use in own.job("1", EVER).stretches}

    leaders.keep(site.database, "east", {"carol": ["physics"], "dave": [""]}, 60)
    assert seen() == ({"alice"}, {"alice"})
    assert limited(site, "carol", Led("physics")).names("user", EVER) == {"alice", "bob"}
    leaders.keep(site.database, "east", {}, 60)
    assert seen() == (set(), set())
    leaders.keep(site.database, "east", {"carol": ["physics"]}, 60)
    with site.database.writing() as db:
        db.execute(schema.coordinators.update().values(valid_until=schema.coordinators.c.valid_until - schema.HOUR))
    assert seen() == (set(), set())


def test_an_id_is_ambiguous_only_among_the_jobs_that_one_sees(site, hubs, url):
    site.now = int(time.time()) - 3600
    two_clusters(site)
    hub, alices = hubs(url).start(), gpuledger("hub", "token", "alice", "--database", url).stdout.strip()
    reply = hub.get("/api/v1/jobs/1")
    assert reply.status_code == 409 and "1 of bob in west: give `cluster`" in reply.json()["detail"]
    assert hub.get("/api/v1/jobs/1", cluster="west").json()["user"] == "bob"
    assert hub.get("/api/v1/jobs/1", alices).json()["user"] == "alice"
    assert hub.get("/api/v1/jobs/1", alices, cluster="west").status_code == 404
    assert [row["user"] for row in hub.get("/api/v1/jobs", cluster="east").json()["rows"]] == ["alice"]


def test_whole_days_of_others_do_not_come_in_through_the_summaries(site):
    node = site.add("a")
    node.run(1, "alice", 0)
    node.run(2, "bob", 1)
    site.wait(10)
    node.end(0, 1)
    site.wait(2)
    site.pull()
    site.maintain()
    assert site.rows(schema.summary_groups) == 2
    totals = limited(site, "alice").totals(Period(EVER.since - 86400, EVER.until))
    assert set(totals.by("user")) == {"alice"} and sum(totals.jobs_by_efficiency) == 1


@pytest.mark.parametrize("line", ["admins: ['*']", "account_leaders: [alice]", "account_leaders: {'phys*': alice}"])
def test_site_yml_names_each_admin_and_leader(tmp_path, line):
    (tmp_path / "site.yml").write_text(line)
    with pytest.raises(Problem, match=line.partition(":")[0]):
        site_file.load(str(tmp_path / "site.yml"))

"""A filter gives what sifting everything would, and the source reads less for it."""

import sqlite3
from collections import Counter

import pytest
from gpuledger import api
from gpuledger.history.base import chosen
from gpuledger.history.client import Client
from gpuledger.inputs.times import Period
from gpuledger.ledger import database
from pytest import approx

from tests.support.churn import Churn
from tests.support.past import Past
from tests.support.rig import START, A, Rig, census, job, reading

PERIOD = Period(START + 1000, START + 9000)
ODD = "o'b\"r.i|en\\"
FIELDS = ("user", "account", "partition", "app", "model", "node")


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    directory = tmp_path_factory.mktemp("filters")
    past = Past(directory / "prom")
    for name in ("n1", "n2"):
        (directory / "ledgers" / name).mkdir(parents=True)
    rig, churn = Rig(directory / "ledgers/n1", interval=30, node="n1"), Churn(1)
    past.scrape(churn.start(rig))
    for _ in range(360):
        past.scrape(churn.step(rig))
    rig, card = Rig(directory / "ledgers/n2", interval=30, node="n2"), A._replace(model="H100 (x+y)")
    for step in range(361):
        user, account = [(ODD, "physics"), ("user1", "user1"), ("user2", "physics")][step // 50 % 3]
        running = job(step // 50, user, card, account=account, partition=f"p{step // 100}", app=f"app{step // 150}")
        past.scrape(rig.step([reading(card, 0.5)], census(running), 30 if step else 0))
    (directory / "key").write_text("a secret that is long enough")
    with past.prometheus(rules=False) as server:
        places = {"ledgers": {"state_dir": directory / "ledgers"}, "prometheus": {"prometheus": server.url}}
        masked = {f"masked {name}": place | {"pseudonyms": str(directory / "key")} for name, place in places.items()}
        yield {name: api.connect(**place).history for name, place in (places | masked).items()}


def held(uses):
    seconds = Counter()
    for use in uses:
        seconds[use.jobid, use.user, use.uuid] += use.held
    return seconds


@pytest.mark.parametrize("source", ["ledgers", "prometheus", "masked ledgers", "masked prometheus"])
def test_every_filter_gives_what_sifting_gives(source, sources):
    history = sources[source]
    everything = list(history.uses(PERIOD))
    values = {field: sorted({getattr(use, field) for use in everything}) for field in FIELDS}
    assert all(len(found) > 1 for found in values.values())
    singles = [{field: [value]} for field, found in values.items() for value in (*found[:4], found[-1], "nobody")]
    mixed = [{"user": values["user"][:5], "node": ["n2"]}, {"account": ["physics"], "app": ["app1"]}, {"user": []}]
    for filters in (*singles, *mixed):
        assert held(history.uses(PERIOD, filters)) == approx(held(chosen(everything, filters))), filters


def test_prometheus_sends_only_the_users_series(sources, monkeypatch):
    users, instant = set(), Client.instant

    def noting(*arguments, **options):
        answer = instant(*arguments, **options)
        users.update(labels.get("user") for labels, _ in answer)
        return answer

    monkeypatch.setattr(Client, "instant", noting)
    assert list(sources["prometheus"].uses(PERIOD, {"user": [ODD]}))
    assert users == {None, ODD}


def test_a_ledgers_work_for_one_user_does_not_grow_with_the_others_or_with_its_age(tmp_path, monkeypatch):
    """Counted in steps of SQLite's virtual machine."""
    steps, open_to_read = Counter(), database.open_to_read

    def counting(path) -> sqlite3.Connection:
        db = open_to_read(path)
        db.set_progress_handler(lambda: steps.update([path]), 1)
        return db

    monkeypatch.setattr(database, "open_to_read", counting)
    for others in (100, 1000):
        (tmp_path / str(others)).mkdir()
        rig = Rig(tmp_path / str(others), interval=60)
        for number, user in enumerate(["bob"] * others + ["alice"] * 10 + ["bob"] * others):
            rig.step([reading(A, 1)], census(job(number, user, A)))
        rig.store.close()
        period = Period(START + 30 * others, START + 90 * others + 600)
        history = api.connect(state_dir=tmp_path / str(others)).history
        assert len(list(history.uses(period, {"user": ["alice"]}))) == 10
    small, large = steps.values()
    assert large < 1.2 * small

"""Signing in by MUNGE, with stand-ins for its programs."""

import getpass
import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from gpuledger import api
from gpuledger.history import munge
from gpuledger.hub import schema, tokens
from gpuledger.hub.scope import Scope

from tests.portal import munge_stand_in
from tests.portal.people import client
from tests.support.daemon import answer, gpuledger, refusal
from tests.support.hub import Site

SITES_URL = "https://gpus.example.org/hub"


@pytest.fixture(autouse=True)
def programs(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", munge_stand_in.install(tmp_path / "bin")["PATH"])


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/hub.db"


def offered(hub, name, nonce="", **about):
    payload = f"{munge.PURPOSE}\n{json.dumps({'hub': name, 'nonce': nonce})}"
    with client(Authorization=f"Munge {munge_stand_in.credential(payload, **about)}") as session:
        return session.post(f"{hub.url}/api/v1/sign-in")


def test_the_commands_need_only_hub_url(url, database, hubs, tmp_path):
    site, me = Site(database, tmp_path, start=int(time.time()) - 3600), getpass.getuser()
    node = site.add("a", gpus=3)
    node.run(1, me, 0, app="train")
    node.run(2, "stranger", 1)
    site.wait(30)
    node.end(0)
    site.wait(30)
    site.pull()
    (tmp_path / "hub.yml").write_text("admins: []")
    hub = hubs(url, [], "--site", tmp_path / "hub.yml").start()
    (tmp_path / "site.yml").write_text(f"hub_url: {hub.url}\nhub_token_file: {tmp_path}/on-another-machine")
    flags = "--site", tmp_path / "site.yml"

    assert answer("job", 1, *flags)["user"] == me
    assert [row["user"] for row in answer("report", *flags)["rows"]] == [me]
    assert [subject["app"] for subject in answer("advise", *flags)["subjects"]] == ["train"]
    assert [row["state"] for row in answer("top", "--hub", hub.url, *flags)["rows"]] == ["free", "held", "free"]
    assert gpuledger("login", *flags).stdout.startswith(f"{hub.url}/sign-in/")
    assert site.rows(schema.spent_credentials) == 5
    assert "cannot read" in refusal("report", *flags, "--hub.token-file", tmp_path / "typo")

    books = api.connect(site=tmp_path / "site.yml")
    assert books.history.visible() == Scope(me).visible()
    assert tokens.revoke(database, me)
    assert books.report()["users"] == 1


def test_a_credential_works_once_among_two_hubs(postgresql, hubs, tmp_path):
    (tmp_path / "site.yml").write_text(f"hub_url: {SITES_URL}")
    url, name = postgresql.new_database(), munge.name_of(SITES_URL)
    both = [hubs(url, [], "--site", tmp_path / "site.yml").start() for _ in range(2)]
    with ThreadPoolExecutor(4) as pool:
        for nonce in "abcde":
            replies = list(pool.map(lambda hub, nonce=nonce: offered(hub, name, nonce), both * 2))
            assert sorted(reply.status_code for reply in replies) == [200, 401, 401, 401]
    token = next(reply for reply in replies if reply.ok).json()["token"]
    assert [hub.get("/api/v1/me", token).json()["user"] for hub in both] == [getpass.getuser()] * 2


def test_a_credential_that_is_for_something_else_or_spoilt_is_refused(url, hubs):
    hub = hubs(url).start()
    own = munge.name_of(hub.url)
    for name in (munge.name_of(SITES_URL), f"{hub.url} on another-machine", own.replace("127.0.0.1", "localhost")):
        assert f"only as {own}" in offered(hub, name).json()["detail"]
    for status, code, cause in ((15, 401, "expired"), (16, 401, "future"), (17, 401, "used"), (6, 503, "munged")):
        reply = offered(hub, own, status=status)
        assert reply.status_code == code and cause in reply.json()["detail"]
    assert "no user with the uid" in offered(hub, own, uid=4_000_000_123).json()["detail"]
    for payload in ("", json.dumps({"hub": own}), f"{munge.PURPOSE}\n[]"):
        with client(Authorization=f"Munge {munge_stand_in.credential(payload)}") as session:
            assert "not made for a hub" in session.post(f"{hub.url}/api/v1/sign-in").json()["detail"]
    assert offered(hub, own).ok


def test_a_hub_without_munge_asks_for_a_token(url, hubs):
    hub = hubs(url, [], "--no-munge").start()
    assert offered(hub, munge.name_of(hub.url)).status_code == 401
    assert "does not take MUNGE: give --hub.token-file" in refusal("report", "--hub", hub.url)

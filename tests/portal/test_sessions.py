"""Links, cookies, tokens, and requests from other sites."""

import getpass
import os
import pty
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from gpuledger.hub import erasure, schema, tokens
from gpuledger.hub.database import now
from gpuledger.hub.tokens import Caller
from gpuledger.simulate import slurm

from tests.portal.people import client
from tests.support.daemon import COMMAND, answer, get, gpuledger, refusal
from tests.support.waiting import free_port, until


def me(session, url):
    reply = session.get(f"{url}/api/v1/me")
    return reply.json()["user"] if reply.ok else reply.status_code


def test_a_link_signs_in_once_and_a_get_does_not_use_it_up(portal):
    link, url = gpuledger("login", *portal.source("aliceuser")).stdout.strip(), portal.hub.url
    with client() as scanner, client() as browser:
        for _ in range(2):
            assert "<code>aliceuser</code>" in scanner.get(link).text and me(scanner, url) == 401
        assert portal.hub.get("/api/v1/me", link.rpartition("/")[2]).status_code == 401
        reply = browser.post(link, allow_redirects=False)
        assert (reply.status_code, reply.headers["Location"], me(browser, url)) == (303, "/", "aliceuser")
        assert {"HttpOnly", "SameSite=lax", "Path=/"} < set(reply.headers["Set-Cookie"].split("; "))
        assert [scanner.get(link).status_code, scanner.post(link).status_code, me(scanner, url)] == [410, 410, 401]

        scanner.cookies.update(browser.cookies)
        assert "Sign out" in browser.get(f"{url}/sign-out").text and me(browser, url) == "aliceuser"
        browser.post(f"{url}/sign-out")
        assert not browser.cookies and me(scanner, url) == 401


def test_of_several_who_bring_one_link_one_gets_in(database):
    link = tokens.issue(database, Caller("alice"), tokens.LINK)
    with ThreadPoolExecutor(6) as pool:
        assert sum(map(bool, pool.map(lambda _: tokens.redeem(database, link), range(6)))) == 1


def test_nothing_works_after_its_time(portal):
    def expired(kind):
        return tokens.issue(portal.database, Caller("aliceuser"), kind, lifetime=1)

    for kind in (tokens.SCRIPT, tokens.COMMAND):
        assert "has expired" in portal.hub.get("/api/v1/me", expired(kind)).json()["detail"]
    with client() as browser:
        assert browser.post(f"{portal.hub.url}/sign-in/{expired(tokens.LINK)}").status_code == 410
    with client(Cookie=f"gpuledger_session={expired(tokens.SESSION)}") as browser:
        assert me(browser, portal.hub.url) == 401


@pytest.mark.parametrize(
    "headers",
    [
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
def test_another_sites_page_can_neither_sign_in_nor_out(portal, headers):
    url, link = portal.hub.url, portal.link("strangeruser")
    with portal.browser("aliceuser") as browser:
        for target in (link, f"{url}/sign-out", f"{url}/api/v1/history/bill"):
            assert browser.post(target, headers=headers).status_code == 403
        assert me(browser, url) == "aliceuser"
        browser.post(link, headers={"Origin": url})
        assert me(browser, url) == "strangeruser"


def test_links_and_cookies_follow_the_prefix(hubs, site, url, tmp_path):
    (tmp_path / "site.yml").write_text("hub_url: https://gpus.example.org/gpus/")
    hub = hubs(url, [], "--site", tmp_path / "site.yml").start()
    for prefix, path, headers in (
        ("/gpus", "/gpus", {"Host": "gpus.example.org"}),
        ("/gpus", "", {"Host": "gpus.example.org", "X_Forwarded_Prefix": "//evil.example.org"}),
        ("/a/b", "", {"X_Forwarded_Prefix": "/a/b", "X_Forwarded_Proto": "https"}),
    ):
        link = f"/sign-in/{tokens.issue(site.database, Caller('<b>alice'), tokens.LINK)}"
        with client(**headers) as browser:
            page = browser.get(hub.url + path + link).text
            assert f'action="{prefix}{link}"' in page and f'href="{prefix}/static/' in page and "<b>" not in page
            reply = browser.post(hub.url + path + link, allow_redirects=False)
            assert reply.headers["Location"] == f"{prefix}/"
            assert {f"Path={prefix}", "Secure"} < set(reply.headers["Set-Cookie"].split("; "))
            assert browser.get(f"{hub.url}{path}/openapi.json").json()["servers"] == [{"url": prefix}]
            assert "detail" in browser.get(f"{hub.url}{path}/api/v1/me").json()


def test_tokens_are_listed_and_withdrawn_one_by_one(hubs, site, url):
    hub = hubs(url).start()
    flags = hub.database_flags
    first, second = (
        gpuledger("hub", "token", "alice", "--name", name, "--expires", "1h", *flags).stdout.strip() for name in "ab"
    )
    with client(Authorization=f"Bearer {first}") as script, client() as browser:
        browser.post(hub.url + script.post(f"{hub.url}/api/v1/links").json()["path"])
        one, other, session = answer("hub", "tokens", "alice", *flags)["rows"]
        assert (one["name"], other["name"], session["kind"]) == ("a", "b", "session")
        assert session["expires_at"] == one["expires_at"]
        assert one["id"] in gpuledger("hub", "tokens", *flags).stdout
        with site.database.reading() as db:
            assert first[5:] not in repr(db.execute(schema.tokens.select()).all())

        assert "has no token" in refusal("hub", "revoke", "root", "--id", one["id"], *flags)
        assert "--id must be" in refusal("hub", "revoke", "alice", "--id", "", *flags, status=2)
        assert gpuledger("hub", "revoke", "alice", "--id", one["id"], *flags).stdout == "Withdrew 2 tokens.\n"
        assert (me(script, hub.url), me(browser, hub.url)) == (401, 401)
    assert hub.get("/api/v1/me", second).ok
    assert "one user's name" in refusal("hub", "token", erasure.ERASED, *flags, status=2)


def test_erasure_takes_a_users_sessions_and_links(database):
    for user in ("alice", "bob"):
        for kind in tokens.LIFETIMES:
            tokens.issue(database, Caller(user), kind)
    erasure.erase_user(database, "alice", now())
    assert [token.user for token in tokens.listed(database)] == ["bob"] * 4


def test_only_a_hub_in_a_terminal_prints_a_link_for_its_owner(hubs, tmp_path):
    assert "sign-in" not in hubs(f"sqlite:///{tmp_path}/other.db").start().log
    screen, terminal = pty.openpty()
    address = f"127.0.0.1:{free_port()}"
    command = [*COMMAND, "hub", "serve", "--state-dir", tmp_path, "--web.listen-address", address]
    with subprocess.Popen(command, stderr=terminal) as hub, closing(os.fdopen(screen)) as lines:
        os.close(terminal)
        try:
            link = next(found[0] for line in lines if (found := re.search(r"http://\S+", line)))
            until(lambda: get(link)[0] == 200)
            with client() as browser:
                browser.post(link)
                told = browser.get(f"http://{address}/api/v1/me").json()
        finally:
            hub.terminate()
    assert (told["user"], told["is_admin"]) == (getpass.getuser(), True)


def test_one_looks_as_someone_else_only_in_the_demo(hubs, site, url, tmp_path):
    def simulate(*names):
        with site.database.writing() as db:
            db.execute(schema.nodes.update().values(simulated=schema.nodes.c.name.in_(names)))

    def look_as(user, hub, **form):
        return browser.post(f"{hub.url}/look-as", {"user": user, **form}, allow_redirects=False)

    site.now = int(time.time()) - 600
    site.add("a").run(1, "alice", 0)
    site.add("b")
    site.wait(5)
    site.pull()
    simulate("a", "b")
    slurm.note_start(str(tmp_path), site.now)
    demo, real = hubs(url, [], "--demo-slurm", tmp_path).start(), hubs(url).start()
    with client() as browser:
        browser.post(f"{demo.url}/sign-in/{tokens.issue(site.database, Caller('root'), tokens.LINK)}")
        assert [look_as("alice", real).status_code, look_as("nobody", demo).status_code] == [403, 400]
        assert look_as("alice", demo, next="/jobs?a=b").headers["Location"] == "/jobs?a=b"
        assert browser.get(f"{demo.url}/api/v1/me").json() == {"user": "alice", "is_admin": False, "accounts": []}
        assert me(browser, real.url) == "root"
        simulate("a")
        assert (me(browser, demo.url), look_as("alice", demo).status_code) == ("root", 403)
        simulate("a", "b")
        assert look_as("", demo, next="//evil.example.org").headers["Location"] == "/"
        assert me(browser, demo.url) == "root"

        browser.post(f"{demo.url}/sign-in/{tokens.issue(site.database, Caller('bob'), tokens.LINK)}")
        assert look_as("alice", demo).status_code == 403

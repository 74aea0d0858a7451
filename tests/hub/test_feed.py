"""The real daemon's feed."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import requests
from gpuledger.feed import pages
from gpuledger.feed.records import TOKEN_HEADER
from gpuledger.hub.ingest import validation

from tests.support import web
from tests.support.daemon import gpuledger
from tests.support.hub_server import NODE_TOKEN
from tests.support.node import ALICE
from tests.support.waiting import until


@pytest.fixture
def config(tmp_path):
    (tmp_path / "token").write_text(f"{NODE_TOKEN}\n")
    return f"hub_token_file: {tmp_path}/token"


def ask(daemon, token=NODE_TOKEN, **parameters):
    with requests.Session() as session:
        session.trust_env = False
        return session.get(f"{daemon.url}/feed", params=parameters, headers={TOKEN_HEADER: token}, timeout=60)


def test_there_is_none_without_a_token_file(serve):
    assert [ask(daemon, token).status_code for daemon in [serve()] for token in ("", NODE_TOKEN)] == [404, 404]


def test_an_empty_token_file_opens_nothing(tmp_path):
    (tmp_path / "token").write_text("\n")
    (tmp_path / "config.yml").write_text(f"hub_token_file: {tmp_path}/token")
    done = gpuledger("serve", "--config", tmp_path / "config.yml", "--state-dir", tmp_path)
    assert done.returncode and "must hold one token" in done.stderr


def test_it_has_running_jobs_for_whoever_has_the_token(serve, config, node, driver):
    node.slurm_task(11, 100, ALICE, gpus="0")
    driver.cards[0].start(100)
    daemon = serve(config=config)
    daemon.when(lambda scrape: scrape.total("job_gpu_seconds_total"))
    assert [ask(daemon, token).status_code for token in ("", "wrong", NODE_TOKEN[:-1], "\xe9")] == [403] * 4
    assert ask(daemon, version=2).status_code == 400

    reply = ask(daemon, version=1, cursor="nonsense' OR 1")
    page = validation.parsed(reply.content)
    assert reply.headers["Content-Encoding"] == "gzip"
    assert [(run.jobid, run.uid, run.is_running) for run in page.runs] == [("11", ALICE, True)]
    assert not page.more and any(span.is_open and span.uses for span in page.spans)


def test_pages_follow_one_another_and_then_give_only_what_is_new(site):
    node = site.add("a")
    node.run(1, "alice", 0)
    site.wait(62)
    whole, taken = node.page(), site.pull(size=5)
    assert [page.more for page in taken] == [True] * (len(taken) - 1) + [False] and len(taken) > 4
    assert sorted(span for page in taken for span in page.spans) == sorted(whole.spans)
    assert all(span.is_open for span in node.page(taken[-1].cursor).spans)


def test_a_page_of_very_many_jobs_is_shorter(site, monkeypatch):
    monkeypatch.setattr(pages, "_MOST_HOLDINGS", 10)
    node = site.add("a", gpus=1)
    for number in range(60):
        node.run(number, "alice", 0)
        site.wait(1)
    assert max(len(page.holdings) for page in site.pull()) <= 10
    assert site.held_minutes() == {"alice": 60}


def test_it_is_behind_the_nodes_tls_and_password(prepare, configure, config, tmp_path):
    path = configure(tls_server_config=web.TLS, basic_auth_users={"hub": web.HASH})
    daemon = prepare("--web.config.file", path, config=config).launch()
    url, token = f"https://{daemon.address}/feed", {TOKEN_HEADER: NODE_TOKEN}
    until(lambda: web.status(url, tmp_path, auth=("hub", "secret"), headers=token) == 200)
    assert web.status(url, tmp_path, headers=token) == 401
    assert web.status(url, tmp_path, auth=("hub", "secret")) == 403


def test_scrapes_and_commits_go_on_under_readers(serve, config, tmp_path):
    daemon = serve(config=config)
    first = validation.parsed(until(lambda: (reply := ask(daemon)).ok and reply).content)
    with closing(sqlite3.connect(tmp_path / "state/ledger.db")) as reader, ThreadPoolExecutor(8) as pool:
        reader.execute("BEGIN")  # as a page that takes for ever
        reader.execute("SELECT count(*) FROM gpu_spans").fetchone()
        replies = pool.map(lambda _: ask(daemon).status_code, range(200))
        assert daemon.watch().seconds >= 1 and set(replies) == {200}
        assert validation.parsed(ask(daemon).content).until >= first.until + 1_000_000

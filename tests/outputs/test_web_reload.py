"""The web config changes under a running daemon."""

import os
import signal

import bcrypt
import pytest
import requests
from gpuledger.outputs.web_auth import WebAuth
from gpuledger.outputs.web_reload import ConfigReloader

from tests.support.daemon import children, get
from tests.support.waiting import until
from tests.support.web import HASH, MUTUAL, TLS, ask, basic, connect, launch, status

KEPT = "keeping the web config as it was"


def test_an_emptied_config_keeps_tls_and_the_password_until_a_restart(configure, prepare, tmp_path):
    daemon = launch(prepare, configure(tls_server_config=TLS, basic_auth_users={"prom": HASH}))
    url, file = f"https://{daemon.address}/-/healthy", tmp_path / "web.yml"
    halves = file.read_text().partition("basic_auth_users:")
    broken = (None, halves[0], halves[0] + halves[1], halves[1] + halves[2], "\0" * 99, "{}", "# nothing\n", "")
    for count, text in enumerate(broken, 1):
        file.unlink() if text is None else file.write_text(text)
        assert [status(url, tmp_path, auth=auth) for auth in (("prom", "secret"), None)] == [200, 401]
        assert get(daemon.url) == (None, "")
        assert daemon.log.count(KEPT) >= count
    assert "would turn off TLS, passwords; if that is meant, restart" in daemon.log
    assert "warning" not in daemon.log
    daemon.stop()
    assert "anyone who can connect is served" in daemon.start().log


@pytest.mark.parametrize("order", [list, reversed])
def test_no_beginning_of_the_file_lets_anyone_more_in(order, configure, tmp_path):
    tls = MUTUAL | {"client_allowed_sans": ["prometheus.test"], "min_version": "TLS13"}
    path = configure(**dict(order([("tls_server_config", tls), ("basic_auth_users", {"prom": HASH})])))
    file, whole = ConfigReloader(path), (tmp_path / "web.yml").read_text()
    before = file.config
    for length in range(len(whole)):
        (tmp_path / "web.yml").write_text(whole[:length])
        config = file.refresh()
        assert (config.hashes, config.tls_terms) == (before.hashes, before.tls_terms), whole[:length]


def test_a_removed_or_changed_password_ends_on_an_open_connection(configure, prepare, tmp_path):
    daemon = launch(prepare, configure(tls_server_config=TLS, basic_auth_users={"prom": HASH, "old": HASH}))
    with connect(daemon.address, tmp_path) as connection:
        assert [ask(connection, user=user) for user in ("prom", "old")] == [200, 200]
        configure(tls_server_config=TLS, basic_auth_users={"prom": HASH})
        assert [ask(connection, user=user) for user in ("old", "prom")] == [401, 200]
        configure(tls_server_config=TLS, basic_auth_users={"prom": bcrypt.hashpw(b"new", bcrypt.gensalt(4)).decode()})
        assert [ask(connection, password) for password in ("secret", "new")] == [401, 200]


def test_an_open_connection_ends_when_its_handshake_would_no_longer_do(configure, prepare, tmp_path):
    daemon = launch(prepare, configure())
    with connect(daemon.address) as plain:
        assert ask(plain) == 200
        configure(tls_server_config=MUTUAL | {"client_allowed_sans": ["prometheus.test", "other.test"]})
        assert ask(plain) is None
    with connect(daemon.address, tmp_path, "neighbour") as neighbour:
        assert ask(neighbour) == 200
        configure(tls_server_config=MUTUAL | {"client_allowed_sans": ["prometheus.test"]})
        assert ask(neighbour) is None
    with connect(daemon.address, tmp_path, "client") as client:
        assert ask(client) == 200


def test_a_new_books_process_keeps_the_last_good_settings_and_names_its_realm(configure, prepare, tmp_path):
    daemon = launch(prepare, configure(basic_auth_users={"old": HASH}))
    url = f"{daemon.url}/-/healthy"
    configure(basic_auth_users={"new": HASH})
    assert status(url, tmp_path, auth=("new", "secret")) == 200
    (tmp_path / "web.yml").write_text("")
    os.kill(children(daemon.process.pid)["gpul-books"], signal.SIGKILL)
    until(lambda: daemon.log.count("serving on") == 2)
    assert [status(url, tmp_path, auth=(user, "secret")) for user in ("old", "new")] == [401, 200]
    with requests.Session() as session:
        session.trust_env = False
        assert session.get(url).headers["WWW-Authenticate"] == 'Basic realm="gpuledger"'


def test_a_key_that_cannot_be_read_again_does_not_keep_a_password_alive(configure, tmp_path):
    guard = WebAuth(configure(tls_server_config=TLS, basic_auth_users={"old": HASH}))
    (tmp_path / "server.key").unlink()
    configure(tls_server_config=TLS, basic_auth_users={"new": HASH})
    assert [guard.admits(basic("secret", user)) for user in ("old", "new")] == [False, True]


def test_a_config_that_came_before_its_certificate_applies_once_that_is_there(configure, tmp_path, caplog):
    file = ConfigReloader(configure(basic_auth_users={"prom": HASH}))
    configure(tls_server_config=TLS | {"cert_file": "late.crt"}, basic_auth_users={"prom": HASH})
    assert not file.refresh().tls and not file.refresh().tls
    assert caplog.text.count(KEPT) == 1
    (tmp_path / "server.crt").rename(tmp_path / "late.crt")
    assert file.refresh().tls


def test_an_empty_section_is_warned_of_at_start(configure, caplog):
    WebAuth(configure(tls_server_config=TLS, basic_auth_users=None))
    assert "has nothing under basic_auth_users" in caplog.text

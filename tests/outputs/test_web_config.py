import socket
from contextlib import ExitStack

import pytest
from gpuledger.common.errors import Problem
from gpuledger.outputs import web_config
from gpuledger.outputs.web import MAX_CONNECTIONS

from scripts import servers
from tests.support.daemon import get
from tests.support.waiting import until
from tests.support.web import HASH, MUTUAL, TLS, launch, status


@pytest.mark.parametrize("mode", ["tls", "client certificate", "password"])
def test_prometheus_scrapes_through_each_mode_and_wrong_credentials_get_nothing(mode, configure, prepare, tmp_path):
    def pair(name):
        return str(tmp_path / f"{name}.crt"), str(tmp_path / f"{name}.key")

    tls = {"ca_file": str(tmp_path / "ca.crt")}
    config, scrape, right, wrong = {"tls_server_config": TLS}, {"scheme": "https", "tls_config": tls}, {}, []
    if mode == "client certificate":
        config["tls_server_config"] = MUTUAL | {"client_allowed_sans": ["prometheus.test"]}
        tls["cert_file"], tls["key_file"] = pair("client")
        right, wrong = {"cert": pair("client")}, [{}, {"cert": pair("stranger")}, {"cert": pair("neighbour")}]
    elif mode == "password":
        config["basic_auth_users"] = {"prom": HASH}
        scrape["basic_auth"] = {"username": "prom", "password": "secret"}
        right = {"auth": ("prom", "secret")}
        wrong = [{}, {"auth": ("prom", "x" * 99)}, {"auth": ("x", "secret")}, {"headers": {"Authorization": "Basic é"}}]
    daemon = launch(prepare, configure(**config))
    with servers.prometheus(tmp_path / "prom", servers.scraping(daemon.address, **scrape)) as prometheus:
        assert until(lambda: prometheus.query("sum(gpuledger_gpu_up)")) == {(): 2}
    for path in ("/", "/metrics"):
        url = f"https://{daemon.address}{path}"
        assert status(url, tmp_path, **right) == 200
        assert all(status(url, tmp_path, **options) in (None, 401) for options in wrong)
        assert get(daemon.url + path) == (None, "")


def test_stalled_handshakes_cannot_starve_a_scrape_and_a_new_password_needs_no_restart(configure, prepare, tmp_path):
    daemon = launch(prepare, configure(tls_server_config=TLS, basic_auth_users={"old": HASH}))
    url = f"https://{daemon.address}/-/healthy"
    with ExitStack() as clients:
        for _ in range(3 * MAX_CONNECTIONS):
            clients.enter_context(socket.create_connection(daemon.address.split(":"))).sendall(b"\x16\x03")
        assert status(url, tmp_path, auth=("old", "secret")) == 200
    configure(tls_server_config=TLS, basic_auth_users={"new": HASH})
    assert [status(url, tmp_path, auth=(user, "secret")) for user in ("old", "new")] == [401, 200]
    configure(nonsense=1)
    assert [status(url, tmp_path, auth=(user, "secret")) for user in ("old", "new")] == [401, 200]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"rate_limit": {"burst": 1}}, "rate_limit is not supported"),
        ({"tls_server_config": TLS | {"curve_preferences": ["X25519"]}}, "curve_preferences is not supported"),
        ({"tls_server_config": TLS | {"client_auth_type": "RequestClientCert"}}, "one of NoClientCert"),
        ({"tls_server_config": TLS | {"client_ca_file": "ca.crt"}}, "go together"),
        ({"tls_server_config": TLS | {"key_file": "client.key"}}, "does not match"),
        ({"tls_server_config": TLS | {"key_file": "absent"}}, "cannot read .*absent"),
        ({"tls_server_config": TLS | {"key_file": "web.yml"}}, "not PEM"),
        ({"tls_server_config": {"cert_file": "server.crt"}}, "both cert_file and key_file"),
        ({"http_server_config": {"http2": True}}, "only HTTP/1.1"),
        ({"basic_auth_user": {}}, "did you mean 'basic_auth_users'"),
        ({"basic_auth_users": {"prom": "secret"}}, "bcrypt hash"),
    ],
)
def test_what_is_wrong_or_unsupported_is_an_error(config, cause, configure):
    with pytest.raises(Problem, match=cause):
        web_config.load(configure(**config))

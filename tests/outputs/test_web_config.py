import json
import socket
from contextlib import ExitStack

import bcrypt
import pytest
import requests
import trustme
import yaml
from gpuledger.common.errors import Problem
from gpuledger.outputs import web_config
from gpuledger.outputs.web import MAX_CONNECTIONS

from scripts import servers
from tests.support.daemon import get
from tests.support.node import ALICE
from tests.support.waiting import until

HASH = bcrypt.hashpw(b"secret", bcrypt.gensalt(4)).decode().replace("$2b$", "$2y$")
TLS = {"cert_file": "server.crt", "key_file": "server.key"}
MUTUAL = TLS | {"client_ca_file": "ca.crt", "client_auth_type": "RequireAndVerifyClientCert"}


@pytest.fixture
def configure(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.crt")
    for name, issued in {
        "server": authority.issue_cert("127.0.0.1"),
        "client": authority.issue_cert("prometheus.test"),
        "neighbour": authority.issue_cert("other.test"),
        "stranger": trustme.CA().issue_cert("prometheus.test"),
    }.items():
        issued.cert_chain_pems[0].write_to_path(tmp_path / f"{name}.crt")
        issued.private_key_pem.write_to_path(tmp_path / f"{name}.key")

    def write(**config):
        (tmp_path / "web.yml").write_text(yaml.dump(config))
        return str(tmp_path / "web.yml")

    return write


def status(url, directory, **options):
    """None where the connection is refused or dropped."""
    with requests.Session() as session:
        session.trust_env = False
        try:
            return session.get(url, verify=str(directory / "ca.crt"), timeout=30, **options).status_code
        except requests.ConnectionError:
            return None


def launch(prepare, path):
    daemon = prepare("--web.config.file", path).launch()
    until(lambda: "serving on" in daemon.log)
    return daemon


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


def test_pseudonyms_are_stable_depend_on_the_key_and_leave_no_name(driver, node, serve, tmp_path):
    node.slurm_task(11, 100, ALICE, gpus="0", env={"SLURM_JOB_ACCOUNT": str(ALICE)})
    names = []
    with socket.socket(type=socket.SOCK_DGRAM) as gmond:
        gmond.bind(("127.0.0.1", 0))
        gmond.settimeout(60)
        flags = ("--compat", "jobstats", "--compat", "dcgm", "--ganglia", f"127.0.0.1:{gmond.getsockname()[1]}")
        for key in ("a" * 32, "a" * 32 + "\n", "b" * 32):
            (tmp_path / "key").write_text(key)
            daemon = serve(*flags, config=f"pseudonym_key_file: {tmp_path}/key")
            scrape = daemon.when(lambda scrape: scrape.holdings())
            ((name,),) = scrape.labels("user_dormant_seconds_total", "user")
            names.append(name)
            page = get(daemon.url)[1]
            while name.encode() not in (datagram := gmond.recv(1500)):
                assert str(ALICE).encode() not in datagram
            assert name in page and str(ALICE) not in page + json.dumps([s.labels for s in scrape.samples])
            assert not scrape.select("nvidia_gpu_jobUid")
            daemon.stop()
    assert names[0] == names[1] != names[2]

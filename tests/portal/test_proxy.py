"""A reverse proxy's word on who asks, and the shipped set-up behind real Apache."""

import base64
import hashlib
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from scripts import tools
from scripts.servers import REPOSITORY
from tests.portal.people import client
from tests.support import web
from tests.support.daemon import get, refusal
from tests.support.waiting import free_port, until

SECRET = "a-secret-that-is-long-enough"
HEADER = "--proxy.user-header", "X-Remote-User"
NOBODY = 65534
_MODULES = "mpm_event alias auth_basic authn_core authn_file authz_core authz_user headers proxy proxy_http"


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/hub.db"


@pytest.fixture
def folder():
    """With a short path, as a socket needs, and as tmpfiles.conf makes it. Apache will not stay root."""
    with tempfile.TemporaryDirectory() as path:
        os.chown(path, -1, -1 if os.geteuid() else NOBODY)
        os.chmod(path, 0o2750)
        yield Path(path)


def who(hub, **headers):
    with client(**headers) as session:
        reply = session.get(f"{hub.url}/api/v1/me")
    return reply.json()["user"] if reply.ok else reply.status_code


def test_the_header_counts_only_with_the_secret(url, hubs, tmp_path):
    (tmp_path / "secret").write_text(f"{SECRET}\n")
    plain, hub = hubs(url).start(), hubs(url, [], *HEADER, "--proxy.secret-file", tmp_path / "secret").start()
    assert who(plain, X_Remote_User="root", X_Gpuledger_Proxy_Secret=SECRET) == 401
    assert who(hub, X_Remote_User="root") == 401
    for wrong in ("", SECRET[:-1], "é"):
        assert who(hub, X_Remote_User="root", X_Gpuledger_Proxy_Secret=wrong) == 401
    for name in ("", "(erased)", "(null)", "root, alice"):
        assert who(hub, X_Remote_User=name, X_Gpuledger_Proxy_Secret=SECRET) == 401
    assert who(hub, X_Remote_User="åse".encode(), X_Gpuledger_Proxy_Secret=SECRET) == "åse"


def test_the_socket_is_plain_beside_tls_and_private_unless_its_folder_has_a_group(url, hubs, folder, configure):
    folder.chmod(0o750)
    flags = *HEADER, "--proxy.socket", folder / "hub.sock", "--web.config.file", configure(tls_server_config=web.TLS)
    hub = hubs(url, [], *flags)
    for _ in range(2):  # the second start finds the socket of the first
        hub.launch()
        with httpx.Client(transport=httpx.HTTPTransport(uds=str(folder / "hub.sock"), retries=12), timeout=60) as proxy:
            me = "http://hub/api/v1/me"
            assert proxy.get(me, headers={"X-Remote-User": "alice"}).json()["user"] == "alice"
            assert proxy.get(me, headers=[("X-Remote-User", name) for name in ("root", "alice")]).status_code == 401
            assert proxy.get(me).status_code == 401
        assert (folder / "hub.sock").stat().st_mode & 0o777 == 0o600
        hub.kill()


def test_a_proxy_that_anyone_could_pose_as_is_refused(url, tmp_path):
    (tmp_path / "short").write_text("secret")
    serve = "hub", "serve", "--database", url, "--web.listen-address", f"127.0.0.1:{free_port()}"
    assert "anyone can send a header" in refusal(*serve, *HEADER, status=2)
    assert "needs --proxy.user-header" in refusal(*serve, "--proxy.socket", tmp_path / "s", status=2)
    assert "at least 20 characters" in refusal(*serve, *HEADER, "--proxy.secret-file", tmp_path / "short")
    assert "cannot listen on" in refusal(*serve, *HEADER, "--proxy.socket", tmp_path / "short")
    assert (tmp_path / "short").read_text() == "secret"


@contextmanager
def apache(folder, auth):
    """Yields the portal's URL."""
    program, address = tools.find("apache2"), f"127.0.0.1:{free_port()}"
    modules = ("/" if shutil.which("apache2") else tools.ROOT) / Path("usr/lib/apache2/modules")
    shipped = (REPOSITORY / "deploy/apache/gpuledger.conf").read_text().replace("#RequestHeader", "RequestHeader")
    (folder / "apache-auth.conf").write_text(auth)
    lines = [
        *(f"LoadModule {name}_module {modules}/mod_{name}.so" for name in _MODULES.split()),
        *(f"Listen {address}", "ServerName 127.0.0.1", "PidFile pid", "ErrorLog log", "DefaultRuntimeDir ."),
        *(f"User #{NOBODY}", f"Group #{NOBODY}", f"DocumentRoot {folder}", f"<VirtualHost {address}>"),
        shipped.replace("/etc/gpuledger", str(folder)).replace("/run/gpuledger-proxy", str(folder)),
        "</VirtualHost>",
    ]
    (folder / "apache.conf").write_text("\n".join(lines))
    with subprocess.Popen([program, "-d", folder, "-f", "apache.conf", "-DFOREGROUND"], start_new_session=True) as own:
        try:
            until(lambda: own.poll() is not None or get(f"http://{address}/")[0])
            assert own.poll() is None
            yield f"http://{address}/gpuledger"
        finally:
            own.terminate()


def test_behind_apache(url, hubs, folder):
    hub = hubs(url, [], *HEADER, "--proxy.socket", folder / "hub.sock").start()
    digest = base64.b64encode(hashlib.sha1(b"password").digest()).decode()
    users = "alice", "bob@example.org", "root@elsewhere.org"
    (folder / "users").write_text("".join(f"{user}:{{SHA}}{digest}\n" for user in users))
    (folder / "users").chmod(0o644)
    auth = f"AuthType Basic\nAuthName site\nAuthUserFile {folder}/users\nRequire valid-user\n"
    with apache(folder, auth) as portal, client(X_Remote_User="root", X_Forwarded_Prefix="/other") as browser:
        assert browser.get(f"{portal}/api/v1/me").status_code == 401
        found = [browser.get(f"{portal}/api/v1/me", auth=(user, "password")).json() for user in users]
        assert [me["user"] for me in found] == ["alice", "bob", "root@elsewhere.org"]
        assert not any(me["is_admin"] for me in found)

        browser.auth = "alice", "password"
        page = browser.get(f"{portal}/sign-out")
        assert 'action="/gpuledger/sign-out"' in page.text and "default-src" in page.headers["Content-Security-Policy"]
        assert browser.get(portal, allow_redirects=False).headers["Location"] == f"{portal}/"
        assert browser.get(f"{portal}/metrics").status_code == 403
        origins = portal.removesuffix("/gpuledger"), "http://elsewhere.example.org"
        replies = (browser.post(f"{portal}/api/v1/history/seats", json={}, headers={"Origin": own}) for own in origins)
        assert [reply.status_code for reply in replies] == [200, 403]
    with apache(folder, "") as portal, client(X_Remote_User="root") as browser:
        assert "does not name one user" in browser.get(f"{portal}/api/v1/me").json()["detail"]
    assert who(hub, X_Remote_User="root") == 401

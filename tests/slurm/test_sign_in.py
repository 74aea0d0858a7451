"""Users of the guest ask the packaged hub, which knows them through the real munged and slurmdbd."""

import json
import shlex
from pathlib import Path

import pytest

from tests.slurm.guest import DEPLOY, cancel_all, sbatch, sh, until

URL, SOCKET = "http://127.0.0.1:19401", "/run/gpuledger-proxy/hub.sock"
FLAGS = f"--poll-interval 3 --proxy.user-header X-Remote-User --proxy.socket {SOCKET}"
ACCOUNTS = """
sacctmgr -i add account science
sacctmgr -i add account optics parent=science
sacctmgr -i add user alice,bob account=optics
"""


@pytest.fixture
def serving(accounting, hub, service, node_defaults):
    sh("systemctl stop gpuledger-hub gpuledger; rm -rf /var/lib/gpuledger-hub/* /var/lib/gpuledger/*")
    Path("/etc/gpuledger/site.yml").write_text(f"hub_url: {URL}\nhub_token_file: /etc/gpuledger/roots-token")
    sh("install -m 600 /dev/null /etc/gpuledger/roots-token")
    Path("/etc/gpuledger/targets.yml").write_text("- targets: ['127.0.0.1:19400']")
    Path("/etc/gpuledger/config.yml").write_text("hub_token_file: /etc/gpuledger/hub-token")
    node_defaults.write_text('ARGS="--config /etc/gpuledger/config.yml"')
    defaults = Path("/etc/default/gpuledger-hub")
    before = defaults.read_text()
    defaults.write_text(f'ARGS="--targets /etc/gpuledger/targets.yml {FLAGS}"')
    sh(f"systemd-tmpfiles --create {DEPLOY}/apache/tmpfiles.conf; systemctl start gpuledger-hub")
    service.restart()
    sh(ACCOUNTS)
    hub.wait_until_ready()
    yield hub
    cancel_all()
    sh("systemctl stop gpuledger-hub; rm /etc/gpuledger/site.yml")
    defaults.write_text(before)


def credential(user, hub=f"{URL} on node1", options="-u gpuledger-hub"):
    payload = f"gpuledger hub sign-in\n{json.dumps({'hub': hub, 'nonce': sh('date +%N')})}"
    return sh(f"munge {options} -s {shlex.quote(payload)}", user)


def signed_in(credential):
    return json.loads(sh(f"curl -s -X POST -H 'Authorization: Munge {credential}' {URL}/api/v1/sign-in"))


def through_the_socket(user, path, by="www-data"):
    return json.loads(sh(f"curl -s --unix-socket {SOCKET} -H 'X-Remote-User: {user}' http://hub/api/v1/{path}", by))


def test_users_sign_in_by_munge_and_see_their_own(serving):
    jobs = {user: sbatch(user, "-A optics --gres=gpu:1") for user in ("alice", "bob")}
    until(lambda: through_the_socket("root", "jobs")["total"] == 2)
    sh(f"! curl -s --unix-socket {SOCKET} http://hub/-/healthy", "alice")

    assert json.loads(sh(f"gpuledger job {jobs['alice']} --format json", "alice"))["user"] == "alice"
    assert "shows you only the jobs of alice" in sh(f"! gpuledger job {jobs['bob']} 2>&1", "alice")
    assert [row["user"] for row in json.loads(sh("gpuledger report --format json", "bob"))["rows"]] == ["bob"]
    assert "<code>bob</code>" in sh('curl -s "$(gpuledger login)"', "bob")

    once = credential("alice")
    assert "Unauthorized credential" in sh(f"! echo {once} | unmunge 2>&1", "slurm")
    assert "token" in signed_in(once) and "has been used" in signed_in(once)["detail"]
    assert "only as" in signed_in(credential("alice", "https://another:443"))["detail"]
    assert "not made for a hub" in signed_in(sh("munge -n", "alice"))["detail"]
    assert "Unauthorized" in signed_in(credential("alice", options="-u slurm"))["detail"]
    assert "MUNGE refuses" in signed_in("MUNGE:AAAA:")["detail"]

    sh("sacctmgr -i add coordinator account=science names=bob")
    until(lambda: through_the_socket("bob", "me")["accounts"] == ["optics", "science"])
    assert [through_the_socket(user, "jobs")["total"] for user in jobs] == [1, 2]
    sh("sacctmgr -i remove coordinator account=science names=bob")
    until(lambda: not through_the_socket("bob", "me")["accounts"])

"""The hub's service on Debian's PostgreSQL, set up with the lines of docs/hub-install.md."""

from pathlib import Path

from tests.slurm.guest import DEPLOY, sh, until
from tests.slurm.hub import PACKAGE, Hub, follow


def test_the_service_reaches_postgresql_by_its_users_name_and_by_a_password(installed):
    sh(f"dpkg -i {PACKAGE}")
    sh("echo 'hub_token_file: /etc/gpuledger/hub-token' >/etc/gpuledger/config.yml")
    Path("/etc/default/gpuledger").write_text('ARGS="--config /etc/gpuledger/config.yml"')
    installed.restart()
    sh(f"{DEPLOY}/prometheus/targets-from-sinfo /etc/gpuledger/targets.yml")
    until(lambda: "accepting" in sh("pg_isready || true"))
    follow("createuser")
    token, hub = follow("runuser -u gpuledger-hub"), Hub(19401)

    sh("""psql -c "ALTER ROLE \\"gpuledger-hub\\" PASSWORD 'secret'" """, "postgres")
    sh("echo '*:*:*:*:secret' | install -m 600 /dev/stdin /var/lib/gpuledger-hub/.pgpass")
    for url in ("postgresql:///gpuledger", "postgresql://gpuledger-hub@127.0.0.1/gpuledger?sslmode=require"):
        flags = f"--targets /etc/gpuledger/targets.yml --poll-interval 5 --database {url}"
        Path("/etc/default/gpuledger-hub").write_text(f'ARGS="{flags}"')
        sh("systemctl restart gpuledger-hub")
        try:
            hub.wait_until_fresh()
        finally:
            print(sh("journalctl -u gpuledger-hub -o cat"))
        assert "node1" in sh(f"curl -f -H 'Authorization: Bearer {token}' {hub.url}/api/v1/nodes")


def test_an_upgrade_restarts_it_and_a_purge_leaves_the_secret():
    """It follows the test above. Installing is too slow in a guest to be repeated in CI."""
    hub, secret = Hub(19401), Path("/etc/gpuledger/hub-token").read_text()
    pid = sh("systemctl show -P MainPID gpuledger-hub")
    sh(f"dpkg -i {PACKAGE}")
    hub.wait_until_fresh()
    assert sh("systemctl show -P MainPID gpuledger-hub") != pid
    sh("dpkg --purge gpuledger-hub")
    assert not Path("/usr/lib/gpuledger-hub").exists()
    assert Path("/etc/gpuledger/hub-token").read_text() == secret
    assert "gpuledger-hub for Python 3." in sh("! gpuledger hub nodes 2>&1")

"""The hub's package, set up with the lines of docs/hub-install.md, beside the node's service."""

import json
import shutil
from pathlib import Path

from pytest import approx

from tests.slurm.guest import DEPLOY, DROP_INS, cancel_all, held, sbatch, sh, until
from tests.slurm.hub import OTHER_PACKAGES, documented, follow

ASSETS = "/etc/gpuledger/assets/deploy/prometheus"


def hours(command):
    rows = json.loads(sh(f"{command} --since 1d --by job --format json"))["rows"]
    return {row["job"]: row["allocated_hours"] for row in rows}


def test_it_starts_with_no_set_up_and_refuses_another_python(hub):
    hub.wait_until_ready()
    assert sh("systemctl is-enabled gpuledger-hub") == "enabled"
    assert sh("stat -c '%U %a' /etc/gpuledger/hub-token /var/lib/gpuledger-hub") == "root 600\ngpuledger-hub 770"
    assert sh("stat -c %a /var/lib/gpuledger-hub/hub.db") == "600"  # until `hub enforce` needs it
    sh("systemd-analyze security --threshold=15 gpuledger-hub")
    for other in OTHER_PACKAGES.values():
        assert "gpuledger-hub pre-depends on python3" in sh(f"! dpkg -i {other} 2>&1")
    assert sh("dpkg-query -Wf '${Status}' gpuledger-hub") == "install ok installed"
    assert "use sudo" in sh("! gpuledger hub nodes 2>&1", "alice")


def test_from_certificates_to_a_report_and_back_from_a_backup(hub, service, node_defaults):
    first = sbatch("alice", "--gres=gpu:2")
    service.holds(held(first, "alice"))
    cancel_all()
    service.holds(set())

    certificates = documented("for node in").replace("gpu1 gpu2", "127.0.0.1").replace("DNS:", "IP:")
    sh(f"set -e; cd $(mktemp -d)\n{documented('keyCertSign')}\n{certificates}\ncp 127.0.0.1.* /etc/gpuledger")
    sh("cd /etc/gpuledger && mv 127.0.0.1.crt node.crt && mv 127.0.0.1.key node.key")
    follow("chmod 600 hub-token")
    node_defaults.write_text(documented("--web.config.file"))
    sh("systemctl restart gpuledger")
    sh(f"{DEPLOY}/prometheus/targets-from-sinfo {ASSETS}/targets/cluster.yml")
    sh("""sed -i '$s/^#//; $s/"$/ --poll-interval 5"/' /etc/default/gpuledger-hub""")
    assert documented("--targets").rstrip('"') in Path("/etc/default/gpuledger-hub").read_text()
    follow("systemctl restart gpuledger-hub")
    hub.wait_until_fresh()
    assert hours(documented("report --hub"))[first] == approx(hours("gpuledger report")[first], abs=1e-9)

    follow("hub backup")
    second = sbatch("bob", "--gres=gpu:1")
    metrics = "curl -sf --cacert /etc/gpuledger/ca.crt https://127.0.0.1:19400/metrics"
    until(lambda: f'jobid="{second}"' in sh(metrics))
    cancel_all()
    until(lambda: "gpuledger_job_gpu_info{" not in sh(metrics))
    assert "for node1" in sh("gpuledger hub import /var/lib/gpuledger/ledger.db")
    assert sh("stat -c %U /var/lib/gpuledger-hub/* | uniq") == "gpuledger-hub"
    follow("systemctl stop gpuledger-hub")
    hub.wait_until_fresh()
    in_ledger = hours("gpuledger report")
    assert in_ledger[first] and in_ledger[second]
    assert hours(documented("report --hub")) == approx(in_ledger, abs=1e-9)


def test_root_may_make_the_database(hub):
    sh("systemctl stop gpuledger-hub; rm /var/lib/gpuledger-hub/*")
    token = sh("gpuledger hub token root --admin")
    sh("systemctl start gpuledger-hub")
    hub.wait_until_ready()
    sh(f"curl -f -H 'Authorization: Bearer {token}' {hub.url}/api/v1/nodes")


def test_a_node_with_no_capabilities_gets_the_token_from_systemd(hub, service, node_defaults):
    drop_in = shutil.copy(DEPLOY / "systemd/no-capabilities.conf", DROP_INS / "credential.conf")
    sh(f"echo LoadCredential=hub-token:/etc/gpuledger/hub-token >>{drop_in}")
    sh("echo 'hub_token_file: /run/credentials/gpuledger.service/hub-token' >/etc/gpuledger/config.yml")
    node_defaults.write_text('ARGS="--config /etc/gpuledger/config.yml"')
    service.restart()
    sh(f'curl -f -H "X-Gpuledger-Token: $(cat /etc/gpuledger/hub-token)" "{service.url}/feed?version=1&cursor="')

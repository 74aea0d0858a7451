"""deploy/ansible, run by Debian's Ansible on one host that is a node of release 0.1.0, the hub and the monitor."""

import json
import os
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.slurm.guest import DEPLOY, DROP_INS, cancel_all, held, sbatch, sh, until
from tests.support.daemon import Exporter, get
from tests.support.scrape import Scrape

SECRETS, WRITTEN = Path("/root/gpuledger-secrets"), "/etc/gpuledger/ansible"
ADMINS_FLAGS = "--interval 2 --config /etc/gpuledger/ours.yml"
IMPOSTOR = "127.0.0.2"
"""It is in the inventory and is never set up. The daemon answers there too, with node1's certificate."""
INVENTORY = f"""
all:
  vars:
    ansible_connection: local
    ansible_become: false
    ansible_pipelining: true
    ansible_python_interpreter: /usr/bin/python3
    gpuledger_cluster: testbed
    gpuledger_version: "0.*"
    gpuledger_hub_args: --poll-interval 10
    gpuledger_site: {{admin_addresses: [ops@example.org]}}
  children:
    gpuledger_nodes: {{hosts: {{node1: , gpu2: {{gpuledger_address: {IMPOSTOR}}}}}}}
    gpuledger_hub: {{hosts: {{node1: }}}}
    gpuledger_monitor: {{hosts: {{node1: }}}}
"""


class Rollout(NamedTuple):
    job: str
    before: Scrape
    log: str


def play(*options):
    started = time.monotonic()
    command = ["ansible-playbook", "-i", "/root/inventory.yml", DEPLOY / "ansible/playbook.yml", "-l", "node1"]
    done = subprocess.run([*command, *options], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    print(f"{done.stdout}{done.stderr}The playbook took {time.monotonic() - started:.0f} s.")
    assert done.returncode == 0, sh("journalctl -n 60 -o cat -u 'gpuledger*' -u 'prometheus*'")
    return done.stdout + done.stderr


def from_node(certificate):
    return f"curl -sSf --cacert {SECRETS}/ca.crt {certificate} https://node1:19400/metrics"


def as_host(name):
    return f"--cert {SECRETS}/{name}.crt --key {SECRETS}/{name}.key"


def from_prometheus(path):
    until(lambda: get("http://127.0.0.1:9090/-/ready")[0] == 200)
    return json.loads(get(f"http://127.0.0.1:9090/api/v1/{path}")[1])["data"]


@pytest.fixture(scope="module")
def rollout(driver):
    DROP_INS.mkdir()
    variables = (f"Environment={k}={v}\n" for k, v in driver.environment.items() if k != "FAKE_NVML_CALLS")
    (DROP_INS / "fake-driver.conf").write_text("[Service]\n" + "".join(variables))
    sh("systemctl stop prometheus prometheus-alertmanager; dpkg -i /opt/payload/old/gpuledger_0.1.0_*.deb")
    Path("/etc/gpuledger/ours.yml").write_text("keep_finished_jobs: 2h\n")
    Path("/etc/default/gpuledger").write_text(f'# Ours.\nARGS="{ADMINS_FLAGS}"\n')
    Path("/etc/default/prometheus").write_text('ARGS="--storage.tsdb.retention.time=5y"\n')
    sh("echo 'idle_after: 3h' >>/etc/gpuledger/site.yml; systemctl restart gpuledger")
    old = Exporter(19400)
    until(lambda: get(f"{old.url}/-/ready")[0] == 200)
    job = sbatch("alice", "--gres=gpu:2")
    holdings = held(job, "alice")
    until(lambda: old.scrape().holdings() == holdings and old.scrape().total("job_gpu_seconds_total", jobid=job) > 10)
    cancel_all()
    until(lambda: not old.scrape().holdings())
    before = old.scrape()
    Path("/root/inventory.yml").write_text(INVENTORY)
    # As under a strict root: every file that a service reads needs its mode from the role.
    umask = os.umask(0o077)
    try:
        return Rollout(job, before, play("--diff", "-v"))
    finally:
        os.umask(umask)


def test_the_upgrade_keeps_the_counters_and_the_admins_settings(rollout):
    until(lambda: "gpuledger_gpu_info{" in sh(f"{from_node(as_host('node1'))} || true"))
    after = Scrape(sh(from_node(as_host("node1"))))
    assert rollout.before.labels("build_info", "version") == {("0.1.0",)} != after.labels("build_info", "version")
    booked = {key: value for key, value in rollout.before.counters().items() if "gpu_seconds" in key[0]}
    assert any(("jobid", rollout.job) in labels and value for (_, labels), value in booked.items())
    assert {key: value for key, value in booked.items() if after.series.get(key, -1) < value} == {}

    assert ADMINS_FLAGS in sh("ps -o args= -ww -p $(systemctl show -P MainPID gpuledger)")
    assert Path("/etc/default/gpuledger").read_text().startswith("# Ours.\n")
    assert "keep_finished_jobs: 2h" in Path("/etc/gpuledger/ours.yml").read_text()
    assert "\nidle_after: 3h" in Path("/etc/gpuledger/site.yml").read_text()
    assert from_prometheus("status/flags")["storage.tsdb.retention.time"] == "5y"


def test_prometheus_scrapes_over_verified_tls_and_has_the_rules(rollout):
    def scraped():
        targets = {target["scrapeUrl"]: target for target in from_prometheus("targets")["activeTargets"]}
        return sum(target["health"] == "up" for target in targets.values()) >= 2 and targets

    targets = until(scraped)
    assert {url for url, target in targets.items() if target["health"] == "up"} == {
        "https://node1:19400/metrics",
        "https://node1:19401/metrics",
    }
    until(lambda: "x509" in scraped()[f"https://{IMPOSTOR}:19400/metrics"]["lastError"])
    assert len(from_prometheus("query?query=gpuledger_gpu_info%7Bcluster=%22testbed%22%7D")["result"]) == 4
    rules = [rule for group in from_prometheus("rules")["groups"] for rule in group["rules"]]
    assert {rule["type"] for rule in rules} == {"alerting", "recording"}
    assert "GpuledgerExporterDown" in {rule["name"] for rule in rules}
    assert from_prometheus("alertmanagers")["activeAlertmanagers"]
    until(lambda: "ops@example.org" in get("http://127.0.0.1:9093/api/v2/status")[1])


def test_the_hub_has_the_old_ledger_over_verified_tls(rollout):
    ask = f'curl -sSf --cacert {SECRETS}/ca.crt -H "Authorization: Bearer $(cat /etc/gpuledger/admin-token)"'

    def polled():
        rows = json.loads(sh(f"{ask} https://node1:19401/api/v1/nodes"))["rows"]
        return {row["state"] for row in rows} == {"fresh", "absent"} and {row["state"]: row for row in rows}

    nodes = until(polled)
    assert (nodes["fresh"]["node"], nodes["fresh"]["gpus"], nodes["fresh"]["verified"]) == ("node1", 4, True)
    assert "certificate" in nodes["absent"]["cause"]
    print(sh("gpuledger hub nodes"))
    rows = json.loads(sh("gpuledger report --since 1d --by job --format json --hub https://node1:19401"))["rows"]
    seconds = rollout.before.total("job_gpu_seconds_total", jobid=rollout.job)
    assert {row["job"]: row["allocated_hours"] * 3600 for row in rows} == {rollout.job: pytest.approx(seconds, abs=0.1)}


def test_only_the_named_hosts_read_a_node_and_no_secret_shows(rollout):
    sh(f"{DEPLOY}/ansible/roles/gpuledger/files/make-secrets {SECRETS} gpu3")
    for certificate in ("", as_host("gpu3")):
        sh(f"! {from_node(certificate)}")
    assert get("http://127.0.0.1:19400/metrics")[0] != 200

    modes = {
        str(SECRETS): "root:root 700",
        f"{SECRETS}/ca.key": "root:root 600",
        "/etc/gpuledger/hub-token": "root:root 600",
        "/etc/gpuledger/admin-token": "root:root 600",
        f"{WRITTEN}/node.key": "root:root 600",
        f"{WRITTEN}/hub.key": "root:gpuledger-hub 640",
        f"{WRITTEN}/prometheus.key": "root:prometheus 640",
    }
    assert {path: sh(f"stat -c '%U:%G %a' {path}") for path in modes} == modes
    logs = rollout.log + sh("journalctl -o cat")
    secrets = sh(f"grep -hv -- ----- {SECRETS}/*.key /etc/gpuledger/*-token").split()
    assert not any(secret in logs for secret in secrets if len(secret) > 20)


def test_the_second_run_changes_nothing(rollout):
    state = "systemctl show -P InvocationID gpuledger gpuledger-hub prometheus prometheus-alertmanager"
    state += "; find /etc/gpuledger /etc/default -type f -printf '%p %T@ %m\n' | sort"
    before = sh(state)
    assert " changed=0 " in play()
    assert sh(state) == before

"""deploy/ansible, run by Debian's Ansible. Each class needs a guest of its own."""

import json
import os
import subprocess
import time
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.slurm.guest import DEPLOY, SETUP, cancel_all, held, sbatch, sh, until
from tests.slurm.upgrade import state
from tests.support.daemon import get
from tests.support.scrape import Scrape

SECRETS, WRITTEN = Path("/root/gpuledger-secrets"), "/etc/gpuledger/ansible"
ADMINS_FLAGS = "--interval 2 --config /etc/gpuledger/ours.yml"
DNF = "dnf -y --releasever=9"
IMPOSTOR = "127.0.0.2"
"""It is in the inventory and is never set up. The daemon answers there too, with node1's certificate."""
VARIABLES = {
    "ansible_connection": "local",
    "ansible_become": False,
    "ansible_pipelining": True,
    "ansible_python_interpreter": "/usr/bin/python3",
    "gpuledger_cluster": "testbed",
    "gpuledger_version": "0.*",
    "gpuledger_hub_args": "--poll-interval 10",
    "gpuledger_site": {"admin_addresses": ["ops@example.org"]},
}
TOGETHER = {
    "nodes": {"node1": {}, "gpu2": {"gpuledger_address": IMPOSTOR}},
    "hub": {"node1": {}},
    "monitor": {"node1": {}},
}
APART = {"nodes": {"node1": {}}, "monitor": {"monitor": {"gpuledger_address": "localhost"}}}


class Rollout(NamedTuple):
    job: str
    before: Scrape
    log: str


def play(groups, host, *options, status=0, **variables):
    """Returns all that Ansible printed."""
    children = {f"gpuledger_{group}": {"hosts": hosts} for group, hosts in groups.items()}
    Path("/root/inventory.json").write_text(json.dumps({"all": {"vars": VARIABLES, "children": children}}))
    command = ["ansible-playbook", "-i", "/root/inventory.json", DEPLOY / "ansible/playbook.yml", "--limit", host]
    command += ["--extra-vars", json.dumps(variables), *options]
    started = time.monotonic()
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    print(f"{done.stdout}{done.stderr}The playbook took {time.monotonic() - started:.0f} s.")
    assert done.returncode == status, sh("journalctl -n 60 -o cat -u 'gpuledger*' -u 'prometheus*'")
    return done.stdout + done.stderr


def from_node(certificate):
    return f"curl -sSf --cacert {SECRETS}/ca.crt {certificate} https://node1:19400/metrics"


def as_host(name):
    return f"--cert {SECRETS}/{name}.crt --key {SECRETS}/{name}.key"


def from_prometheus(path):
    until(lambda: get("http://127.0.0.1:9090/-/ready")[0] == 200)
    return json.loads(get(f"http://127.0.0.1:9090/api/v1/{path}")[1])["data"]


@pytest.fixture(scope="module")
def rollout(unit):
    sh("systemctl stop prometheus prometheus-alertmanager; dpkg -i /opt/payload/old/gpuledger_0.1.0_*.deb")
    Path("/etc/gpuledger/ours.yml").write_text("keep_finished_jobs: 2h\n")
    Path("/etc/default/gpuledger").write_text(f'# Ours.\nARGS="{ADMINS_FLAGS}"\n')
    Path("/etc/default/prometheus").write_text('ARGS="--storage.tsdb.retention.time=5y"\n')
    sh("echo 'idle_after: 3h' >>/etc/gpuledger/site.yml; systemctl restart gpuledger")
    unit.wait_until_ready()
    job = sbatch("alice", "--gres=gpu:2")
    unit.holds(held(job, "alice"))
    unit.when(lambda scrape: scrape.total("job_gpu_seconds_total", jobid=job) > 10)
    cancel_all()
    before = unit.holds(set())
    # As under a strict root: every file that a service reads needs its mode from the role.
    umask = os.umask(0o077)
    try:
        return Rollout(job, before, play(TOGETHER, "node1", "--diff", "-v"))
    finally:
        os.umask(umask)


class TestTogether:
    """One host is a node of release 0.1.0, the hub and the monitoring host."""

    def test_the_upgrade_keeps_the_counters_and_the_admins_settings(self, rollout):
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

    def test_prometheus_scrapes_over_verified_tls_and_has_the_rules(self, rollout):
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

    def test_the_hub_has_the_old_ledger_over_verified_tls(self, rollout):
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
        assert {row["job"]: row["allocated_hours"] * 3600 for row in rows} == {
            rollout.job: pytest.approx(seconds, abs=0.1)
        }

    def test_only_the_named_hosts_read_a_node_and_no_secret_shows(self, rollout):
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
        # A key's third line is its public half, which its certificate has too.
        secrets = sh(f"grep -hv -m2 -- ----- {SECRETS}/*.key /etc/gpuledger/*-token").split()
        assert len(secrets) == 8
        assert [secret for secret in secrets if secret in logs] == []

    def test_the_second_run_changes_nothing(self, rollout):
        listing = "systemctl show -P InvocationID gpuledger gpuledger-hub prometheus prometheus-alertmanager"
        listing += "; find /etc/gpuledger /etc/default -type f -printf '%p %T@ %m\n' | sort"
        before = sh(listing)
        assert " changed=0 " in play(TOGETHER, "node1")
        assert sh(listing) == before


class TestApart:
    """The guest is first a node alone and then a monitoring host alone, at a site with no hub."""

    def test_an_rpm_node_with_the_sites_own_certificates(self, unit):
        sh(f"{DEPLOY}/ansible/roles/gpuledger/files/make-secrets {SECRETS} node1 localhost; rm {SECRETS}/ca.key")
        sh(f"{SETUP}/base-rpm; {DNF} install /opt/payload/old/gpuledger-*.rpm")
        defaults, own = Path("/etc/default/gpuledger"), 'ARGS="--web.config.file /etc/gpuledger/web.yml"\n'
        sh("echo 'http_server_config: {http2: false}' >/etc/gpuledger/web.yml")
        defaults.write_text(own)
        try:
            # Ansible would choose apt on Debian.
            assert "or set gpuledger_node_args" in play(APART, "node1", status=2, gpuledger_manager="dnf")
            assert defaults.read_text() == own
            unit.wait_until_ready()

            told = {"gpuledger_manager": "dnf", "gpuledger_node_args": "--compat dcgm"}
            play(APART, "node1", **told)
            assert "gpuledger-0.1.0" not in sh("rpm -q gpuledger")
            until(lambda: "DCGM_FI_DEV_GPU_UTIL" in sh(from_node(as_host("localhost"))))
            assert not Path("/etc/gpuledger/hub-token").exists()
            assert not (SECRETS / "ca.key").exists()
            assert " changed=0 " in play(APART, "node1", **told)
        finally:
            sh(f"{DNF} remove gpuledger; rm -rf /etc/gpuledger")

    def test_a_new_monitoring_host_runs_no_daemon(self):
        own_job = {"job_name": "own", "static_configs": [{"targets": ["127.0.0.1:9093"]}]}
        play(APART, "monitor", gpuledger_scrape_configs=[own_job])
        assert state("gpuledger") == ["disabled", "inactive"]
        assert not Path("/etc/gpuledger/hub-token").exists()
        expected = {"https://node1:19400/metrics", "http://127.0.0.1:9093/metrics"}
        until(lambda: {target["scrapeUrl"] for target in from_prometheus("targets")["activeTargets"]} == expected)
        flags = from_prometheus("status/flags")
        assert (flags["storage.tsdb.retention.time"], flags["web.listen-address"]) == ("400d", "127.0.0.1:9090")

"""The site's end: whether Prometheus, the hub and the mail server do their part. Nothing is changed or sent."""

import re
import shutil
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import yaml

from gpuledger.analysis.coverage import is_retired
from gpuledger.analysis.reconcile_pairs import short_name
from gpuledger.assets import bundle
from gpuledger.common.errors import Problem
from gpuledger.common.promql import quoted
from gpuledger.common.text import counted, listed, printable
from gpuledger.doctor.checks import OK, PROBLEM, WARNING, Finding
from gpuledger.documents import smtp
from gpuledger.history.client import Client
from gpuledger.history.hub_session import HubSession
from gpuledger.history.series import node_of
from gpuledger.settings.site import SiteSettings

_PATIENCE_SECONDS = 20
_TO_RELOAD = "Run `gpuledger assets`, name its rule files in Prometheus's rule_files, and restart Prometheus."
SlurmNodes = dict[str, set[str]]
"""Each GPU node's names, by Slurm's own."""


def check_all(prometheus: SiteSettings, hub: SiteSettings) -> Iterator[Finding]:
    """Each has the URL and the credentials for that server."""
    nodes: SlurmNodes = {}
    try:
        nodes = _slurm_nodes(prometheus)
    except Problem as error:
        yield Finding("slurm", WARNING, f"its nodes are not compared: {error}", "Run this where `sinfo` works.")
    if prometheus.prometheus_url:
        client = Client(prometheus.prometheus_url, prometheus, _PATIENCE_SECONDS)
        yield from _guarded("prometheus", lambda: _prometheus(client, prometheus, nodes))
    else:
        yield Finding("prometheus", WARNING, "none is named", "Give --prometheus, or set prometheus_url in site.yml.")
    if hub.hub_url:
        yield from _guarded("hub", lambda: _hub(HubSession(hub.hub_url, hub), nodes))
    yield from _guarded("mail", lambda: _mail(prometheus))


def _guarded(check: str, findings: Callable[[], Iterable[Finding]]) -> Iterator[Finding]:
    """One server's failure must not hide the others' state."""
    try:
        yield from (found._replace(finding=printable(found.finding)) for found in findings())
    except Problem as error:
        yield Finding(check, PROBLEM, printable(str(error)), "See that it runs, and check its keys in site.yml.")
    except (ValueError, LookupError, TypeError):
        yield Finding(check, PROBLEM, "its answer makes no sense", "Check its URL in site.yml.")


def _slurm_nodes(site: SiteSettings) -> SlurmNodes:
    if not shutil.which("sinfo"):
        return {}
    command = ["sinfo", "--all", "--noheader", "--Node", "--format=%N %n %o %G"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_PATIENCE_SECONDS)
    except (OSError, subprocess.SubprocessError) as error:
        raise Problem(str(error)) from error
    if done.returncode:
        raise Problem(printable(done.stderr.strip())[:200])
    rows = (row for row in map(str.split, done.stdout.splitlines()) if row and re.search(r"(^|,)gpu[:(]", row[-1]))
    return {row[0]: set(map(_host, row[:-1])) for row in rows if not is_retired(row[0], site.retired_nodes)}


def _host(name: str) -> str:
    return name if re.fullmatch(r"[0-9.]+|.*:.*", name) else short_name(name)


def _not_among(check: str, nodes: SlurmNodes, known: Iterable[str]) -> Iterator[Finding]:
    hosts = set(map(_host, known))
    if missing := sorted(name for name, own in nodes.items() if own.isdisjoint(hosts)):
        finding = f"of Slurm's {counted(len(nodes), 'GPU node')}, no target is {listed(missing, 'or')}"
        yield Finding(check, PROBLEM, finding, "Write the targets again with deploy/prometheus/targets-from-sinfo.")
    elif nodes:
        yield Finding(check, OK, f"each of Slurm's GPU nodes is a target ({len(nodes):,})")


def _prometheus(client: Client, site: SiteSettings, nodes: SlurmNodes) -> Iterator[Finding]:
    targets = client.instant(f"up{{job={quoted(site.scrape_job)}}}", time.time())
    if not targets:
        fix = "List the nodes as targets of that job, or set scrape_job in site.yml."
        yield Finding("targets", PROBLEM, f"{client.name} scrapes nothing in the job {site.scrape_job}", fix)
    elif down := sorted(labels["instance"] for labels, is_up in targets if not is_up):
        fix = f"{client.name}/targets says why. A node listens on loopback until it is given --web.listen-address."
        yield Finding("targets", PROBLEM, f"of {counted(len(targets), 'target')}, no answer from {listed(down)}", fix)
    else:
        yield Finding("targets", OK, f"{counted(len(targets), 'target')}, and none is down")
    yield from _not_among("targets", nodes, (node_of(labels) for labels, _ in targets))
    yield from _rules(client, site)


def _data(client: Client, path: str) -> dict[str, Any]:
    """Empty where the server lacks that part of Prometheus's API."""
    reply = client.get(f"/api/v1/{path}")
    return dict(reply.json()["data"]) if reply.ok else {}


def _rules(client: Client, site: SiteSettings) -> Iterator[Finding]:
    files = (text for name, text in bundle.generated(site).items() if name.endswith(".rules.yml"))
    shipped = (rule for text in files for group in yaml.safe_load(text)["groups"] for rule in group["rules"])
    expected = {rule.get("record") or rule["alert"] for rule in shipped}
    groups = [g for g in _data(client, "rules").get("groups", ()) if any(r["name"] in expected for r in g["rules"])]
    loaded = [rule for group in groups for rule in group["rules"] if rule["name"] in expected]
    if not loaded and client.instant("count(instance:gpuledger_gpus:count)", time.time()):
        yield Finding("rules", OK, "their results arrive, from a program such as vmalert, which is not checked")
        return
    if missing := sorted(expected - {rule["name"] for rule in loaded}):
        finding = f"{len(missing)} of {len(expected)} are not loaded: {listed(missing)}"
        yield Finding("rules", PROBLEM, finding, _TO_RELOAD)
    elif failing := [rule for rule in loaded if rule.get("health") == "err"]:
        finding = f"{listed(sorted({rule['name'] for rule in failing}))} failed: {failing[0].get('lastError', ''):.200}"
        yield Finding("rules", PROBLEM, finding, "Look for a node that is scraped twice, or for rules loaded twice.")
    else:
        yield Finding("rules", OK, f"all {len(expected)} are loaded, and none fails")
    if slow := [group["name"] for group in groups if group.get("evaluationTime", 0) > group["interval"] / 2]:
        fix = (
            "Raise rule_shards in site.yml and run `gpuledger assets`, or lower keep_past_users on the nodes. "
            "A group that overruns loses that time."
        )
        yield Finding("rules", WARNING, f"over half of their interval is taken by {listed(slow)}", fix)
    if loaded and _data(client, "alertmanagers").get("activeAlertmanagers") == []:
        fix = "Name one under `alerting` in prometheus.yml."
        yield Finding("rules", WARNING, "Prometheus knows of no Alertmanager, so no alert is mailed", fix)


def _hub(session: HubSession, nodes: SlurmNodes) -> Iterator[Finding]:
    rows = [row for row in session.field(session.get("/api/v1/nodes"), "rows") if row["target"]]
    polled = [row for row in rows if row["state"] != "retired"]
    if not polled:
        yield Finding("hub", PROBLEM, f"{session.name} has no targets", "Give `hub serve` the flag --targets.")
    elif late := [row for row in polled if row["state"] != "fresh"]:
        names, cause = listed([row["node"] for row in late]), late[0]["cause"]
        finding = f"of {counted(len(polled), 'node')}, it is behind on {names}" + (cause and f" ({cause})")
        yield Finding("hub", PROBLEM, finding, "`gpuledger hub nodes` gives each node's cause.")
    else:
        yield Finding("hub", OK, f"{counted(len(polled), 'node')}, and none is behind")
    names_and_targets = ((row["node"], node_of({"instance": row["target"]})) for row in rows)
    yield from _not_among("hub", nodes, (name for both in names_and_targets for name in both))


def _mail(site: SiteSettings) -> Iterator[Finding]:
    if refused := smtp.refusals(site.admin_addresses, site):
        finding = "; ".join(f"{site.smtp_server} refuses {address}: {reason}" for address, reason in refused.items())
        yield Finding("mail", PROBLEM, finding, "Check admin_addresses and mail_from in site.yml.")
    elif site.admin_addresses:
        yield Finding("mail", OK, f"{site.smtp_server} would take mail for {listed(site.admin_addresses)}")
    else:
        yield Finding("mail", WARNING, "no admin has an address", "Set admin_addresses in site.yml.")

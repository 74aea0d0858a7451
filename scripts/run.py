"""`make run`: the exporter, a hub, a Prometheus with the rules and any installed Grafana on loopback, until Ctrl-C."""

import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from gpuledger import api
from gpuledger.devices import probe
from gpuledger.history.scheduler_records import UNEXPLAINED
from gpuledger.inputs.times import Period
from gpuledger.settings.site import SiteSettings
from gpuledger.simulate import cluster

from scripts import backfill, servers

RUN = servers.REPOSITORY / ".run"
DEMO_DAYS = 7
DEMO_SITE = """\
account_leaders: {vision: [sim-vision], physics: [sim-climate]}
policy: {mode: observe}
prices:  # made up, as the cluster is
  - {model: "*A100*", per_gpu_hour: 1.10}
  - {model: "*H100*", per_gpu_hour: 2.40}
  - {model: "*H100*", profile: 2g.20gb, per_gpu_hour: 0.75}
  - {model: "*MI300X*", per_gpu_hour: 2.00}
"""
RULES = {"rule_files": [str(servers.REPOSITORY / "alerts/*.rules.yml")]}


def driver_problem() -> str:
    sample = probe.sample()
    return "" if sample.readings or sample.unreadable else sample.error


def _exporter(stack: ExitStack, address: str, directory: Path, *arguments: str | Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-m", "gpuledger", *arguments, "--web.listen-address", address]
    stack.enter_context(servers.running(command, directory / "gpuledger.log", f"http://{address}/-/ready"))


def _node_token(directory: Path) -> Path:
    directory.mkdir(parents=True, exist_ok=True)
    if not (path := directory / "node-token").exists():
        path.touch(0o600)
        path.write_text(secrets.token_hex())
    return path


def hub(stack: ExitStack, directory: Path, groups: list[dict[str, Any]], *flags: str) -> tuple[str, Path]:
    """Starts a hub on those groups of targets. Returns its address, and the file of an admin's token."""
    address, state, targets = servers.free_address(19401), directory / "hub", directory / "targets.json"
    command = [sys.executable, "-m", "gpuledger", "hub"]
    targets.write_text(json.dumps(groups))
    (token := directory / "admin-token").touch(0o600)
    token.write_bytes(subprocess.check_output([*command, "token", "admin", "--admin", f"--state-dir={state}"]))
    command += ["serve", f"--state-dir={state}", f"--targets={targets}", f"--node-token-file={_node_token(directory)}"]
    command += ["--poll-interval=3", f"--web.listen-address={address}", *flags]
    stack.enter_context(servers.running(command, directory / "hub.log", f"http://{address}/-/ready"))
    return address, token


def simulate(stack: ExitStack, address: str, directory: Path, days: float, booked_days: float = 0) -> dict[str, Any]:
    """Starts the simulated cluster. Returns the config for a Prometheus in the directory.

    The ledgers go back further than the past that is written for Prometheus if `booked_days` are more.
    """
    kept = "--state-dir", directory, "--hub-token-file", _node_token(directory)
    past = f"--days={max(days, booked_days)}", f"--openmetrics={directory}/past.txt", f"--openmetrics-days={days}"
    _exporter(stack, address, directory, "demo", *past, *kept)
    labels = [
        {"cluster": cluster.NAME, "instance": n.name, "__metrics_path__": f"/{n.name}/metrics"} for n in cluster.NODES
    ]
    return servers.scraping(address, "15s", static_configs=[{"targets": [address], "labels": own} for own in labels])


def load_past(directory: Path, days: float) -> None:
    backfill.load(directory, past := directory / "past.txt")
    past.unlink()
    # At other times than the live rules', the last imported roll-up and the first live one would overlap.
    phases = backfill.schedule(directory / "schedule", servers.REPOSITORY / "alerts/recording.rules.yml")
    backfill.record(directory, time.time() - days * 86400 - 600, time.time(), phases=phases)


def sign_in_link(address: str, token: Path) -> str:
    command = [sys.executable, "-m", "gpuledger", "login", f"--hub=http://{address}", f"--hub.token-file={token}"]
    return subprocess.check_output(command, text=True).strip()


def close_last_month(books: api.Connection) -> None:
    """As soon as the hub has caught up with the nodes and with the simulated Slurm, and has compared the two."""
    deadline = time.monotonic() + 180
    while time.monotonic() < deadline and not (books.history.scheduled(Period(0, 0)) and _is_complete(books)):
        time.sleep(0.5)
    books.bill(close=True)


def _is_complete(books: api.Connection) -> bool:
    if books.history.missing(Period(0, time.time() - 60)) or books.bill()["reservations"]:
        return False
    week = books.report(since="7d", until="1h")
    return not week["differences"]["unexplained"] and week["hours_by_model"]["total"][f"{UNEXPLAINED}_hours"] < 1


def _grafana(stack: ExitStack, program: str, prometheus_url: str) -> str:
    address = servers.free_address(3000)
    settings = {
        "GF_SERVER_HTTP_ADDR": "127.0.0.1",
        "GF_SERVER_HTTP_PORT": address.rpartition(":")[2],
        "GF_PATHS_DATA": str(RUN / "grafana"),
        "GF_PATHS_LOGS": str(RUN / "grafana"),
        "GF_PATHS_PROVISIONING": str(servers.REPOSITORY / "deploy/grafana"),
        "GF_AUTH_ANONYMOUS_ENABLED": "true",
        "GF_ANALYTICS_REPORTING_ENABLED": "false",
        "GPULEDGER_PROMETHEUS_URL": prometheus_url,
        "GPULEDGER_DASHBOARDS": str(servers.REPOSITORY / "dashboards"),
    }
    prefix = Path(program).resolve().parents[1]
    home = prefix if (prefix / "conf").is_dir() else prefix / "share/grafana"
    command = [program, "server", f"--homepath={home}"]
    ready = f"http://{address}/api/health"
    stack.enter_context(servers.running(command, RUN / "grafana.log", ready, os.environ | settings))
    return f"http://{address}/d/gpuledger-cluster"


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    address = servers.free_address(19400)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        if problem := driver_problem():
            print(f"{problem}.\nRunning `gpuledger demo` instead: all readings are SIMULATED.", flush=True)
            print(f"Loading {DEMO_DAYS} days of history...", flush=True)
            directory = RUN / "demo"
            shutil.rmtree(directory, ignore_errors=True)
            config = simulate(stack, address, directory, DEMO_DAYS, time.localtime().tm_mday + 1)
            loading = stack.enter_context(ThreadPoolExecutor()).submit(load_past, directory, DEMO_DAYS)
            (directory / "site.yml").write_text(DEMO_SITE)
            flags = [f"--demo-slurm={directory}", f"--site={directory}/site.yml"]
        else:
            directory, config, flags = RUN / "serve", servers.scraping(address, "15s"), []
            settings = {"hub_token_file": str(_node_token(directory))}
            (directory / "config.yml").write_text(json.dumps(settings))
            _exporter(
                stack, address, directory, "serve", f"--state-dir={directory}", f"--config={directory}/config.yml"
            )
        hub_address, token = hub(stack, directory, config["scrape_configs"][0]["static_configs"], *flags)
        if flags:
            close_last_month(api.connect(hub=f"http://{hub_address}", hub_token_file=str(token), site=SiteSettings()))
            loading.result()
        config["scrape_configs"].append({"job_name": "gpuledger-hub", "static_configs": [{"targets": [hub_address]}]})
        url = stack.enter_context(servers.prometheus(directory, config | RULES, 9090)).url
        grafana = shutil.which("grafana")
        print(
            f"Status page  http://{address}/",
            f"Prometheus   {url}/  (alerts: {url}/alerts)",
            f"Grafana      {_grafana(stack, grafana, url) if grafana else 'not on PATH, so not started'}",
            f"Portal       {sign_in_link(hub_address, token)}",
            f"             It works once. For another: .venv/bin/gpuledger login --hub http://{hub_address} "
            f"--hub.token-file {token}",
            f"Try          .venv/bin/gpuledger report --prometheus {url}",
            f"or           .venv/bin/gpuledger report --hub http://{hub_address} --hub.token-file {token}",
            *(
                [f"and          .venv/bin/gpuledger bill --hub http://{hub_address} --hub.token-file {token}"]
                if flags
                else []
            ),
            "Ctrl-C stops them.",
            sep="\n",
            flush=True,
        )
        signal.pause()


if __name__ == "__main__":
    main()

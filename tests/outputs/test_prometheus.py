import os
import re
import subprocess
from pathlib import Path

import pytest
import requests
import yaml
from gpuledger.outputs.families import FAMILIES, PREFIX
from prometheus_client.openmetrics.parser import text_string_to_metric_families as openmetrics_families
from pytest import approx

from scripts import servers, tools
from tests.support.cgroup_files import V2, fill
from tests.support.node import ALICE, BOB, SCOPE
from tests.support.scrape import Scrape
from tests.support.waiting import until

GOLDEN = Path(__file__).with_name("golden.prom")
VOLATILE = re.compile(r"^(gpuledger_\w*(?:seconds|joules|dropped)\w*(?:\{.*\})?) \S+$", re.M)


@pytest.fixture
def everything(driver, node, serve, request):
    """A node that shows every family."""
    first, second = driver.cards
    first.values["load"] = [(0, 80)]
    first.report_health()
    first.monitor(sm=50)
    second.monitor()
    second.values["celsius.0"] = 9000
    node.slurm_record(11, ALICE, "0")
    node.slurm_task(11, 100, ALICE)
    node.write(node.cgroups / SCOPE / "job_11/step_0/user/cgroup.freeze", "1\n")
    fill(node.cgroups / SCOPE / "job_11", V2)
    for pid in (200, 201):
        node.process(pid, BOB, argv=["python", "eval.py"])
    for pid in (100, 200, 999):
        first.start(pid)
    (instance,) = driver.partition(second, {1: 3})
    instance.start(201)
    instance.monitor(any=90)
    daemon = serve(*getattr(request, "param", ()))
    daemon.when(lambda scrape: len(scrape.holdings()) == 3 and scrape.select("blind_spot_info"))
    daemon.when(lambda scrape: scrape.select("job_cpu_seconds_total"))
    with driver.changing():
        instance.end(201)
        first.xid(31)
    daemon.when(lambda scrape: scrape.select("job_end_timestamp_seconds") and scrape.select("job_xid_errors_total"))
    return daemon


def pinned(text):
    """The types and the series, whatever the order of labels and the spelling of numbers."""
    text = re.sub(r'version="[^"]*"', 'version="_"', VOLATILE.sub(r"\1 0", text))
    types, samples = ([line for line in text.splitlines() if line.startswith(start)] for start in ("# TYPE", PREFIX))
    return set(types), Scrape("\n".join(samples)).series


def test_the_golden_scrape_pins_every_name_and_label(everything):
    """UPDATE_GOLDEN=1 rewrites it."""
    text = everything.scrape().text
    if os.environ.get("UPDATE_GOLDEN"):
        lines = VOLATILE.sub(r"\1 _", re.sub(r'version="[^"]*"', 'version="_"', text)).splitlines(keepends=True)
        GOLDEN.write_text("".join(sorted(line for line in lines if "# HELP" not in line)))
    assert pinned(text) == pinned(GOLDEN.read_text())
    absent = {name for name in FAMILIES if f"# TYPE {PREFIX}{name} " not in text}
    elsewhere = "job_run_|job_other_work_|(job|user)_stuck_|job_throttled_|job_blocked_"  # in tests/history and ledger
    assert {name for name in absent if not re.match(elsewhere, name)} == {"simulated"}


@pytest.mark.parametrize("everything", [("--compat", "dcgm", "--compat", "jobstats")], indirect=True)
def test_a_scraper_gets_the_format_that_it_asks_for(everything):
    def ask(accept):
        with requests.Session() as session:
            session.trust_env = False
            reply = session.get(f"{everything.url}/metrics", headers={"Accept": accept})
        return reply.headers["Content-Type"], reply.text

    kind, text = ask("application/openmetrics-text;version=1.0.0,text/plain;version=0.0.4;q=0.5")
    assert kind.startswith("application/openmetrics-text; version=1.0.0")
    families = list(openmetrics_families(text))  # this parser is strict
    for accept in ("*/*", "text/plain;version=0.0.4", "application/openmetrics-text;version=junk"):
        kind, plain = ask(accept)
        assert kind == "text/plain; version=0.0.4; charset=utf-8"
    assert "# TYPE DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION counter" in plain
    assert {sample.name for family in families for sample in family.samples} == set(re.findall(r"^\w+", plain, re.M))


def test_promtool_finds_nothing_wrong(everything):
    command = [tools.find("promtool"), "check", "metrics"]
    done = subprocess.run(command, input=everything.scrape().text, capture_output=True, text=True)
    assert (done.returncode, done.stdout + done.stderr) == (0, "")


def test_a_real_prometheus_scrapes_it_with_the_shipped_config(everything, node, tmp_path):
    config = yaml.safe_load((servers.REPOSITORY / "deploy/prometheus/prometheus.yml").read_text())
    config = {"global": {"scrape_interval": "1s"}, "scrape_configs": config["scrape_configs"]}
    node.write(tmp_path / "prom/targets/c.yml", f"- labels: {{cluster: c}}\n  targets: ['{everything.address}']")
    with servers.prometheus(tmp_path / "prom", config) as prometheus:
        until(lambda: prometheus.query("count_over_time(gpuledger_build_info[1m]) > 1"))
        held = prometheus.query('gpuledger_job_gpu_info{cluster="c"}', "user", "source")
        assert held == {(str(ALICE), "scheduler"): 1, (str(BOB), "process"): 1}
        busy = 'sum(idelta(gpuledger_user_gpu_seconds_total{state="busy"}[1m]))'
        passed = 'sum(idelta(gpuledger_gpu_seconds_total{gpu="0"}[1m]))'
        assert until(lambda: prometheus.query(f"{busy} / {passed} > 0")) == {(): approx(0.8, abs=0.01)}
        assert not {"exported_job", "exported_instance"} & set(prometheus.api("labels"))

import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml
from gpuledger.outputs.families import FAMILIES, PREFIX
from pytest import approx

from scripts import servers, tools
from tests.support.node import ALICE, BOB, SCOPE
from tests.support.waiting import until

GOLDEN = Path(__file__).with_name("golden.prom")
VOLATILE = re.compile(r"^(gpuledger_\w*(?:seconds|joules|dropped)\w*(?:\{.*\})?) \S+$", re.M)


@pytest.fixture
def everything(driver, node, serve):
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
    for pid in (200, 201):
        node.process(pid, BOB, argv=["python", "eval.py"])
    for pid in (100, 200, 999):
        first.start(pid)
    (instance,) = driver.partition(second, {1: 3})
    instance.start(201)
    instance.monitor(any=90)
    daemon = serve()
    daemon.when(lambda scrape: len(scrape.holdings()) == 3 and scrape.select("blind_spot_info"))
    with driver.changing():
        instance.end(201)
        first.xid(31)
    daemon.when(lambda scrape: scrape.select("job_end_timestamp_seconds") and scrape.select("job_xid_errors_total"))
    return daemon


def test_the_golden_scrape_pins_every_name_and_label(everything):
    """UPDATE_GOLDEN=1 rewrites it."""
    lines = VOLATILE.sub(r"\1 _", everything.scrape().text).splitlines(keepends=True)
    text = "".join(sorted(re.sub(r'version="[^"]*"', 'version="_"', line) for line in lines if "# HELP" not in line))
    if os.environ.get("UPDATE_GOLDEN"):
        GOLDEN.write_text(text)
    assert text == GOLDEN.read_text()
    assert {name for name in FAMILIES if f"# TYPE {PREFIX}{name} " not in text} == {"simulated"}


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

"""The demo with its simulated Slurm, through a real hub to the commands and to the Cluster dashboard."""

import csv
import io
import json
import time
from decimal import Decimal

from gpuledger import api
from gpuledger.analysis.hours_by_model import PARTS
from gpuledger.documents.model_tables import PART_NAMES
from gpuledger.simulate import cluster
from pytest import approx

from scripts import run, servers
from tests.support.daemon import gpuledger, refusal
from tests.support.grafana import View
from tests.support.hub_server import NODE_TOKEN
from tests.support.waiting import until

TABLE, QUEUE = "Where all GPU-hours went in 7 days (hub)", "The queue in 7 days (hub)"


def test_the_report_the_metrics_and_the_dashboard_agree(launcher, hubs, tmp_path):
    (tmp_path / "token").write_text(NODE_TOKEN)
    (tmp_path / "site.yml").write_text(run.DEMO_SITE)
    demo = launcher(
        "demo", "--days", 4, "--state-dir", tmp_path / "nodes", "--hub-token-file", tmp_path / "token"
    ).start()
    targets = [f"{demo.address}/{node.name}" for node in cluster.NODES]
    flags = "--demo-slurm", tmp_path / "nodes", "--site", tmp_path / "site.yml"
    hub = hubs(f"sqlite:///{tmp_path}/hub.db", targets, *flags, interval=1).start()
    books = api.connect(hub=hub.url, hub_token_file=str(hub.token_file))

    def complete():
        found = hub.get("/api/v1/report", since="7d").json()
        is_whole = (
            found.get("differences") and not found["missing_nodes"] and not any("Slurm" in n for n in found["notes"])
        )
        # While a node's history is still arriving, its jobs differ from Slurm's. They are then compared again.
        is_compared = is_whole and found["differences"]["jobs"] and not found["differences"]["unexplained"]
        return is_compared and found["hours_by_model"]["reasons"] and found

    report = until(complete, pause=1)
    assert "MIG" in report["differences"]["largest"][0]["explanation"]
    (drain,) = report["hours_by_model"]["reasons"]
    assert (drain["nodes"], drain["hours"]) == (["sim-node2"], approx(4 * 13))
    assert all(row["free_jobs_waited_hours"] > 1 for row in report["hours_by_model"]["rows"])

    with servers.prometheus(tmp_path, servers.scraping(hub.address, "1s")) as prometheus:
        whole = 3600 * report["hours_by_model"]["total"]["installed_hours"]
        query = 'sum(gpuledger_hub_gpu_seconds{period="7d", part!="free_unexplained"})'
        until(lambda: prometheus.api("query", query=f"{query} >= {whole}")["result"], pause=1)
        view = View(prometheus, "cluster", 3600, time.time())
        for part, heading in {"installed": "Installed", **{part: PART_NAMES[part] for part in PARTS}}.items():
            expected = {row["model"]: row[f"{part}_hours"] for row in report["hours_by_model"]["rows"]}
            assert view.column(TABLE, "model", heading) == approx(expected, abs=0.3), part
        for key, heading in (("started", "Started"), ("mean_wait_seconds", "Mean wait"), ("waiting", "Waiting now")):
            assert view.column(QUEUE, "model", heading) == approx({row["model"]: row[key] for row in report["queue"]})
        assert all(view.everything(of_the_hub=True).values())
        for name in ('working{part="slurm"}', 'slurm_unexplained_seconds{period="7d"}'):
            assert prometheus.query(f"gpuledger_hub_{name}")
    assert "sim-llm" not in hub.get("/metrics", token="").text

    month = "--month", "this month", *hub.source
    bill = json.loads(gpuledger("bill", *month, "--format=json").stdout)
    lines = list(csv.DictReader(io.StringIO(gpuledger("bill", *month, "--format=csv", "--by=job").stdout)))
    assert sum(Decimal(line["amount"]) for line in lines) == approx(Decimal(bill["total"]["amount"]), abs=Decimal(1))
    assert {line["price"] for line in bill["lines"]} <= {"1.1", "2.4", "0.75", "2"} and bill["reservations"] == []
    assert "cannot be closed before it is over" in refusal("bill", *month, "--close")
    assert "jobs agree" in gpuledger("report", "--reconcile", "--fail-on-difference", *hub.source).stdout
    assert [own["gpus_today"] for own in books.whatif(since="3d")["models"]] == [8, 4, 8]

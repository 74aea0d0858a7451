"""What is built on the books, on AMD cards."""

import json
import os
import subprocess

import pytest
from gpuledger.hub.database import Database
from pytest import approx

from tests.outputs.test_ganglia import own_network  # noqa: F401
from tests.support.amd import MI300X
from tests.support.daemon import COMMAND, answer, get, gpuledger
from tests.support.ganglia import Gmond
from tests.support.hub_server import NODE_TOKEN, HubServer
from tests.support.node import ALICE
from tests.support.waiting import free_port, until

SHOW = "sh", "-c", 'echo "${ROCR_VISIBLE_DEVICES-unset} ${CUDA_VISIBLE_DEVICES-unset} ${HIP_VISIBLE_DEVICES-unset}"'


@pytest.fixture
def run(amd, driver):
    def start(*flags, **variables):
        driver.save()
        flags = "--path.sysfs", amd.root, "--exporter", f"127.0.0.1:{free_port()}", *flags
        done = gpuledger("run", *flags, "--", *SHOW, env=os.environ | driver.environment | variables)
        return done.stdout.strip() or done.stderr

    return start


def test_run_picks_a_free_gpu_among_those_that_the_runtime_would_show(mi210, amd, run):
    by_minor = {card.minors[0]: card for card in mi210}
    amd.start(100, {by_minor[128].gpu_ids[0]: 1})
    assert run(ROCR_VISIBLE_DEVICES="0,5") == f"{by_minor[133].uuid} unset unset"
    assert run(ROCR_VISIBLE_DEVICES="4,5,6", HIP_VISIBLE_DEVICES="2") == f"{by_minor[134].uuid} unset unset"
    assert run(SLURM_JOB_ID="1", ROCR_VISIBLE_DEVICES="7", CUDA_VISIBLE_DEVICES="7").startswith(by_minor[135].uuid)
    assert "too many are taken" in run(ROCR_VISIBLE_DEVICES="0")
    assert "ROCR_VISIBLE_DEVICES='9' leaves no GPU" in run(ROCR_VISIBLE_DEVICES="9")
    assert "granted no GPU" in run(SLURM_JOB_ID="1")


def test_run_names_partitions_that_share_a_serial_number_by_their_place(mi300x, amd, run):
    amd.start(100, {mi300x[0].gpu_ids[1]: 1})
    assert run("--gpus", 2, "--memory", "20G") == "0,2 unset unset"


def test_run_keeps_to_one_maker(amd, driver, run):
    card = amd.add_card(1, unique_id=os.getpid())
    for number, each in enumerate(driver.cards):
        each.values["uuid"] = f"GPU-{os.getpid()}-both-{number}"
    assert run().startswith("unset GPU-")
    assert run("--vendor", "AMD") == f"{card.uuid} unset unset"
    assert run(ROCR_VISIBLE_DEVICES="0") == f"{card.uuid} unset unset"
    assert "only 0 AMD GPUs" in run("--vendor", "amd", SLURM_JOB_ID="1", CUDA_VISIBLE_DEVICES="0")
    assert "only 2 GPUs" in run("--gpus", 3)


def test_measure(amd, driver, only_amd, tmp_path):
    card, others = amd.add_card(1, MI300X, 2), amd.add_card(2)
    amd.start(os.getpid(), {others.gpu_ids[0]: 1})
    others.load = [100]
    amd.run()
    driver.save()
    flags = "--json", tmp_path / "run.json", "--path.sysfs", amd.root
    command = [*COMMAND, "measure", *flags, "--", "sh", "-c", "echo $$; read line; sleep 3"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=os.environ | driver.environment, text=True, **pipes) as process:
        amd.start(int(process.stdout.readline()), {card.gpu_ids[1]: 3 << 30})
        card.load = [0] * 4 + [70] * 4
        summary = process.communicate("\n", timeout=60)[1]
    (row,) = json.loads((tmp_path / "run.json").read_text())["rows"]
    assert row["gpu"].endswith("GPU 0 partition p1") and "partition p1" in summary
    assert row["peak_memory_bytes"] == 3 << 30
    assert row["efficiency"] == approx(0.7, abs=0.15)


@pytest.fixture
def working(amd, node, only_amd):
    card = amd.add_card(1, MI300X, 2)
    node.slurm_record(11, ALICE, "1")
    node.slurm_task(11, 100, ALICE)
    amd.start(100, {card.gpu_ids[1]: 3 << 30})
    card.load = [0] * 4 + [70] * 4
    amd.run()
    return card


def test_the_status_page_speaks_of_partitions(working, serve):
    daemon = serve()
    daemon.watch()
    page = get(daemon.url)[1]
    assert "1 of 2 partitions held" in page and "Partition p1" in page and "MIG" not in page


def test_ganglia(own_network, request, tmp_path):  # noqa: F811
    if not own_network:
        return
    request.getfixturevalue("working")
    gmond = Gmond(tmp_path)
    with gmond.running():
        request.getfixturevalue("serve")("--ganglia", gmond.address)
        found = gmond.when("gpu_busy", "0.350")
    shown = {name: found[f"gpu0_{name}"]["VAL"] for name in ("type", "temp", "power_usage_report", "job")}
    assert shown == {"type": "AMD Instinct MI300X", "temp": "44", "power_usage_report": "140", "job": "11"}


def test_the_hub_reports_and_bills_a_partition_at_its_own_price(working, serve, tmp_path, request):
    (tmp_path / "token").write_text(NODE_TOKEN)
    (tmp_path / "site.yml").write_text(
        "prices: [{model: '*MI300X*', per_gpu_hour: 1}, {profile: dpx*, per_gpu_hour: 3600}]"
    )
    daemon, url = serve(config=f"hub_token_file: {tmp_path}/token"), f"sqlite:///{tmp_path}/hub.db"
    Database.open("", url).close()
    hub = HubServer(tmp_path / "hub", url, [daemon.address], "--site", tmp_path / "site.yml", "--no-slurm").start()
    request.addfinalizer(hub.stop)

    def rows():
        return hub.get("/api/v1/report", since="1h", by="model").json().get("rows")

    until(lambda: any(row["allocated_hours"] > 2 / 3600 for row in rows() or ()))
    daemon.stop()
    hub.node_when(daemon.address, lambda row: row["cause"])
    (row,) = rows()
    assert (row["model"], row["efficiency"]) == ("AMD Instinct MI300X", approx(0.7, abs=0.05))
    (line,) = answer("bill", "--month", "this month", *hub.source, "--site", tmp_path / "site.yml")["rows"]
    assert float(line["amount"]) == approx(2 * 3600 * row["allocated_hours"], abs=0.02)

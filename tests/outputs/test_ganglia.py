import json
import os
import subprocess
import sys

import pytest
from gpuledger.common.errors import Problem
from gpuledger.outputs.ganglia import packets
from gpuledger.outputs.ganglia.channels import SendChannel, from_gmond_conf

from scripts.servers import REPOSITORY
from tests.fake_nvml.driver import GIB, LOST
from tests.support.ganglia import Gmond
from tests.support.node import ALICE, BOB
from tests.support.waiting import free_port, until


@pytest.fixture
def own_network(request):
    """Runs the test again in a namespace with loopback alone: gmetad listens on every address."""
    if os.environ.get("IN_OWN_NETWORK"):
        subprocess.run("ip link set lo up multicast on && ip route add 239.0.0.0/8 dev lo", shell=True, check=True)
        return True
    command = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else []), sys.executable, "-m", "pytest"]
    environment = os.environ | {"IN_OWN_NETWORK": "1", "PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}
    done = subprocess.run([*command, request.node.nodeid], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return False


def test_the_classic_names_and_the_books_reach_gmond_and_the_rrd_files(own_network, driver, node, serve, tmp_path):
    if not own_network:
        return
    first = driver.cards[0]
    first.report_health()
    first.values |= {"load": [(0, 75)], "memory": (80 * GIB, GIB, GIB // 2), "bar1": (2 * 10**9, 5 * 10**6)}
    first.values |= {"serial": "S1", "ecc_mode": (0, 1), "encoder": (7, 0), "decoder": (8, 0), "pci_id": 548540638}
    first.values |= {f"celsius_limit.{i}": 92 - i for i in (0, 1)} | {f"max_megahertz.{i}": 1500 for i in range(3)}
    node.slurm_task(11, 100, ALICE, gpus="0")
    first.start(100)
    gmond = Gmond(tmp_path)
    with gmond.running(), gmond.gmetad():
        serve("--ganglia", gmond.address)
        found = gmond.when("gpu_busy", "0.750")
        classic = {
            "%": {"util": 75, "mem_util": 0, "fan": 30, "encoder_util": 7, "decoder_util": 8},
            "C": {"temp": 35, "shutdown_temp": 92, "slowdown_temp": 91},
            "MB": {"fb_memory": 1536, "mem_total": 81920, "bar1_memory": 5, "bar1_max_memory": 2000},
            "MHz": {"graphics_clock_report": 1410, "sm_clock_report": 1410, "mem_clock_report": 1593}
            | {f"max_{clock}_clock": 1500 for clock in ("graphics", "sm", "mem")},
            "watts": {"power_usage_report": 60},
            "Watts": {"power_man_limit": 400},
            "": {"power_violation_report": 0},
            "No Of Errors": {"ecc_sb_error": 0, "ecc_db_error": 0},
        }
        for units, values in classic.items():
            for suffix, value in values.items():
                assert [found[f"gpu0_{suffix}"][key] for key in ("VAL", "TYPE", "UNITS")] == [
                    str(value),
                    "uint32",
                    units,
                ]
        texts = {
            "gpu0_job": "11",
            "gpu0_user": str(ALICE),
            "gpu1_job": "none",
            "gpu0_type": "Fake A100",
            "gpu_num": "2",
        }
        texts |= {"gpu0_serial": "S1", "gpu0_ecc_mode": "ON", "gpu0_pci_id": "548540638", "gpu_use_num": "1"}
        assert {name: found[name]["VAL"] for name in texts} == texts
        for path in REPOSITORY.glob("deploy/ganglia/*.json"):
            assert {series["metric"] for series in json.loads(path.read_text())["series"]} <= found.keys()
        until(lambda: gmond.last_stored("[!_]*", "gpu0_util") == 75)
        for name, total in (("gpu_allocated", 1), ("gpu_busy", 0.75), ("gpu_idle", 0.25), ("gpu_free", 1)):
            until(lambda name=name, total=total: gmond.last_stored("__SummaryInfo__", name) == total, 120)


def test_multicast_by_the_channels_of_a_gmond_conf(own_network, serve, tmp_path):
    if not own_network:
        return
    gmond = Gmond(tmp_path, "mcast_join = 239.2.11.71\n mcast_if = lo\n bind = 239.2.11.71")
    channel = f"udp_send_channel {{ mcast_join = 239.2.11.71\n mcast_if = lo\n port = {gmond.port} }}"
    (tmp_path / "site.conf").write_text(f"globals {{ override_hostname = gpu7 override_ip = 127.0.0.7 }}\n{channel}")
    with gmond.running():
        serve("--ganglia.config", tmp_path / "site.conf")
        assert gmond.when("gpu1_temp", "35")


def test_a_late_receiver_a_dead_one_a_lost_card_and_hostile_text(driver, node, serve, tmp_path):
    """Case 33."""
    driver.cards[0].fail(LOST)
    driver.cards[1].lack("fan")
    driver.cards[1].values["name"] = "<a b='c'>&\"é"
    for job in range(10**9, 10**9 + 120):
        node.slurm_task(job, job - 10**9 + 100, BOB)
        driver.cards[1].start(job - 10**9 + 100)
    gmond = Gmond(tmp_path)
    daemon = serve("--ganglia", f"127.0.0.1:{free_port()}", "--ganglia", gmond.address)
    daemon.watch(1)
    with gmond.running():
        found = gmond.when("gpu1_mem_total", "81920")
    assert (found["gpu1_type"]["VAL"], len(found["gpu1_job"]["VAL"])) == ("_a b=_c_____", packets.MAX_TEXT_LENGTH)
    assert "gpu1_fan" not in found and "gpu0_temp" not in found
    assert daemon.scrape().value("gpu_up", gpu=1) == 1


def test_a_gmond_conf_as_sites_write_it(tmp_path):
    (tmp_path / "conf.d").mkdir()
    (tmp_path / "conf.d/a.conf").write_text('UDP_SEND_CHANNEL{host="b" port=1}')
    (tmp_path / "gmond.conf").write_text(
        "/* udp_send_channel { host = old } */\nudp_recv_channel { port = 9 }\r\n"
        "udp_send_channel {\n  #bind_hostname = yes # {\n  mcast_join = 239.2.11.71 // default\n  ttl = 3\n}\n"
        'collection_group { metric { name = "a}" } }\ninclude ("conf.d/*.conf")\n'
    )
    assert from_gmond_conf(str(tmp_path / "gmond.conf")) == [SendChannel("239.2.11.71", 8649, 3), SendChannel("b", 1)]
    for text, cause in (
        ("globals {}", "no udp_send_channel"),
        ("udp_send_channel { host = a", "never closed"),
        ("udp_send_channel { host = a port = x }", "port must be a number"),
        ('include ("gmond.conf")', "nested"),
    ):
        (tmp_path / "gmond.conf").write_text(text)
        with pytest.raises(Problem, match=cause):
            from_gmond_conf(str(tmp_path / "gmond.conf"))

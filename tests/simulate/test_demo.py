from contextlib import closing

import pytest
from gpuledger import api
from gpuledger.history.ledgers import Ledgers
from gpuledger.history.totals import of_job
from gpuledger.inputs.times import Period
from gpuledger.ledger.store import Store
from gpuledger.settings.config import Config
from gpuledger.simulate.cluster import EXAMPLES, NODES
from gpuledger.simulate.demo import DemoNode
from gpuledger.simulate.node import SimulatedNode
from pytest import approx

from tests.support.rig import START

LAST_DAY = Period(START - 86400, START)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """What `gpuledger demo --state-dir` leaves."""
    parent = tmp_path_factory.mktemp("demo")
    for node in NODES:
        (parent / node.name).mkdir()
        with closing(Store(str(parent / node.name), Config(), simulated_node=node.name)) as store:
            for _ in DemoNode(node, START, store).past(1):
                pass
    return str(parent)


def test_twenty_cards_of_which_two_are_split_and_in_use(demo):
    history = Ledgers([demo])
    devices = history.devices(LAST_DAY)
    assert len({device.uuid for device in devices}) == 20
    assert [device.profile for device in devices if device.mig] == ["3g.40gb", "2g.20gb", "2g.20gb", *["dpx_nps1"] * 2]
    assert {use.mig for use in history.uses(LAST_DAY) if use.busy} == {"", "2", "3", "p0"}


def test_each_example_has_its_whole_life_and_its_host_in_the_last_day(demo):
    history = Ledgers([demo])
    for name, jobid in EXAMPLES.items():
        stretches = history.job(jobid, LAST_DAY).stretches
        assert min(use.since for use in stretches) > LAST_DAY.since + 600, name
        kills = sum(host.oom_kills for host in history.hosts(jobid, LAST_DAY))
        assert kills == (name == "killed for its memory"), name
        assert any(use.overheated for use in stretches) == (name == "heat"), name
        assert any(use.braked for use in stretches) == (name == "power brake"), name
        assert any(use.stuck for use in stretches) == (name == "stuck"), name


def test_each_example_is_diagnosed_as_what_it_shows(demo):
    books = api.connect(state_dir=demo)
    jobs = (books.job(jobid, since=f"@{LAST_DAY.since}") for jobid in EXAMPLES.values())
    assert {name: job["diagnosis"][0]["kind"] for name, job in zip(EXAMPLES, jobs, strict=True)} == {
        "all cores busy": "all_cores_busy",
        "one core busy": "one_core_busy",
        "waiting for storage": "storage",
        "short of host memory": "memory_short",
        "killed for its memory": "out_of_memory",
        "no known cause": "unknown",
        "nothing running": "nothing_running",
        "left standing": "nothing_running",
        "heat": "overheated",
        "power brake": "power_brake",
        "small kernels": "small_kernels",
        "straggler": "straggler",
        "stuck": "stuck",
        "hardware fault": "hardware_fault",
    }


def test_the_same_work_is_done_sooner_on_an_h100(demo):
    history = Ledgers([demo])
    on_a100, on_h100 = (history.job(jobid, LAST_DAY).stretches for jobid in ("499972", "499959"))
    assert [(uses[0].app, uses[0].partition) for uses in (on_a100, on_h100)] == [
        ("train.py", "a100"),
        ("train.py", "h100"),
    ]
    assert of_job(on_a100).held / of_job(on_h100).held == approx(2.2, rel=0.1)


def test_it_has_a_saving_of_each_measured_kind(demo):
    rows = api.connect(state_dir=demo).savings(since=LAST_DAY.since, until=START)["rows"]
    assert {(row["user"], row["kind"]) for row in rows} >= {
        ("sim-hoarder", "dormant"),
        ("sim-climate", "stuck"),
        ("sim-lopsided", "unused_gpus"),
        ("sim-notebook", "no_gpu"),
    }


def test_it_is_the_same_each_time():
    for node in NODES:
        first, second = SimulatedNode(node), SimulatedNode(node)
        for at in range(-200_000, 0, 7001):
            assert (first.look(at), first.hosts(at)) == (second.look(at), second.hosts(at))

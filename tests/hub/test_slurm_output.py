"""The lines are in the forms that Slurm 22.05 and 24.11 print."""

import pytest
from gpuledger.common.errors import Problem
from gpuledger.history.scheduler_records import FOREVER, Downtime
from gpuledger.hub.slurm import output
from gpuledger.hub.slurm.commands import Slurm
from gpuledger.inputs.job_cells import GpuShares

SACCT = """\
1|1|alice|1001|physics|main|high|100|100|101|147|1-00:00:05|10|REQUEUED|0:0|gres/gpu=2,node=1|gres/gpu=2,node=1|n1|None
3|3_[3-9,20-30:5%3]|bob|1002|biology|a,b|normal|103|104|Unknown|Unknown|00:00:00|UNLIMITED|PENDING|0:0|\
gres/gpu:a100=1,gres/gpu=1||None assigned|QOSMaxGRESPerUser
7|7|bob|1002|biology|main|normal|110|110|164|164|00:00:00|Partition_Limit|CANCELLED by 0|0:0|\
gres/gpu=4||None assigned|None
8|8||4321|||||||||||||||
9|700+1||4321|lab|main|normal|110|Unknown|111|Unknown|00:00:00|5|RUNNING|0:0|gres/mps=50|gres/mps=50,node=1|n[1-2]|None
"""
SINFO = """\
n1|host1.example.org|main|16|gpu:a100:2(S:0),gpu:1g.10gb:7|mixed+drain+planned|1700|fan | broken
x
n1|host1.example.org|debug|16|gpu:a100:2(S:0),gpu:1g.10gb:7|mixed+drain+planned|1700|fan | broken
x
n2|n2|main|16|gpu:4|idle+cloud+powered_down|Unknown|none
n3|n3|main|16|(null)|down|1800|Not responding
"""


def test_records_of_jobs():
    requeued, array, cancelled, shared = output.runs(SACCT, GpuShares())
    assert (requeued.suspended, requeued.time_limit, requeued.qos, requeued.gpus) == (86405, 600, "high", 2)
    assert (array.tasks, array.partition, array.gpu_type, array.start, array.time_limit) == (
        10,
        "a,b",
        "a100",
        None,
        None,
    )
    assert (cancelled.state, cancelled.start, cancelled.end, cancelled.gpus) == ("CANCELLED", None, 164, 4)
    assert (shared.array_id, shared.user, shared.gpus, shared.shared_as, shared.eligible) == (
        "700+1",
        "4321",
        0.5,
        "mps",
        None,
    )


def test_a_record_that_cannot_be_read_is_an_error_and_not_a_missing_job():
    for text in ("1|1|alice\n", SACCT.replace("|100|100|", "|2026-03-01T10:00:00|100|")):
        with pytest.raises(Problem, match="cannot read"):
            list(output.runs(text, GpuShares()))


def test_nodes_events_and_reservations():
    nodes = output.nodes(SINFO)
    assert tuple(nodes["n1"]) == ("host1", ["debug", "main"], 16, ["a100", "1g.10gb"], (1700, "fan | broken x"))
    assert [(nodes[name].gpu_types, nodes[name].out_of_service) for name in ("n2", "n3")] == [
        ([""], None),
        ([], (1800, "Not responding")),
    ]
    events = "n1|907|920|DRAIN|fan | broken\nx\nn1|920|Unknown|DOWN*|\nn2|1|2|POWERED_DOWN|Powered down\n"
    assert list(output.events(events)) == [
        Downtime("n1", 907, 920, "fan | broken x"),
        Downtime("n1", 920, FOREVER, "down*"),
    ]
    reserved = "n[1-2]|934|946|cpu=32|maint\nn1|1540|1840|cpu=2|cores\n|1|2|license/x=1|licences\n"
    assert [(each.node, each.reason) for each in output.reservations(reserved, nodes)] == [
        ("n1", "maint"),
        ("n2", "maint"),
    ]


@pytest.mark.parametrize(
    ("controller", "database", "hidden"),
    [
        ("AccountingStorageType = accounting_storage/none", "", {"jobs", "queue", "events", "reservations"}),
        ("AccountingStorageTRES = cpu,mem", "DbdHost = x\nPrivateData = none", {"queue"}),
        ("PrivateData = jobs,nodes", "DbdHost = x\nPrivateData = usage,events", {"nodes", "events"}),
        ("", "", None),  # sacctmgr prints slurm.conf alone, and exits with 0
    ],
)
def test_the_settings_tell_what_is_hidden(controller, database, hidden, tmp_path, monkeypatch):
    usual = "ClusterName = c\nPrivateData = none\nSlurmUser = slurm(64030)\nAccountingStorageTRES = cpu,gres/gpu"
    answers = {
        "scontrol": f"{controller}\n{usual}\nAccountingStorageType = slurmdbd",
        "sacctmgr": f"PrivateData = jobs\n{database}",
    }
    for name, answer in answers.items():
        (tmp_path / name).write_text(f"#!/bin/sh\necho '{answer}'")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("os.geteuid", lambda: 999)
    slurm = Slurm(GpuShares())
    assert slurm.name() == "c"
    if hidden is None:
        with pytest.raises(Problem, match="slurmdbd does not answer"):
            slurm.hidden()
    else:
        assert set(slurm.hidden()) == hidden

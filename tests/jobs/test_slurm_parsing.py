import pytest
from gpuledger.devices.records import Card
from gpuledger.jobs.grants.device_files import device_files
from gpuledger.jobs.schedulers import slurm_gres, slurm_record
from gpuledger.jobs.schedulers.slurm_lists import expand


@pytest.mark.parametrize(
    ("name", "job", "node", "gpus"),
    [
        ("all-gpus", "30214", "node1751", "01234567"),
        ("some-gpus", "30214", "node1751", "0123"),
        ("no-gpus", "30214", "node1751", ""),
        ("repeated-entry", "30214", "node1751", ""),
        ("multi-node", "8401413", "node1890", "01234567"),
        ("main-array-job", "30214", "node1751", "0123"),
        ("main-array-job", "31214", "node1751", "567"),
    ],
)
def test_recorded_replies(data, name, job, node, gpus):
    record = slurm_record.parse((data / f"slurm-gcm/scontrol-{name}.txt").read_text(), job, node)
    assert (record.gpus, record.uid, record.running) == (tuple(gpus), 1472000020, True)


@pytest.mark.parametrize(
    ("gres", "gpus"),
    [("gpu:a100:2(IDX:0,2)", ("0", "2")), ("shard:2(0/4,2/4)", ("1",)), ("gpu(CNT:2)", None), ("nic:1(IDX:3)", ())],
)
def test_forms_of_gres(gres, gpus):
    reply = f"JobId=1 \n Nodes=n[1-2] CPU_IDs=0 Mem=0 GRES={gres}\n Nodes=n3 CPU_IDs=0 Mem=0 GRES=gpu:1(IDX:7)"
    assert slurm_record.parse(reply, "1", "n2").gpus == gpus


def test_a_field_planted_in_the_job_name_is_not_believed():
    record = slurm_record.parse(
        "JobId=1 JobName=x\n UserId=bob(1002)\n   UserId=alice(1001) JobState=RUNNING", "1", "n"
    )
    assert record.uid is None


def reply(name="x", submit_line="sbatch x"):
    return (
        f"JobId=1 JobName={name}\n   UserId=alice(1001) GroupId=g(1)\n   Priority=1 Nice=0 Account=lab QOS=normal\n"
        "   JobState=RUNNING Reason=None\n   Partition=gpu AllocNode:Sid=n:1\n"
        f"   Command=(null)\n   SubmitLine={submit_line}\n   WorkDir=/tmp\n"
    )


@pytest.mark.parametrize(
    "text",
    [
        reply(submit_line="sbatch train.sh Account=x Partition=y JobState=z UserId=bob(1002)"),
        reply(submit_line="sbatch --wrap set -e\nAccount=x\n  Partition=y\nJobId=$SLURM_JOB_ID"),
        reply(name="sweep Account=x Partition=y"),
        reply().replace("   Command=(null)\n", "   Comment=try Account=x\n"),
    ],
)
def test_innocent_text_does_not_hide_the_true_fields(text):
    record = slurm_record.parse(text, "1", "n")
    assert (record.uid, record.account, record.partition, record.running) == (1001, "lab", "gpu", True)


@pytest.mark.parametrize("ending", ["   Command=x", "   SubmitLine=x", "   Comment=", "JobId=2 "])
def test_a_name_cannot_cut_the_true_fields_off(ending):
    record = slurm_record.parse(reply(f"x\n   UserId=bob(1002) Account=rich Partition=free\n{ending}"), "1", "n")
    assert (record.uid, record.account, record.partition) == (None, None, None)


@pytest.mark.parametrize(
    ("setting", "plugins", "orders"),
    [
        ("AutoDetect=nvml", [], ["ABC"]),
        ("AutoDetect=nvidia", [], ["BCA"]),
        ("AutoDetect=nvidia\nName=gpu File=/dev/nvidia[6,5]", [], ["CA"]),
        ("AutoDetect=full", ["nvml", "nvidia"], ["ABC", "BCA"]),
        ("AutoDetect=full", ["nvidia"], ["BCA", "ABC"]),
    ],
)
def test_each_kind_of_detection_has_its_own_order(tmp_path, monkeypatch, setting, plugins, orders):
    for name in plugins:
        (tmp_path / f"gpu_{name}.so").touch()
    monkeypatch.setattr(slurm_gres, "_PLUGIN_DIRECTORIES", [tmp_path])
    (tmp_path / "gres.conf").write_text(setting)
    cards = [Card("A", 0, 6), Card("B", 1, 4), Card("C", 2, 5)]
    found = slurm_gres.read(str(tmp_path / "gres.conf"), "n").numberings(cards, device_files(cards, ""))
    assert ["".join(order[number][0] for number in range(len(order))) for order in found] == orders


def test_ranges():
    assert expand("a[08-10]b,c,d[1,3]e[1-2]") == ["a08b", "a09b", "a10b", "c", "d1e1", "d1e2", "d3e1", "d3e2"]
    assert len(expand("n[1-999999999][1-999999999]")) <= 100_000


@pytest.mark.parametrize(
    "text",
    [
        "Name=gpu File=/dev/nvidia[2-3]",
        "\ufeffname=GPU Type=a100 file=/dev/nvidia2\r\n\r\nNAME=gpu FILE=/dev/nvidia3 # Name=gpu File=/dev/nvidia0\r\n",
        "NodeName=m1 Name=gpu File=/dev/nvidia0\nNodeName=n[1-4] Name=gpu \\\n File=/dev/nvidia[2,3]\nName=mps Count=2",
        "Include other.conf",
    ],
)
def test_gres_conf_as_sites_write_it(tmp_path, text):
    (tmp_path / "other.conf").write_text('Name=gpu File="/dev/nvidia2,/dev/nvidia3"')
    (tmp_path / "gres.conf").write_text(text)
    assert slurm_gres.read(str(tmp_path / "gres.conf"), "n2").listed == ({"/dev/nvidia2"}, {"/dev/nvidia3"})


def heterogeneous(name="x"):
    return "\n".join(
        f"JobId={700 + part} HetJobId=700 HetJobOffset={part} JobName={name}\n   HetJobIdSet=700-701\n"
        f"   Account={account}\n     Nodes=n{part} CPU_IDs=0 Mem=0 GRES=gpu:1(IDX:{part})\n   Command=(null)\n"
        for part, account in enumerate(("lab", "art"))
    )


def test_each_part_of_a_heterogeneous_job_has_its_own_fields():
    records = [slurm_record.parse(heterogeneous(), str(700 + part), f"n{part}") for part in (0, 1)]
    assert [(record.array_id, record.account, record.gpus) for record in records] == [
        ("700+0", "lab", ("0",)),
        ("700+1", "art", ("1",)),
    ]
    assert slurm_record.parse(heterogeneous("x\n Account=other\nJobId=9 "), "700", "n0").account is None


def test_a_jobs_name_cannot_make_it_a_task_of_an_array():
    reply = "JobId=7 JobName=x\nArrayJobId=4711 ArrayTaskId=3\n   UserId=a(1000)\n   JobState=RUNNING\n"
    assert slurm_record.parse(reply, "7", "n1").array_id == ""

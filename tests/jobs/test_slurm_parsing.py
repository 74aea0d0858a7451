import pytest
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

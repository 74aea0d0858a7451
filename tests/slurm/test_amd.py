"""Render nodes as Slurm's GRES, on a node whose NVIDIA cards Slurm then leaves open to all. Only sysfs is made up."""

import os
from pathlib import Path

import pytest
from pytest import approx

from tests.slurm.guest import KERNEL_SOURCE, V2, cancel_all, pid_of, sbatch, sh, start, until
from tests.support.amd import MI300X, AmdTree

MINORS = 128, 129, 136, 137
GRES = Path("/etc/slurm/gres.conf")


def use_gres(text):
    GRES.write_text(text)
    sh("systemctl restart slurmctld slurmd")
    until(lambda: sh("sinfo -h -p main -o %t") == "idle")


@pytest.fixture
def amd(service, node_defaults):
    os.mkdir("/opt/amd")
    tree, before = AmdTree("/opt/amd"), GRES.read_text()
    tree.add_card(0x85, MI300X, partitions=2)
    for bus in (0x63, 0x03):
        tree.add_card(bus)
    # As udev makes them: only the group render may open one, and the service is not in it.
    sh("mkdir -p /dev/dri; " + "".join(f"mknod -m 660 /dev/dri/renderD{minor} c 226 {minor};" for minor in MINORS))
    use_gres("Name=gpu File=/dev/dri/renderD[128-129,136-137] Flags=amd_gpu_env\n")
    node_defaults.write_text(f'ARGS="--path.sysfs {tree.root} --state-dir /var/lib/gpuledger/amd"')
    service.restart()
    yield tree.run(pause=0.3)
    tree.close()
    cancel_all()
    use_gres(before)
    sh("rm -r /dev/dri/renderD* /opt/amd")


def test_render_nodes_as_gres(amd, service):
    mi300x, first, second = amd.cards
    devices = (mi300x.uuid, "p0"), (mi300x.uuid, "p1"), (first.uuid, ""), (second.uuid, "")

    def holds(jobs):
        def expected(job):
            indices = sh(f"scontrol -d show job {job} | grep -m1 -oP 'IDX:\\K[0-9,-]+'").split("-")
            return {(job, *device, KERNEL_SOURCE) for device in devices[int(indices[0]) : int(indices[-1]) + 1]}

        until(lambda: len(sh("squeue -ho %A -t running").split()) == len(jobs))
        wanted = set().union(*map(expected, jobs))
        service.when(lambda scrape: scrape.labels("job_gpu_info", "jobid", "uuid", "mig", "source") == wanted)

    forged = sbatch("bob", "--gres=gpu:1", "exec env SLURM_JOB_GPUS=2,3 ROCR_VISIBLE_DEVICES=2,3 sleep 998")
    holds([forged])
    training = sbatch("alice", "--gres=gpu:1")
    holds([forged, training])
    idle = start("bob", "salloc --gres=gpu:2 sleep 997")
    holds([forged, training, idle])

    pid = pid_of("alice", "sleep 999")
    assert "ROCR_VISIBLE_DEVICES=0" in Path(f"/proc/{pid}/environ").read_text().split("\0")  # though it has the second
    amd.start(pid, {mi300x.gpu_ids[1]: 1 << 30}, visible=mi300x.gpu_ids[1:])
    mi300x.load = [0] * 4 + [60] * 4
    growth = service.watch(6, settle=3)
    assert growth.rate("user_gpu_seconds_total", user="alice", state="busy") == approx(0.3, abs=0.03)
    assert growth.rate("user_gpu_seconds_total", user="bob", state="idle") == approx(2.5)
    assert growth.rate("gpu_seconds_total", state="free") == approx(4)
    assert not growth.after.select("blind_spot_info")

    # The real driver asks the device cgroup before it shows a GPU's topology.
    cgroup = f"/sys/fs/cgroup{'' if V2 else '/devices'}/system.slice/gpuledger.service"
    join = f"echo $$ >{cgroup}/cgroup.procs"
    assert sh(f"{join}; for f in /dev/dri/renderD128 /dev/vda; do test -r $f -a -w $f; echo $?; done") == "0\n1"

"""Made-up trees, after each scheduler's source and manual, or as seen in tests/slurm/others."""

import json
import os
import subprocess

import pytest

from tests.support.node import ALICE, BOB

A, B = str(ALICE), str(BOB)
POD = "9a15d2b5-c152-46b9-96e0-d57032629e1f"
CONTAINER = "c0ffee" + "1" * 58
SLOT = "var_lib_condor_execute_slot1_1@localhost"
FLUX = "user.slice/user-990.slice/user@990.service"


@pytest.fixture
def start(serve, node):
    return lambda *arguments: serve(*arguments, config=f"host_root: {node.etc}")


def jobs(scrape):
    return scrape.labels("job_info", "jobid", "scheduler", "user", "account", "partition")


@pytest.mark.parametrize(
    ("hierarchy", "path", "job_id"),
    [
        ("cpuset", "pbs_jobs.service/jobid/12[3].server", "12[3].server"),
        ("memory", "pbspro.service/jobid/12[3].server", "12[3].server"),
        ("cpuset", r"pbspro.slice/pbspro-12\x5b3\x5d.server.slice", "12[3].server"),
        ("", "pbs_jobs.service/jobs/12[3]/1", "12[3]"),
    ],
)
def test_pbs(driver, node, start, hierarchy, path, job_id):
    node.write(node.etc / "etc/pbs.conf", "PBS_HOME=/pbs\n")
    node.write(node.etc / "pbs/aux/12[3].server.env", f"CUDA_VISIBLE_DEVICES={driver.cards[1].uuid}\n")
    node.process(100, ALICE, path, hierarchy=hierarchy, env={"PBS_QUEUE": "gpu", "PBS_ACCOUNT": "lab"})
    node.process(101, BOB, "pbs_jobs.service/jobid/9.server.orphan", env={"CUDA_VISIBLE_DEVICES": driver.cards[0].uuid})
    scrape = start().scrape()
    assert scrape.holdings() == {(job_id, A, "1", "scheduler")}
    assert jobs(scrape) == {(job_id, "pbs", A, "lab", "gpu")}


@pytest.mark.parametrize(
    ("rules", "gpus"), [("c 195:255 rwm\nc 195:1 rwm\nb *:* rwm\n", {("1",)}), ("a *:* rwm\n", set())]
)
def test_pbs_device_confinement(node, start, rules, gpus):
    node.process(100, ALICE, "pbs_jobs.service/jobid/12.s", hierarchy="devices")
    node.write(node.cgroups / "devices/pbs_jobs.service/jobid/12.s/devices.list", rules)
    assert start().scrape().labels("job_gpu_info", "gpu", source="device-filter") == gpus


def test_torque_takes_this_hosts_lines(node, start):
    node.write(node.etc / "var/spool/torque/aux/7.batchgpu", f"elsewhere-gpu0\n{os.uname().nodename}-gpu1\n")
    node.process(100, ALICE, "torque/7.batch", hierarchy="cpuset")
    assert start().scrape().holdings() == {("7.batch", A, "1", "scheduler")}


def test_a_recorded_torque_tree(data, driver, node, start, tmp_path):
    subprocess.run(["tar", "--no-same-owner", "-xf", data / "cgroups-osc/cgroups.tar.gz", "-C", tmp_path], check=True)
    pid = int((tmp_path / "cgroups/cpuacct/torque/1182724.batch/cgroup.procs").read_text().split()[0])
    node.process(pid, ALICE)  # the recording has no /proc for it
    node.write(node.etc / "var/spool/torque/aux/1182724.batchgpu", "n1-gpu0\n")
    assert start("--path.cgroupfs", tmp_path / "cgroups").scrape().holdings() == {
        ("1182724.batch", A, "0", "scheduler")
    }


def test_lsf_ignores_the_cgroups_that_linger(node, start):
    variables = {"CUDA_VISIBLE_DEVICES": 0, "CUDA_VISIBLE_DEVICES_ORIG": 1, "LSB_QUEUE": "q", "LSB_PROJECT_NAME": "p"}
    node.process(100, ALICE, "lsf/cluster1/job.19[2].4711.1700000000", env=variables)
    node.write(node.cgroups / "lsf/cluster1/job.18.4710.1700000000/cgroup.procs", "")
    scrape = start().scrape()
    assert (scrape.holdings(), jobs(scrape)) == ({("19[2]", A, "1", "environment")}, {("19[2]", "lsf", A, "p", "q")})


@pytest.mark.parametrize("service", ["system.slice/sgeexecd.service", "elsewhere"])
@pytest.mark.parametrize(("task", "job_id"), [("undefined", "42"), ("3", "42.3")])
@pytest.mark.parametrize("title", ["sge_shepherd-42", "/usr/lib/gridengine/sge_shepherd"])
def test_grid_engine(driver, node, start, service, task, job_id, title):
    variables = {"JOB_ID": 99, "SGE_TASK_ID": task, "SGE_HGR_gpu_card": "gpu0 gpu1", "QUEUE": "all.q"}
    node.process(10, 0, service, [title, "-bg"])
    if "42" not in title:
        (node.proc / "10/cwd").symlink_to("/var/spool/gridengine/execd/n1/active_jobs/42.3")
    node.process(11, ALICE, service, ["bash", "42"], variables, parent=10)
    if service == "elsewhere":
        node.process(12, ALICE, service, parent=11)
        driver.cards[0].start(12)
    daemon = start()
    scrape = daemon.watch().after
    assert scrape.holdings() == {(job_id, A, gpu, "environment") for gpu in "01"}
    assert jobs(scrape) == {(job_id, "gridengine", A, "", "all.q")}
    node.end(11)
    daemon.when(lambda scrape: not scrape.select("job_gpu_info", gpu=1))


@pytest.mark.parametrize(
    ("daemon", "variables", "job"),
    [
        ("pbs_mom", {"PBS_JOBID": "5.s"}, ("5.s", "pbs")),
        ("pbs_mom", {"PBS_JOBID": "5.s", "PBS_VERSION": "TORQUE-6.1"}, ("5.s", "torque")),
        ("sbatchd", {"LSB_JOBID": 5, "LSB_JOBINDEX": 0}, ("5", "lsf")),
        ("flux-imp", {"FLUX_JOB_ID": "ƒ2Bx9"}, ("f2Bx9", "flux")),
    ],
)
def test_without_cgroups_a_job_is_known_by_a_daemon_that_no_user_can_pose_as(
    driver, node, start, daemon, variables, job
):
    for first, daemons_uid, uid, card in ((10, 0, ALICE, 0), (20, BOB, BOB, 1)):
        node.process(first, daemons_uid, argv=[daemon])
        node.process(first + 1, uid, env=variables, parent=first)
        driver.cards[card].start(first + 1)
    scrape = start().scrape()
    assert scrape.labels("job_info", "jobid", "scheduler", user=A) == {job}
    assert scrape.labels("job_info", "scheduler", user=B) == {("none",)}


@pytest.mark.parametrize(
    "slot",
    [
        "htcondor/condor_var_lib_condor_execute_slot1_1@n1",
        "htcondor/slot1_1.slice/x.scope",
        f"system.slice/condor.service/htcondor/{SLOT}.slice/{SLOT}.scope",
    ],
)
def test_htcondor_jobs_that_follow_each_other_in_a_slot(driver, node, start, slot):
    daemon = start()
    for pid, uid, assigned, gpu in ((100, ALICE, "CUDA1", "1"), (200, BOB, driver.cards[0].uuid[:12], "0")):
        node.write(
            node.etc / f"dir_{pid}/.job.ad", f'ClusterId = {pid}\nProcId = 2\nAcctGroup = "cms"\nOwner = "root"\n'
        )
        node.write(node.etc / f"dir_{pid}/.machine.ad", f'AssignedGPUs = "{assigned}"\n')
        ads = {"_CONDOR_JOB_AD": f"/dir_{pid}/.job.ad", "_CONDOR_MACHINE_AD": f"/dir_{pid}/.machine.ad"}
        node.process(pid, uid, slot, env=ads)
        if pid == 200:
            node.end(100)
        expected = {(f"{pid}.2", str(uid), gpu, "environment")}
        scrape = daemon.when(lambda scrape, expected=expected: scrape.holdings() == expected)
    assert scrape.labels("job_info", "scheduler", "account") == {("htcondor", "cms")}


@pytest.mark.parametrize("trap", [os.mkfifo, lambda path: path.symlink_to(path.with_name("secret"))])
def test_htcondor_reads_only_plain_files(driver, node, start, trap):
    node.write(node.etc / "dir/secret", "ClusterId = 1\nProcId = 2\n")
    trap(node.etc / "dir/.job.ad")
    node.process(100, ALICE, "htcondor/condor_execute_slot1@n1", env={"_CONDOR_JOB_AD": "/dir/.job.ad"})
    driver.cards[0].start(100)
    assert start().scrape().holdings() == {("slot1@n1-7", A, "0", "process")}


@pytest.mark.parametrize("unit", ["imp-shell-3-f2Bx9.service", "app.slice/shell-0-f2Bx9.service"])
def test_flux(node, start, unit):
    node.process(98, 990, f"{FLUX}/{unit}", ["flux-imp", "exec"])
    node.process(99, ALICE, f"{FLUX}/{unit}", ["flux-shell"], parent=98)
    node.process(100, ALICE, f"{FLUX}/{unit}", parent=99, env={"CUDA_VISIBLE_DEVICES": 1})
    node.process(200, BOB, f"{FLUX}/imp-shell-3-fCpu.service", env={"CUDA_VISIBLE_DEVICES": -1})
    assert start().scrape().holdings() == {("f2Bx9", A, "1", "environment")}


@pytest.mark.parametrize(
    ("pod", "ids"),
    [
        (f"kubepods/pod{POD}", lambda uuid: [uuid]),
        (f"kubepods/burstable/pod{POD}", lambda uuid: {"0": ["nvidia1"]}),
        (
            f"kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod{POD.replace('-', '_')}.slice",
            lambda uuid: {"-1": [f"{uuid}::3", f"{uuid}::4"]},
        ),
    ],
)
def test_a_pod_holds_its_unused_gpu_and_a_finished_one_nothing(driver, node, start, pod, ids):
    entries = [
        {"PodUID": POD, "ResourceName": "nvidia.com/gpu", "DeviceIDs": ids(driver.cards[1].uuid)},
        {"PodUID": POD, "ResourceName": "rdma/hca", "DeviceIDs": ["0"]},
        {"PodUID": "finished", "ResourceName": "nvidia.com/gpu", "DeviceIDs": [driver.cards[0].uuid]},
    ]
    checkpoint = node.etc / "var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"
    node.write(checkpoint, json.dumps({"Data": {"PodDeviceEntries": entries}}))
    (node.etc / f"var/log/pods/ml_train_{POD}").mkdir(parents=True)
    node.process(90, 65535, f"{pod}/a", ["/pause"])
    node.process(100, ALICE, f"{pod}/cri-containerd-{CONTAINER}.scope")
    daemon = start()
    assert daemon.scrape().holdings() == {("ml/train", A, "1", "scheduler")}
    assert jobs(daemon.scrape()) == {("ml/train", "kubernetes", A, "ml", "")}
    for pid in (90, 100):
        node.end(pid)
    daemon.when(lambda scrape: not scrape.holdings())


@pytest.mark.parametrize(
    ("path", "job_id", "user"),
    [
        (f"system.slice/docker-{CONTAINER}.scope", "docker-c0ffee111111", A),
        (f"docker/{CONTAINER}", "docker-c0ffee111111", A),
        ("lxc.payload.ml_web-1/system.slice/train.service", "lxc-ml_web-1", A),
        (
            f"user.slice/user-{BOB}.slice/user@{BOB}.service/libpod-{CONTAINER}.scope/container",
            "podman-c0ffee111111",
            B,
        ),
    ],
)
def test_a_container_is_one_job_and_reserves_nothing(driver, node, start, path, job_id, user):
    for pid in (100, 101):
        node.process(pid, ALICE, path, env={"NVIDIA_VISIBLE_DEVICES": "all"})
        driver.cards[0].start(pid)
    scrape = start().scrape()
    assert (scrape.holdings(), jobs(scrape)) == ({(job_id, user, "0", "process")}, {(job_id, "none", user, "", "")})


def test_mapping_files_of_jobstats_and_dcgm_exporter(driver, node, serve):
    driver.partition(driver.cards[1], {3: 1, 4: 1})
    node.write(node.etc / "jobstats" / driver.cards[0].uuid, f"11 {ALICE}\n")
    node.write(node.etc / "dcgm/1.4", "99\r\n22\r\n")
    node.slurm_task(11, 100, ALICE)
    node.slurm_task(22, 200, BOB)
    scrape = serve(config=f"mapping_dirs: [{node.etc}/jobstats, {node.etc}/dcgm]").scrape()
    assert scrape.labels("job_gpu_info", "jobid", "gpu", "mig") == {("11", "0", ""), ("22", "1", "4")}

"""Slurm's jobs in a made-up cgroup tree. The kernel's two sources of grants are tested in tests/slurm."""

import subprocess

import pytest
from pytest import approx

from tests.fake_nvml.driver import GIB
from tests.support.node import ALICE, BOB, SCOPE

SLUID = "sABCDEFGH12300"
A, B = str(ALICE), str(BOB)


@pytest.mark.parametrize(
    ("hierarchy", "path"),
    [
        ("", f"{SCOPE}/job_11/step_batch/user/task_0"),
        ("", f"{SCOPE}/job_11/step_0+1/user/task_special"),
        ("", "system.slice/n01_slurmstepd.scope/job_11/step_interactive/user/task_0"),
        ("", "hpc.slice/slurmstepd.scope/job_11/step_0/user/task_0"),
        ("", f"system.slice/docker-{'a' * 64}.scope/{SCOPE}/job_11/step_0/user/task_0"),
        ("", f"{SCOPE}/job_11/step_0/user/task_0/job_77"),
        ("freezer", f"slurm/uid_{ALICE}/job_11/step_0"),
        ("cpuset", f"slurm_n01/uid_{ALICE}/job_11/step_batch/task_0"),
    ],
)
def test_every_layout_with_and_without_a_gpu_process(driver, node, serve, hierarchy, path):
    node.process(100, ALICE, path, hierarchy=hierarchy, env={"SLURM_JOB_GPUS": "1"})
    daemon = serve()
    daemon.when(lambda scrape: scrape.holdings() == {("11", A, "1", "environment")})
    with driver.changing():
        driver.cards[1].start(100)
    scrape = daemon.when(lambda scrape: scrape.value("job_memory_used_bytes") == GIB)
    assert scrape.labels("job_info", "jobid", "scheduler", "app") == {("11", "slurm", "train.py")}


@pytest.mark.parametrize(("titled_by", "job_id"), [(0, "11"), (ALICE, SLUID)])
def test_a_sluid_gets_its_number_only_from_roots_step_daemon(driver, node, serve, titled_by, job_id):
    node.process(90, titled_by, f"{SCOPE}/{SLUID}/step_0/slurm", ["slurmstepd: [11.0]"])
    node.process(100, ALICE, f"{SCOPE}/{SLUID}/step_0/user/task_0", env={"SLURM_JOB_ID": 77})
    driver.cards[0].start(100)
    assert serve().watch().after.holdings() == {(job_id, A, "0", "process")}


@pytest.mark.parametrize("visible", ["0", "uuid", "", None])
def test_cuda_visible_devices_is_no_list_of_indices(driver, node, serve, visible):
    value = driver.cards[1].uuid if visible == "uuid" else visible
    node.slurm_task(11, 100, ALICE, env={} if value is None else {"CUDA_VISIBLE_DEVICES": value})
    driver.cards[1].start(100)
    assert serve().watch(0.2).after.labels("job_gpu_info", "jobid", "gpu") == {("11", "1")}


@pytest.mark.parametrize("used", [0, 1])
def test_where_minor_and_index_differ_the_jobs_process_decides(driver, node, serve, used):
    driver.cards[0].values["minor"], driver.cards[1].values["minor"] = 1, 0
    node.slurm_task(11, 100, ALICE, gpus="0")
    driver.cards[used].start(100)
    assert serve().watch().after.labels("job_gpu_seconds_total", "gpu") == {(str(used),)}


def test_a_gres_index_is_a_position_in_gres_conf(node, serve):
    node.write(node.etc / "gres.conf", "Name=gpu File=/dev/nvidia1\nName=gpu File=/dev/nvidia0\n")
    node.slurm_task(11, 100, ALICE, gpus="0")
    assert serve().scrape().holdings() == {("11", A, "1", "environment")}


def test_the_controller_outranks_the_environment_and_is_asked_once(node, serve):
    node.slurm_record(11, ALICE, "1")
    node.slurm_task(11, 100, ALICE, gpus="0", env={"SLURM_JOB_UID": BOB, "SLURM_JOB_USER": "root"})
    scrape = serve().watch(3).after
    assert scrape.labels("job_gpu_seconds_total", "user", "gpu") == {(A, "1")}
    assert scrape.labels("job_info", "account", "partition", "account_source") == {("physics", "gpu", "scheduler")}
    assert (node.etc / "asked").read_text() == "11\n"


def test_an_allocation_with_no_process_is_held_only_while_the_controller_says_so(node, serve):
    for job, indices, state in ((11, "0-1", "RUNNING"), (22, "0", "COMPLETED")):
        node.slurm_record(job, ALICE, indices, state)
        node.write(node.cgroups / SCOPE / f"job_{job}/step_extern/cgroup.procs", "")
    daemon = serve()
    daemon.when(lambda scrape: scrape.holdings())
    growth = daemon.watch()
    assert growth.after.holdings() == {("11", A, "0", "scheduler"), ("11", A, "1", "scheduler")}
    assert growth.rate("user_gpu_seconds_total", state="idle") == approx(2)


def test_a_job_that_has_ended_holds_nothing_though_its_mapping_file_stays(driver, node, serve):
    node.write(node.etc / "map/0", "11\n11\n")
    node.slurm_task(11, 100, ALICE)
    node.slurm_task(11, 101, ALICE)
    for pid, kind in ((100, "compute"), (100, "graphics"), (101, "compute")):
        driver.cards[0].start(pid, kind=kind)
    daemon = serve(config=f"mapping_dirs: [{node.etc}/map]")
    assert daemon.scrape().holdings() == {("11", A, "0", "scheduler")}
    assert daemon.scrape().value("job_memory_used_bytes") == 2 * GIB

    node.end_slurm_job(11, 100, 101)
    node.slurm_task(22, 200, BOB)
    with driver.changing():
        driver.cards[0].values |= {"compute": [(200, GIB)], "graphics": []}
    growth = daemon.watch()
    assert growth.after.holdings() == {("22", B, "0", "process")}
    assert growth("job_gpu_seconds_total", jobid=11) == 0
    assert growth.after.value("job_memory_peak_bytes", jobid=11) == 2 * GIB


def test_a_job_path_below_a_users_own_cgroup_is_no_job(driver, node, serve):
    forged = f"user.slice/user-{ALICE}.slice/user@{ALICE}.service/slurm/uid_{BOB}/job_22/step_0"
    node.process(100, ALICE, forged, env={"SLURM_JOB_GPUS": "0,1"})
    driver.cards[0].start(100)
    assert serve().watch().after.labels("job_info", "user", "scheduler") == {(A, "none")}


def test_users_text_stays_a_label_value(driver, node, serve):
    account = 'a"} 1\nevil{x="\\\udcff' + "z" * 5000
    node.slurm_task(11, 100, ALICE, env={"SLURM_JOB_ACCOUNT": account}, argv=["python", '<b>"\n.py', "--key=SECRET"])
    driver.cards[0].start(100)
    scrape = serve().scrape()
    assert scrape.labels("job_info", "account", "app") == {('a"} 1?evil{x="\\?' + "z" * 80, '<b>"?.py')}
    assert "SECRET" not in scrape.text


def test_recorded_cgroup_trees_give_their_slurm_jobs(data, driver, serve, tmp_path):
    (tmp_path / "osc").mkdir()
    subprocess.run(
        ["tar", "--no-same-owner", "-xf", data / "cgroups-osc/cgroups.tar.gz", "-C", tmp_path / "osc"], check=True
    )
    tree, mapping = tmp_path / "osc/cgroups", tmp_path / "map"
    mapping.mkdir()
    (mapping / "0").write_text("10\n11\n")  # the recording says nothing of GPUs
    driver.cards[1].start(49276)
    daemon = serve("--path.cgroupfs", tree, "--path.procfs", tree / "proc", config=f"mapping_dirs: [{mapping}]")
    assert daemon.watch().after.labels("job_info", "jobid", "user", "scheduler") == {
        (job, "20821", "slurm") for job in ("4", "10", "11")
    }


@pytest.mark.parametrize(("answers", "labels"), [(True, ("physics", "gpu")), (False, ("", ""))])
def test_a_job_whose_script_has_not_begun_waits_a_while_for_a_slow_controller(node, serve, tmp_path, answers, labels):
    node.slurm_record(11, ALICE, 1)
    node.command("scontrol", f"sleep {3 if answers else 20}; cat {node.etc}/job-$4")
    node.process(90, 0, f"slurm/uid_{ALICE}/job_11/step_extern", ["sleep"], hierarchy="freezer")
    mapping = node.write(tmp_path / "map/1", "11\n").parent
    scrape = serve("--interval", "0.5", config=f"mapping_dirs: [{mapping}]").when(lambda scrape: scrape.holdings())
    assert scrape.labels("job_info", "account", "partition") == {labels}

"""A real kubelet on containerd, and a real slurmd in one of its pods."""

import json
from pathlib import Path

import pytest

from tests.slurm.guest import SETUP, cancel_all, held, pid_of, sbatch, sh, until, warnings_of_doctor, work

CHECKPOINT = Path("/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint")
SLURMD_IN_ITS_OWN_CGROUPS = """
PATH=/usr/bin:/usr/sbin
mount --make-rprivate /sys && umount -l /sys/fs/cgroup && mount -t cgroup2 none /sys/fs/cgroup && exec slurmd -D
"""


@pytest.fixture(scope="module")
def kubelet(driver, image):
    sh(f"{SETUP}/kubelet " + " ".join(card.uuid for card in driver.cards))


@pytest.fixture
def start_pod(kubelet, service, image):
    def start(namespace, name, gpus, command, **security):
        container = {
            "name": "main",
            "image": image,
            "imagePullPolicy": "Never",
            "command": command,
            "securityContext": security,
            "resources": {"limits": {"nvidia.com/gpu": gpus}},
            "volumeMounts": [{"name": "host", "mountPath": "/host"}],
        }
        volumes = [{"name": "host", "hostPath": {"path": "/"}}]
        spec = {"hostNetwork": True, "terminationGracePeriodSeconds": 1, "volumes": volumes, "containers": [container]}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": namespace}, "spec": spec}
        Path(f"/etc/pods/{name}.json").write_text(json.dumps(pod))
        return f"{namespace}/{name}-node1"

    yield start
    cancel_all()
    sh("rm /etc/pods/*")
    until(lambda: not sh("pgrep -x pause || true"))


def test_idle_pods_whose_long_names_differ_only_at_the_end(start_pod, service, driver):
    for seconds in ("991", "992"):
        start_pod("ml", "x" * 100 + seconds, 1, ["sleep", seconds], runAsUser=1001)
        pid_of("alice", f"sleep {seconds}")
    entries = json.loads(CHECKPOINT.read_text())["Data"]["PodDeviceEntries"]
    scrape = service.when(lambda scrape: len(scrape.holdings()) == 2)
    assert scrape.labels("job_gpu_info", "uuid") == {tuple(entry["DeviceIDs"]["-1"]) for entry in entries}
    assert scrape.labels("job_gpu_info", "user", "source") == {("alice", "scheduler")}
    assert len(scrape.labels("job_info", "jobid", scheduler="kubernetes", account="ml")) == 2
    assert not warnings_of_doctor(driver)


def test_slurm_in_a_pod_decides_who_pays(start_pod, service, driver):
    sh("systemctl stop slurmd; echo IgnoreSystemd=yes >>/etc/slurm/cgroup.conf")
    unshare = ["/usr/bin/unshare", "--cgroup", "--mount", "--mount-proc", "--propagation=unchanged"]
    command = ["chroot", "/host", *unshare, "/bin/sh", "-c", SLURMD_IN_ITS_OWN_CGROUPS]
    start_pod("slurm", "slurmd", 4, command, privileged=True)
    until(lambda: sh("find /sys/fs/cgroup/kubepods.slice -name '*slurmstepd.scope'"))
    job = sbatch("alice", "--gres=gpu:1")
    ((_, _, gpu, _),) = service.holds(held(job, "alice")).holdings()
    work(driver, int(gpu), pid_of("alice", "sleep 999"))
    growth = service.watch(3, settle=2)
    assert growth.after.holdings() == held(job, "alice")
    assert growth.rate("user_gpu_seconds_total") == pytest.approx(1)
    assert growth.rate("user_gpu_seconds_total", user="alice") == pytest.approx(1)
    assert growth.rate("job_gpu_seconds_total", jobid=job, state="busy") == pytest.approx(0.6, abs=0.01)

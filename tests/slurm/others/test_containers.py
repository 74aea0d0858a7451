"""Real Podman and LXC."""

import re
from pathlib import Path

from tests.slurm.guest import sh, until, work

RUN = "run -d --network=none --entrypoint sleep"


def pid_running(command):
    return int(until(lambda: sh(f"pgrep -nxf '{command}' || true")))


def test_containers_belong_to_real_users(service, driver, image):
    sh("loginctl enable-linger bob")
    until(Path("/run/user/1002/bus").exists)
    podman = "USER=bob HOME=/home/bob XDG_RUNTIME_DIR=/run/user/1002 podman"
    sh(f"{podman} load -qi /opt/image.tar", "bob")
    sh("podman load -qi /opt/image.tar")
    rootless = sh(f"{podman} {RUN} --user 500 {image} 991", "bob")
    for_alice = sh(f"podman {RUN} --user 1001 {image} 992")
    remapped = sh(f"podman {RUN} --uidmap 0:300000:1000 --user 500 {image} 993")
    pids = [pid_running(f"sleep {seconds}") for seconds in (991, 992, 993)]
    for gpu, pid in enumerate(pids):
        work(driver, gpu, pid)
    scrape = service.holds(
        {
            (f"podman-{container[:12]}", user, str(gpu), "process")
            for gpu, (container, user) in enumerate([(rootless, "bob"), (for_alice, "alice"), (remapped, "root")])
        }
    )
    assert scrape.labels("job_info", "scheduler") == {("none",)}
    sh(f"kill -KILL {' '.join(map(str, pids))}")


def test_a_subordinate_uid_with_no_cgroup_of_its_own_is_its_makers(service, driver):
    sh("unshare --map-auto --map-root-user --setuid 500 sleep 994 &>/dev/null &", "alice")
    pid = pid_running("sleep 994")
    assert int(re.search(r"Uid:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) > 100_000
    work(driver, 0, pid)
    assert service.when(lambda scrape: scrape.holdings()).labels("job_gpu_info", "user") == {("alice",)}
    sh(f"kill {pid}")


def test_an_lxc_container_has_its_name(service, driver):
    sh("mkdir -p /opt/web/{bin,dev,proc,sys} && cp /usr/bin/busybox /opt/web/bin/sleep")
    settings = "lxc.rootfs.path = /opt/web", "lxc.net.0.type = empty", "lxc.apparmor.profile = unconfined"
    Path("/tmp/lxc.conf").write_text("\n".join([*settings, "lxc.console.path = none", ""]))
    sh("lxc-start -d -n web-1 -f /tmp/lxc.conf -o /tmp/lxc.log -- /bin/sleep 995 || ! cat /tmp/lxc.log >&2")
    pid = pid_running("/bin/sleep 995")
    work(driver, 0, pid)
    service.holds({("lxc-web-1", "root", "0", "process")})
    sh(f"kill -KILL {pid}")

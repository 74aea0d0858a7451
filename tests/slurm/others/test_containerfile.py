"""The shipped Containerfile under real Podman. Only its base image is a stand-in."""

import os
from contextlib import contextmanager
from pathlib import Path

import pytest
from pytest import approx

from tests.slurm.guest import DEPLOY, PATIENCE, PAUSE, SETUP, cancel_all, held, pid_of, sbatch, sh, until, work
from tests.support.amd import AmdTree
from tests.support.daemon import Exporter, get

SOURCE = Path("/opt/payload/source")
AS_IN_COMPOSE = (
    "--pid=host --cap-add=SYS_ADMIN,NET_ADMIN,SYS_PTRACE"
    " -v /sys/fs/cgroup:/host/cgroup -v /etc/passwd:/etc/passwd:ro -v gpuledger:/var/lib/gpuledger"
)


class Container(Exporter):
    patience, pause = PATIENCE, PAUSE


@pytest.fixture(scope="module", autouse=True)
def built():
    sh(f"{SETUP}/python-image")
    print(
        sh(f"cd {SOURCE} && podman build --pull=never --network=none -t gpuledger -f deploy/container/Containerfile .")
    )


@contextmanager
def running(options, arguments=""):
    """On the guest's own network, since its kernel has no bridges."""
    container = Container(19400)
    sh(f"podman run -d --name gpuledger --network=host {options} gpuledger {arguments}")
    try:
        until(lambda: get(f"{container.url}/-/ready")[0] == 200)
        yield container
        sh("podman stop -t 60 gpuledger")
        assert sh("podman inspect -f '{{.State.ExitCode}}' --type container gpuledger") == "0"
    finally:
        print(log := sh("podman logs gpuledger 2>&1; podman rm -f gpuledger"))
    assert "Traceback" not in log


def may_open(path):
    """Whether the container's device cgroup allows it, which is what AMD's driver asks."""
    cgroup = sh("podman inspect -f '{{.State.CgroupPath}}' --type container gpuledger")
    members = max(Path(f"/sys/fs/cgroup{cgroup}").rglob("cgroup.procs"), key=lambda file: len(file.read_text()))
    return sh(f"set -e; echo $$ >{members}; test -r {path} -a -w {path} && echo yes || echo no") == "yes"


@pytest.fixture
def render_node():
    sh("mkdir -p /dev/dri; mknod -m 660 /dev/dri/renderD128 c 226 128")
    yield "/dev/dri/renderD128"
    os.unlink("/dev/dri/renderD128")


def test_it_books_a_slurm_job_and_the_next_container_goes_on(driver, render_node):
    variables = " ".join(f"-e {key}={value}" for key, value in driver.environment.items() if key != "FAKE_NVML_CALLS")
    options = f"{AS_IN_COMPOSE} -v /opt/payload/lib:/opt/payload/lib:ro -v /opt/driver:/opt/driver {variables}"
    arguments = "serve --state-dir=/var/lib/gpuledger --path.cgroupfs=/host/cgroup"
    job = sbatch("alice", "--gres=gpu:1")
    holdings = held(job, "alice")
    [(_, _, gpu, _)] = holdings
    work(driver, int(gpu), pid_of("alice", "sleep 999"))
    try:
        with running(options, arguments) as container:
            container.when(lambda scrape: scrape.holdings() == holdings)
            growth = container.watch(4, settle=2)
            assert growth.rate("job_gpu_seconds_total", jobid=job, state="busy") == approx(0.6, abs=0.05)
            assert not may_open(render_node)
        with running(options, arguments) as container:
            after = container.when(lambda scrape: scrape.holdings() == holdings)
            assert all(after.series[key] >= value for key, value in growth.after.counters().items())
    finally:
        with driver.changing():
            driver.cards[int(gpu)].values |= {"compute": [], "load": [(0, 0)]}
        cancel_all()


def test_it_reads_amd_cards_with_the_manuals_options(render_node, tmp_path):
    manual = (DEPLOY.parent / "docs/amd.md").read_text().replace("\\\n", " ")
    [documented] = (line for line in manual.splitlines() if " docker run " in line)
    options = documented.strip().removeprefix("docker run").removesuffix("gpuledger").replace("--network=host", "")
    amd = AmdTree(tmp_path)
    card = amd.add_card(0x63)
    amd.add_card(0x83)
    sh("sleep 996 &>/dev/null &", "bob")
    amd.start(pid := pid_of("bob", "sleep 996"), {card.gpu_ids[0]: 1 << 30})
    card.load = [60]
    amd.run(pause=0.3)
    made_up = " ".join(f"-v {amd.root}/{folder}:/sys/{folder}:ro" for folder in ("class", "bus"))
    try:
        with running(f"{options} {made_up}") as container:
            assert may_open(render_node)
            container.when(lambda scrape: scrape.holdings())
            growth = container.watch(6, settle=3)
            print(*(line for line in growth.after.text.splitlines() if "_info{" in line), sep="\n")
            assert growth.after.labels("gpu_info", "vendor", "gpu") == {("amd", "0"), ("amd", "1")}
            assert growth.rate("user_gpu_seconds_total", user="bob", state="busy") == approx(0.6, abs=0.06)
    finally:
        amd.close()
        sh(f"kill {pid}")


def test_the_image_holds_the_assets(tmp_path):
    sh(f"podman run --rm --network=none -v {tmp_path}:/out gpuledger assets /out")
    for name in ("alerts/gpuledger.tmpl", "deploy/prometheus/prometheus.yml"):
        assert (tmp_path / name).read_text() == (SOURCE / name).read_text()
    assert {p.name for p in tmp_path.glob("dashboards/*.json")} == {p.name for p in SOURCE.glob("dashboards/*.json")}

"""Runs the tests of this folder in emulated guests. Other arguments go to pytest."""

import argparse
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from gpuledger import __version__

from scripts import package, tools
from tests.fake_nvml.driver import build
from tests.support.release import old_package

REPOSITORY = Path(__file__).parents[2]
OTHERS = "tests/slurm/others"
FOR_ANSIBLE = "ansible-core,python3-apt,openssl,prometheus,prometheus-alertmanager"


class Guest(NamedTuple):
    suite: str
    cgroup: str
    packages: str = ""
    tests: tuple[str, ...] = ("tests/slurm", f"--ignore={OTHERS}")


GUESTS = {
    **{name: Guest(*name.split("-")) for name in ("bookworm-v1", "bookworm-v2", "trixie-v1", "trixie-v2", "forky-v2")},
    "htcondor-and-containers": Guest(
        "forky",
        "v2",
        "minicondor,podman,uidmap,dbus-user-session,libpam-systemd,containerd,runc,busybox-static,python3-grpcio,lxc",
        tuple(f"{OTHERS}/test_{name}.py" for name in ("containers", "htcondor", "kubelet")),
    ),
    "grid-engine": Guest(
        "bookworm", "v1", "gridengine-exec,gridengine-client,db5.3-util", (f"{OTHERS}/test_grid_engine.py",)
    ),
    "postgresql": Guest("trixie", "v2", "postgresql", (f"{OTHERS}/test_postgresql.py",)),
    "ansible": Guest("bookworm", "v2", FOR_ANSIBLE, (f"{OTHERS}/test_ansible.py::TestTogether",)),
    "ansible-apart": Guest("bookworm", "v2", f"{FOR_ANSIBLE},dnf,rpm", (f"{OTHERS}/test_ansible.py::TestApart",)),
    "packages": Guest(
        "bookworm",
        "v2",
        "dnf,rpm,podman,python3-pip",
        tuple(f"{OTHERS}/test_{name}.py" for name in ("deb", "rpm", "containerfile")),
    ),
}
PYTHONS = {"bookworm": "3.11", "trixie": "3.13", "forky": "3.14"}
IN_CI = ["bookworm-v1", "trixie-v2"]
MODULES = ["prometheus_client", "psutil", "pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments", "py"]
MODULES += ["aiosmtpd", "attr", "public"]
IN_THE_GUEST = """
echo "$(slurmd -V), $(python3 -V), $(systemctl --version | head -1), Linux $(uname -r)"
tar -C /opt -xf payload.tar && cd /opt/payload &&
PYTHONPATH=modules python3 -m pytest --no-header --tb=short --import-mode=importlib \
    --confcutdir=tests/slurm "$@"
"""


def fetch_extras(directory, guests):
    """What Debian lacks, or cannot install while an image is built."""
    directory.mkdir(parents=True)
    if "grid-engine" in guests:
        subprocess.run(["apt-get", "download", "-qq", "gridengine-master"], cwd=directory, check=True)
    if "htcondor-and-containers" in guests:
        prefix = tools.TOOLS / "kubernetes"
        if not (prefix / "bin/kubelet").exists():
            if not shutil.which("micromamba"):
                sys.exit("The kubelet comes from conda-forge: install micromamba, and try again.")
            create = ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", "kubernetes-node=1.34"]
            subprocess.run(create, check=True)
        shutil.copy(prefix / "bin/kubelet", directory)


def add_container_sources(stage, payload):
    """What the Containerfile copies, and the wheels that its pip would fetch."""
    shutil.copytree(stage / "source", payload / "source", symlinks=True)
    download = [sys.executable, "-m", "pip", "download", "-q", "--only-binary=:all:", "--python-version=3.11"]
    [wheel] = payload.glob("dist/*.whl")
    subprocess.run([*download, "-d", payload / "wheels", "setuptools", wheel], check=True)
    (payload / "wheels" / wheel.name).unlink()


def pack(share, guests):
    payload = share / "payload"
    fetch_extras(payload / "extras", guests)
    for folder in ("tests", "deploy", "docs"):
        shutil.copytree(REPOSITORY / folder, payload / folder)
    build(payload / "lib")
    if {"packages", "ansible", "ansible-apart"} & set(guests):
        old_package(payload / "old")
    # A guest also needs a hub's package that is not for its Python.
    pythons = {PYTHONS[suite] for suite in ("bookworm", "trixie", *(GUESTS[guest].suite for guest in guests))}
    package.packages(share / "stage", payload / "dist", versions=(__version__, "99.0.0"), hub_pythons=pythons)
    if "packages" in guests:
        add_container_sources(share / "stage", payload)
    elif "ansible-apart" not in guests:
        for other in [*payload.glob("dist/*.rpm"), *payload.glob("dist/*.whl")]:
            other.unlink()
    for name in MODULES:
        origin = Path(importlib.util.find_spec(name).origin)
        if origin.name == "__init__.py":
            shutil.copytree(origin.parent, payload / "modules" / name)
        else:
            shutil.copy(origin, payload / "modules")
    subprocess.run([sys.executable, "-m", "compileall", "-q", payload / "modules"], check=True)
    subprocess.run(["tar", "--owner=0", "--mode=a+rX", "-cf", "payload.tar", "payload"], cwd=share, check=True)


def pytest_in(guest, share, arguments):
    """The command."""
    suite, cgroup, packages, _ = GUESTS[guest]
    machine = [REPOSITORY / "tests/slurm/vm/run", "--suite", suite, "--cgroup", cgroup, "--with", packages, share]
    return [*machine, "bash", "-c", IN_THE_GUEST, "-", *arguments]


def run_in(guest, share, arguments):
    started = time.monotonic()
    command = pytest_in(guest, share, [*GUESTS[guest].tests, *arguments])
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
    print(f"{guest}: status {done.returncode} after {time.monotonic() - started:.0f} s\n{done.stdout}", flush=True)
    return done.returncode


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.slurm", description=__doc__, allow_abbrev=False)
    parser.add_argument("--guests", nargs="+", choices=GUESTS, default=IN_CI, help=f"default: {' '.join(IN_CI)}")
    options, for_pytest = parser.parse_known_args()
    # With less than a core each, guests are too slow for the daemon's own time limits.
    with tempfile.TemporaryDirectory() as share, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        pack(Path(share), options.guests)
        print(f"Testing in {', '.join(options.guests)}, which takes some minutes.", flush=True)
        return any(list(pool.map(lambda guest: run_in(guest, share, for_pytest), options.guests)))

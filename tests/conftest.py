import gc
import os
from pathlib import Path

import psutil
import pytest
import trustme
import yaml
from hypothesis import HealthCheck, Phase, settings
from playwright.sync_api import sync_playwright

from scripts import tools
from tests.fake_nvml.driver import Driver, build
from tests.support.amd import AmdTree
from tests.support.daemon import Daemon, gpuledger
from tests.support.node import Node

# Shrinking a history takes minutes, which a failing test must not.
settings.register_profile(
    "seeded",
    derandomize=True,
    phases=[Phase.explicit, Phase.generate],
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_finish():
    """A full collection of all that was imported would hold up the threads that play firmware and servers."""
    gc.freeze()


@pytest.fixture(autouse=True)
def real_procfs(monkeypatch):
    """A JobCollector in this process points psutil at its made-up /proc."""
    monkeypatch.setattr(psutil, "PROCFS_PATH", "/proc")


@pytest.fixture(scope="session")
def data():
    path = Path(__file__).parents[2] / "shared/data"
    if not path.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the recordings in ../shared/data")
    return path


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    return build(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def driver(library, tmp_path):
    """Two idle cards."""
    driver = Driver(library, tmp_path)
    with driver.changing():
        driver.add_card()
        driver.add_card()
    return driver


@pytest.fixture
def node(tmp_path):
    return Node(tmp_path)


@pytest.fixture
def amd(tmp_path):
    """A sysfs with no card."""
    tree = AmdTree(tmp_path)
    yield tree
    tree.close()


@pytest.fixture
def launcher(tmp_path):
    """Makes daemons, and ends them after the test."""
    daemons = []

    def make(*arguments, environment=None):
        daemons.append(Daemon(tmp_path, arguments, environment or {}))
        return daemons[-1]

    yield make
    for daemon in daemons:
        if daemon.process:
            daemon.stop()
            assert "Traceback" not in daemon.log, daemon.log


@pytest.fixture
def prepare(launcher, driver, amd, node, tmp_path):
    """`gpuledger serve` on the fake driver and the made-up node, not yet started."""

    def make(*arguments, config=""):
        driver.save()
        settings = node.write(node.etc / "gpuledger.yml", config)
        return launcher(
            *("serve", "--interval", 0.2, "--state-dir", tmp_path / "state", "--config", settings),
            *("--path.procfs", node.proc, "--path.cgroupfs", node.cgroups, "--path.sysfs", amd.root, *arguments),
            environment=driver.environment | {"PATH": str(node.bin), "SLURM_CONF": str(node.etc / "slurm.conf")},
        )

    return make


@pytest.fixture
def doctor(driver, amd, node, tmp_path):
    def run(*arguments):
        driver.save()
        roots = ("--state-dir", tmp_path / "state", "--path.procfs", node.proc, "--path.cgroupfs", node.cgroups)
        roots += ("--path.sysfs", amd.root)
        return gpuledger("doctor", *roots, *arguments, env=os.environ | driver.environment | {"PATH": str(node.bin)})

    return run


@pytest.fixture
def serve(prepare):
    return lambda *arguments, **options: prepare(*arguments, **options).start()


@pytest.fixture
def configure(tmp_path):
    """Writes a web config, beside a set of certificates."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.crt")
    for name, issued in {
        "server": authority.issue_cert("127.0.0.1"),
        "client": authority.issue_cert("prometheus.test"),
        "neighbour": authority.issue_cert("other.test"),
        "stranger": trustme.CA().issue_cert("prometheus.test"),
    }.items():
        issued.cert_chain_pems[0].write_to_path(tmp_path / f"{name}.crt")
        issued.private_key_pem.write_to_path(tmp_path / f"{name}.key")

    def write(**config):
        (tmp_path / "web.yml").write_text(yaml.dump(config, sort_keys=False))
        return str(tmp_path / "web.yml")

    return write


@pytest.fixture
def page():
    """A page of real Chromium, which can resolve no name."""
    with sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
        browser = playwright.chromium.launch(executable_path=tools.find("chromium"), args=offline)
        yield browser.new_page()
        browser.close()

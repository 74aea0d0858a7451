"""The .rpm under Debian's own rpm and dnf. Its Python and systemd are Debian's too."""

from pathlib import Path

import pytest

from tests.slurm.guest import SETUP, sh
from tests.slurm.hub import Hub
from tests.slurm.upgrade import EDITS, check_removal, check_upgrade, state

DNF = "dnf -y --releasever=9"
NODE, HUB = "/opt/payload/dist/gpuledger-0*.rpm", "/opt/payload/dist/gpuledger-hub-*.rpm"


@pytest.fixture(scope="module")
def base_system():
    assert "nothing provides python3.11" in sh(f"! {DNF} install {NODE} 2>&1")
    sh(f"{SETUP}/base-rpm")


def test_install_upgrade_and_removal(base_system, bare_node, driver):
    sh(f"{DNF} install /opt/payload/old/gpuledger-*.rpm")
    check_upgrade(bare_node, driver, f"{DNF} upgrade {NODE}")
    changed = {line.split()[-1] for line in sh("rpm --verify gpuledger || true").splitlines()}
    assert changed == set(map(str, EDITS))
    check_removal(bare_node, f"{DNF} remove gpuledger")
    assert all(line in Path(f"{path}.rpmsave").read_text() for path, line in EDITS.items())


def test_a_first_install_with_the_hub(base_system, bare_node):
    sh(f"{DNF} install {NODE} {HUB}")
    assert state("gpuledger") == state("gpuledger-hub") == ["enabled", "active"]
    bare_node.wait_until_ready()
    bare_node.when(lambda scrape: scrape.total("gpu_up") == 4)
    Hub(19401).wait_until_ready()
    # A folder that the system owns too must match it exactly, or rpm refuses the package.
    assert [path for path in sh("rpm -ql gpuledger gpuledger-hub").splitlines() if "gpuledger" not in path] == []

    check_removal(bare_node, f"{DNF} remove gpuledger-hub gpuledger")
    assert state("gpuledger-hub")[-1] == "inactive"
    assert not Path("/usr/lib/gpuledger-hub").exists()
    assert Path("/var/lib/gpuledger-hub/hub.db").exists()

"""The .deb, from release 0.1.0's own to today's."""

from tests.slurm.guest import sh
from tests.slurm.hub import PACKAGE, Hub
from tests.slurm.upgrade import check_removal, check_upgrade, state

INSTALL = "dpkg -i --force-confold /opt/payload/dist/gpuledger_0*.deb"
"""Without the flag, dpkg asks which site.yml to keep."""


def test_an_upgrade_from_the_first_release_under_a_running_job(bare_node, driver):
    sh("dpkg -i /opt/payload/old/gpuledger_*.deb")
    check_upgrade(bare_node, driver, INSTALL)
    check_removal(bare_node, "dpkg --remove gpuledger")


def test_an_install_after_a_removal_starts_the_services_and_an_upgrade_leaves_them_off(bare_node):
    for _ in range(2):
        sh(f"{INSTALL} {PACKAGE}")
        assert state("gpuledger") == state("gpuledger-hub") == ["enabled", "active"]
        bare_node.wait_until_ready()
        Hub(19401).wait_until_ready()
        sh("dpkg --remove gpuledger-hub gpuledger")

    sh(f"{INSTALL} && systemctl disable --now gpuledger")
    sh("dpkg -i /opt/payload/dist/gpuledger_99*.deb")
    assert state("gpuledger") == ["disabled", "inactive"]

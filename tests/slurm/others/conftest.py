import pytest

from tests.slurm.guest import SETUP, cancel_all, sh


@pytest.fixture(scope="session")
def image():
    sh(f"{SETUP}/image")
    return "localhost/busybox:1"


@pytest.fixture
def bare_node(unit):
    """The service of a node that has never had gpuledger. The test installs a package, and removes it."""
    yield unit
    print(unit.log)
    cancel_all()
    sh("systemctl stop gpuledger gpuledger-hub; dpkg --purge gpuledger-hub gpuledger")
    sh("rm -rf /var/lib/{,private/}gpuledger{,-hub} /etc/gpuledger /etc/default/gpuledger*")

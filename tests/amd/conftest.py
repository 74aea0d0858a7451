import mmap

import pytest
from gpuledger.devices.amd.backend import create
from gpuledger.devices.collector import MAX_CARDS, DeviceCollector

from tests.fake_nvml.driver import DRIVER_NOT_LOADED


@pytest.fixture
def survey(amd, node):
    """Reads the tree in this process, after its firmware has counted some milliseconds."""
    collector = DeviceCollector(mmap.mmap(-1, MAX_CARDS), backends=[create], procfs=node.proc, sysfs=amd.root)

    def read(ticks=1000, **options):
        amd.advance(ticks)
        return collector.survey(**options)

    return read


@pytest.fixture
def only_amd(driver, node):
    driver.fail(DRIVER_NOT_LOADED)
    node.driver_file = "/dev/kfd"


@pytest.fixture
def mi210(amd, data, only_amd):
    amd.add_recorded(data / "amd-kfd-topology/8x-mi210.tar.gz")
    return amd.cards


@pytest.fixture
def mi300x(amd, data, only_amd):
    amd.add_recorded(data / "amd-kfd-topology/8x-mi300x-cpx.tar.gz")
    return amd.cards

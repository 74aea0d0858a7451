import os
import shutil
from pathlib import Path

import pytest

from tests.fake_nvml.driver import Driver
from tests.slurm.guest import DEPLOY, DROP_INS, MINORS, cancel_all, sh
from tests.support.daemon import Exporter, get
from tests.support.waiting import until

if not os.path.exists("/etc/systemd/system/slurm-vm.service"):
    pytest.exit("these tests reconfigure the machine: run them with `make test-slurm`", 2)


class Service(Exporter):
    def restart(self):
        sh("systemctl daemon-reload; systemctl restart gpuledger")
        self.wait_until_ready()

    def wait_until_ready(self):
        until(lambda: get(f"{self.url}/-/ready")[0] == 200)

    @property
    def log(self):
        return sh("journalctl -u gpuledger -o cat")

    def holds(self, holdings):
        return self.when(lambda scrape: scrape.holdings() == holdings)


@pytest.fixture(scope="session")
def driver():
    directory = Path("/opt/driver")
    directory.mkdir()
    driver = Driver(Path("/opt/payload/lib"), directory)
    with driver.changing():
        for minor in MINORS:
            driver.add_card(minor)
    return driver


@pytest.fixture(scope="session")
def installed(driver):
    DROP_INS.mkdir()
    variables = (f"Environment={k}={v}\n" for k, v in driver.environment.items() if k != "FAKE_NVML_CALLS")
    (DROP_INS / "fake-driver.conf").write_text("[Service]\n" + "".join(variables))
    sh("dpkg -i /opt/payload/dist/gpuledger_0*.deb")
    assert sh("systemctl is-enabled gpuledger") == "enabled"
    service = Service(19400)
    service.wait_until_ready()
    return service


@pytest.fixture
def service(installed, driver):
    yield installed
    cancel_all()
    with driver.changing():
        for card in driver.cards:
            card.values |= {"compute": [], "load": [(0, 0)]}
    print(installed.log)
    assert "Traceback" not in installed.log
    installed.holds(set())


@pytest.fixture
def without_capabilities(service):
    copy = Path(shutil.copy(DEPLOY / "systemd/no-capabilities.conf", DROP_INS))
    service.restart()
    yield
    copy.unlink()
    service.restart()

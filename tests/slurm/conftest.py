import os
import shutil
from pathlib import Path

import pytest

from tests.fake_nvml.driver import Driver
from tests.slurm.guest import DEPLOY, DROP_INS, MINORS, PATIENCE, PAUSE, cancel_all, sh, until
from tests.slurm.hub import PACKAGE, Hub
from tests.support.daemon import Exporter, get

if not os.path.exists("/etc/systemd/system/slurm-vm.service"):
    pytest.exit("these tests reconfigure the machine: run them with `make test-slurm`", 2)

SITE = """
hub_url: http://127.0.0.1:19401
hub_token_file: /etc/gpuledger/admin-token
prices:
  - {model: "*", per_gpu_hour: 100}
  - {qos: high, per_gpu_hour: 250}
"""
START_SLURMDBD = """
set -e
systemctl stop slurmctld
# Slurm 24.11 has drawn a cluster ID by now, and refuses a database that draws another.
rm -f /var/lib/slurm/slurmctld/clustername
systemctl start mariadb
mariadb -e "CREATE DATABASE slurm_acct_db; CREATE USER slurm@localhost IDENTIFIED BY 'x';
    GRANT ALL ON slurm_acct_db.* TO slurm@localhost"
install -m 600 -o slurm /dev/stdin /etc/slurm/slurmdbd.conf <<END
DbdHost=localhost
SlurmUser=slurm
PidFile=/tmp/slurmdbd.pid
StorageType=accounting_storage/mysql
StorageUser=slurm
StoragePass=x
END
printf '%s\n' AccountingStorageType=accounting_storage/slurmdbd AccountingStorageTRES=gres/gpu >>/etc/slurm/slurm.conf
systemctl start slurmdbd
timeout 300 sh -c 'until sacctmgr show cluster; do sleep 2; done'
systemctl restart slurmctld slurmd
timeout 300 sh -c 'until sacctmgr -n show cluster | grep testbed; do sleep 2; done'
timeout 300 sh -c 'until sinfo -h -o %t | grep -x idle; do sleep 2; done'
"""


class Service(Exporter):
    patience, pause = PATIENCE, PAUSE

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
def unit(driver):
    """The service on the fake driver, whichever package brings it."""
    DROP_INS.mkdir()
    variables = (f"Environment={k}={v}\n" for k, v in driver.environment.items() if k != "FAKE_NVML_CALLS")
    (DROP_INS / "fake-driver.conf").write_text("[Service]\n" + "".join(variables))
    return Service(19400)


@pytest.fixture(scope="session")
def installed(unit):
    sh("dpkg -i /opt/payload/dist/gpuledger_0*.deb")
    assert sh("systemctl is-enabled gpuledger") == "enabled"
    unit.wait_until_ready()
    return unit


@pytest.fixture(scope="session")
def accounting():
    sh(START_SLURMDBD)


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
def limits():
    """Slurm confines a job to its cores and its memory. It sets no limit on memory that it does not schedule."""

    def edit(on_cgroups, on_scheduling):
        sh(f"cd /etc/slurm && sed -i '{on_cgroups}' cgroup.conf && sed -i '{on_scheduling}' slurm.conf")
        sh("systemctl restart slurmctld slurmd")
        until(lambda: sh("sinfo -h -p main -o %t") == "idle")

    edit(r"$a ConstrainCores=yes\nConstrainRAMSpace=yes", "s/=CR_Core$/=CR_Core_Memory/")
    yield
    cancel_all()
    edit(r"/^Constrain\(Cores\|RAMSpace\)=/d", "s/=CR_Core_Memory$/=CR_Core/")


@pytest.fixture
def without_capabilities(service):
    copy = Path(shutil.copy(DEPLOY / "systemd/no-capabilities.conf", DROP_INS))
    service.restart()
    yield
    copy.unlink()
    service.restart()


@pytest.fixture(scope="session")
def hub(installed):
    sh(f"dpkg -i {PACKAGE}")
    yield Hub(19401)
    log = sh("journalctl -u gpuledger-hub -o cat")
    print(log)
    sh("dpkg --purge gpuledger-hub")
    assert "Traceback" not in log
    assert get("http://127.0.0.1:19401/-/healthy")[0] is None
    assert not Path("/usr/lib/gpuledger-hub").exists()
    assert Path("/var/lib/gpuledger-hub/hub.db").exists()


@pytest.fixture
def node_defaults(service):
    path = Path("/etc/default/gpuledger")
    before = path.read_text()
    yield path
    path.write_text(before)
    sh(f"rm -f /etc/gpuledger/config.yml /etc/gpuledger/web.yml {DROP_INS}/credential.conf")
    service.restart()


@pytest.fixture
def reading(accounting, hub, service, node_defaults):
    sh("systemctl stop gpuledger-hub gpuledger; rm -rf /var/lib/gpuledger-hub/* /var/lib/gpuledger/*")
    Path("/etc/gpuledger/site.yml").write_text(SITE)
    Path("/etc/gpuledger/targets.yml").write_text("- targets: ['127.0.0.1:19400']")
    Path("/etc/gpuledger/config.yml").write_text("hub_token_file: /etc/gpuledger/hub-token")
    node_defaults.write_text('ARGS="--config /etc/gpuledger/config.yml"')
    defaults = Path("/etc/default/gpuledger-hub")
    before = defaults.read_text()
    defaults.write_text('ARGS="--targets /etc/gpuledger/targets.yml --poll-interval 3"')
    service.restart()
    sh("gpuledger hub token root --admin >/etc/gpuledger/admin-token; systemctl start gpuledger-hub")
    hub.wait_until_ready()
    yield hub
    sh("systemctl stop gpuledger-hub; rm /etc/gpuledger/site.yml; scontrol update node=node1 state=resume || true")
    defaults.write_text(before)

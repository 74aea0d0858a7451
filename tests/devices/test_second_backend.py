"""Another maker's cards take one new folder, and no change to any other file."""

import shutil
from pathlib import Path

import gpuledger
import pytest
from pytest import approx

from tests.fake_nvml.driver import DRIVER_NOT_LOADED
from tests.support.node import BOB

BACKEND = """
from gpuledger.devices.records import Activity, Card, Process, Reading
from gpuledger.devices.sensors import Sensor


class Acme:
    def start(self):
        return 1

    def open_card(self, index):
        return self

    def read(self, shared):
        activity = Activity(busy=0.25, processes=(Process(200),))
        card = Card("ACME-0", 0, model="Acme 1", vendor="acme")
        return Reading(card, {"": activity}, {(Sensor.TEMPERATURE,): 41}, power_watts=90)

    def take_faults(self):
        return ()


def create(check, with_extras):
    return Acme()
"""


@pytest.mark.parametrize("nvidia_cards", [2, 0])
def test_its_cards_are_booked_beside_nvidias_or_alone(nvidia_cards, prepare, driver, node, tmp_path):
    package = shutil.copytree(Path(gpuledger.__file__).parent, tmp_path / "source/gpuledger", symlinks=True)
    node.write(package / "devices/acme/__init__.py", "")
    node.write(package / "devices/acme/backend.py", BACKEND)
    node.slurm_task(12, 200, BOB)
    if not nvidia_cards:
        driver.fail(DRIVER_NOT_LOADED)
    daemon = prepare()
    daemon.environment["PYTHONPATH"] = str(package.parent)

    growth = daemon.start().watch()
    assert growth.rate("user_gpu_seconds_total", user=BOB, model="Acme 1", state="busy") == approx(0.25, abs=1e-3)
    assert growth.rate("gpu_energy_joules_total", uuid="ACME-0") == approx(90, rel=0.01)
    assert growth.after.value("gpu_temperature_celsius", uuid="ACME-0") == 41
    assert len(growth.after.labels("gpu_up", "gpu")) == growth.after.total("gpu_up") == nvidia_cards + 1
    assert growth.after.value("collector_success", collector="devices") == 1

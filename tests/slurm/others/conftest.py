import pytest

from tests.slurm.guest import SETUP, sh


@pytest.fixture(scope="session")
def image():
    sh(f"{SETUP}/image")
    return "localhost/busybox:1"

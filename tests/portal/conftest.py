from contextlib import closing

import pytest
from gpuledger.hub.database import Database

from tests.hub.conftest import database, hubs, postgresql, site, url  # noqa: F401
from tests.portal.people import Portal


@pytest.fixture(scope="session", params=["sqlite", "postgresql"])
def portal(request, tmp_path_factory):
    """A running hub with the jobs of tests/portal/people.py. Tests must leave its record as it is."""
    directory = tmp_path_factory.mktemp("portal")
    is_sqlite = request.param == "sqlite"
    address = f"sqlite:///{directory}/hub.db" if is_sqlite else request.getfixturevalue("postgresql").new_database()
    with closing(Database.open("", address)) as opened, closing(Portal(opened, address, directory)) as running:
        yield running

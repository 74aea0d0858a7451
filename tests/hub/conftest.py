import shutil
from contextlib import closing

import pytest
from gpuledger.hub.database import Database

from scripts.postgresql import PostgreSQL
from tests.support.hub import Site
from tests.support.hub_server import HubServer
from tests.support.mail import smtp_server
from tests.support.policy import PolicedSite


@pytest.fixture(scope="session")
def postgresql(tmp_path_factory):
    directory = tmp_path_factory.mktemp("postgresql")
    with closing(PostgreSQL(directory, "fsync=off")) as server:
        yield server.start()
    shutil.rmtree(directory)


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    """Of an empty database."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/hub.db"
    return request.getfixturevalue("postgresql").new_database()


@pytest.fixture
def database(url):
    with closing(Database.open("", url)) as database:
        yield database


@pytest.fixture
def site(database, tmp_path):
    return Site(database, tmp_path)


@pytest.fixture
def hubs(tmp_path):
    """Makes hubs that are not yet started, and ends them after the test."""
    made = []

    def make(url, targets=(), *arguments, **options):
        made.append(HubServer(tmp_path / f"hub-{len(made)}", url, targets, *arguments, **options))
        return made[-1]

    yield make
    for hub in (hub for hub in made if hub.process):
        hub.stop()
        assert "Traceback" not in hub.log, hub.log


@pytest.fixture
def policed(database, tmp_path):
    with smtp_server() as mailbox:
        yield PolicedSite(database, tmp_path, mailbox)

import pytest

from tests.digest.week import write_week
from tests.support import mail


@pytest.fixture(scope="session")
def ledger(tmp_path_factory):
    return write_week(tmp_path_factory.mktemp("a week's ledger"), ["alice", "bob", "carol"])


@pytest.fixture
def mailbox():
    with mail.smtp_server() as mailbox:
        yield mailbox

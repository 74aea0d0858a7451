"""A small cluster's day, in ledgers and in a real Prometheus."""

import pytest
from gpuledger import api

from tests.report.cluster import Cluster, hours
from tests.support.past import Past


@pytest.fixture(scope="package")
def sources(tmp_path_factory):
    """By name, the arguments of `api.connect`. Each node has two cards, and each job is busy half of its time.

    | Node | Model | Its jobs | Records |
    |---|---|---|---|
    | a1 | A100 | alice (physics, main) on one card | all 24 hours, but Prometheus lacks 3 to 6 |
    | h1 | H100 | bob (biology, fast) on both cards | all 24 hours |
    | h2 | H100 | carol (physics, fast) on one card, for 4 hours | the first 12 hours |
    | old, then new | A100 | dave (biology, main) on one card | renamed after 8 hours |
    """
    directory = tmp_path_factory.mktemp("cluster")
    past = Past(directory / "prom")
    cluster = Cluster(directory / "ledgers", past)
    cluster.node("a1", "A100", "alice physics main", unscraped=(hours(3), hours(6)))
    cluster.node("h1", "H100", "bob biology fast", held=2)
    cluster.node("h2", "H100", "carol physics fast", until=12, job_until=4)
    cluster.node("old", "A100", "dave biology main", until=8)
    cluster.node("new", "A100", "dave biology main", since=8, cards_of="old")
    with past.prometheus(rules=False) as server:
        yield {"ledgers": {"state_dir": directory / "ledgers"}, "prometheus": {"prometheus": server.url}}


@pytest.fixture(params=["ledgers", "prometheus"])
def connect(request, sources):
    return lambda **settings: api.connect(**sources[request.param], timezone="UTC", **settings)

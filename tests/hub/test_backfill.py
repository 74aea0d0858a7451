"""tests/backfill shows that what is added from ledgers is right."""

import pytest
from pytest import approx

from tests.support.daemon import answer, gpuledger
from tests.support.outage import Outage


@pytest.fixture(scope="module")
def outage(tmp_path_factory):
    return Outage(tmp_path_factory.mktemp("outage"), 6, lambda _, hour: 1.4 < hour < 4.1, lambda _, hour: False)


def test_the_hub_gives_the_same_repair_as_the_ledgers(url, hubs, outage, tmp_path):
    hub = hubs(url, interval=60).start()  # so that it does not yet compact these old records
    assert gpuledger("hub", "import", *hub.database_flags, outage.ledgers).returncode == 0
    period = [f"--{edge}=@{time}" for edge, time in outage.period.items()]
    added = []
    with outage.prometheus() as server:
        for number, source in enumerate((hub.source, ("--state-dir", outage.ledgers))):
            file = tmp_path / f"{number}.txt"
            document = answer("backfill", "--prometheus", server.url, *source, *period, "--output", file)
            lines = (line.replace(f'"{document["run"]}"', "").rsplit(" ", 2) for line in file.read_text().splitlines())
            added.append({(line[0], line[2]): float(line[1]) for line in lines if line[0][0] != "#"})
    pairs = {sample: [each.get(sample, 0) for each in added] for sample in added[0] | added[1]}
    assert len(pairs) > 1000
    assert {sample: pair for sample, pair in pairs.items() if pair[0] != approx(pair[1], 1e-6, 0.01)} == {}

"""The diagnosis from the daemon's own books, in `job` and in the digest, from both sources."""

import pytest
from gpuledger import api
from gpuledger.cli.main import main
from gpuledger.jobs.records import HostUsage
from pytest import approx

from tests.digest.week import MONDAY, arguments, prose
from tests.support.past import Past
from tests.support.rig import A, Rig, census, job, key, reading

GIB = 1 << 30
PHASES = {
    1: [(60, 0.3, 4, 0), (60, 0, 0, 0)],
    2: [(30, 0.2, 0.3, 0.8)],
    3: [(3, 0.4, 1, 0)],
    4: [(30, 0.95, 2, 0)],
}
"""Minutes, the GPU's busy share, busy cores of 4, and the share of time in which it waits for storage."""


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    directory = tmp_path_factory.mktemp("books")
    past, rig = Past(directory / "prom"), Rig(directory, interval=30, node="n1", start=MONDAY + 3600)
    past.scrape(rig.step([reading(A, 0)], census(), 0))
    for number, phases in PHASES.items():
        presence = job(number, "alice", A)
        host = HostUsage(0, 0, 0, 0, 0, 0, 0, None, 4, GIB, 2 * GIB, 8 * GIB)
        for minutes, busy, cores, wait in phases:
            for _ in range(2 * minutes):
                host = host._replace(
                    cpu=host.cpu + round(30e6 * cores), io_pressure=host.io_pressure + round(30e6 * wait)
                )
                seen = census(presence, pids={1: presence})
                past.scrape(rig.step([reading(A, busy, 1)], seen, hosts={key(presence): host}))
        for _ in range(20):
            past.scrape(rig.step([reading(A, 0)], census()))
    with past.prometheus(rules=False) as server:
        yield [{"state_dir": directory}, {"prometheus": server.url}]


def flags(source):
    return [word for name, value in source.items() for word in (f"--{name.replace('_', '-')}", str(value))]


def costs(document):
    return {cause["kind"]: cause["cost_gpu_hours"] for cause in document["diagnosis"]}


def test_both_sources_give_the_same_causes(sources):
    for source in sources:
        books = api.connect(**source)
        long, reader, short, healthy = (books.job(n, since=MONDAY, until=MONDAY + 86400) for n in PHASES)
        assert costs(long) == approx({"nothing_running": 1, "all_cores_busy": 0.7}, abs=0.1)
        assert costs(reader) == approx({"storage": 0.4}, abs=0.03)
        assert (list(costs(short)), costs(healthy)) == (["one_core_busy"], {})
        assert (long["host"]["cpu_hours"], long["host"]["cores_busy"]) == approx((4, 2), rel=0.03)
        part = books.job(1, since=MONDAY + 3600 + 1000, until=MONDAY + 3600 + 2800)
        assert costs(part) == approx({"all_cores_busy": 0.35}, abs=0.02)
        assert (part["host"]["cpu_hours"], part["host"]["cores_busy"]) == approx((2, 4), rel=0.07)


def test_the_table_has_the_host_and_the_causes(sources, capsys):
    assert main(["job", "2", *flags(sources[0]), "--since", f"@{MONDAY}"]) == 0
    text = capsys.readouterr().out
    assert "Host: 0.3 of 4 cores busy, peak memory 2.0 GiB of 8.0 GiB" in text and "for storage 80%" in text
    assert "1. It was waiting for storage. That cost 0.40 GPU-hours." in text and "   Try: Copy the data" in text
    assert "Nothing stands out" not in text


def test_the_letter_has_the_causes_of_the_costliest_jobs(sources, mailbox, tmp_path):
    for source in sources:
        assert main(arguments(tmp_path, mailbox.address, *flags(source), digest_dormant_hours=0.1)) == 0
        letter = prose(mailbox, "alice@example.org").replace(" on c:", ":")
        assert "- Job 1: Nothing was running. That cost" in letter and "Also: It was starved by the CPU" in letter
        assert "--cpus-per-gpu=8" in letter and "- Job 2: It was waiting for storage." in letter
        assert "Job 4" not in letter
        mailbox.received.clear()

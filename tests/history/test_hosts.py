"""Prometheus and the ledger tell the same of a job's host, and of its stuck and slowed time."""

from gpuledger import api
from gpuledger.devices.records import Activity, Process, Reading
from gpuledger.devices.sensors import Sensor
from gpuledger.inputs.times import Period
from gpuledger.jobs.records import HostUsage
from gpuledger.ledger.accounts import SECOND
from pytest import approx

from tests.support.past import Past
from tests.support.rig import START, A, Rig, census, job, key, reading

CARD = A._replace(power_limit_watts=400)
JOB = job(1, "alice", A)


def test_both_sources_agree(tmp_path):
    past, rig = Past(tmp_path / "prom"), Rig(tmp_path, interval=15, node="n1")
    past.scrape(rig.step([reading(CARD, 0)], census()))
    for step in range(1, 241):
        flags = {(Sensor.THROTTLED, "sw_thermal"): int(40 < step <= 80)}
        cards = [Reading(CARD, {"": Activity(1, (Process(100),), 0.1, 0, None, 0.05)}, flags, 90)]
        host = HostUsage(30 * step * SECOND, step // 240, io_pressure=3 * step * SECOND, cores=4, memory_bytes=step)
        past.scrape(rig.step(cards, census(JOB, pids={100: JOB}), hosts={key(JOB): host}))
    for _ in range(30):
        past.scrape(rig.step([reading(CARD, 0)], census()))

    period = Period(START, rig.now.wall)
    with past.prometheus(rules=False) as server:
        for history in (api.connect(prometheus=server.url).history, api.connect(state_dir=tmp_path).history):
            stretches = history.job("1", period).stretches
            fields = "stuck", "overheated", "braked", "sm_active", "tensor_active"
            assert [sum(getattr(use, field) for use in stretches) for field in fields] == approx(
                [1800, 600, 0, 360, 180]
            )
            assert sum(use.stuck for use in history.uses(period)) == approx(1800)
            hosts = history.hosts("1", Period(stretches[0].since, max(use.until for use in stretches)))
            assert [sum(getattr(h, field) for h in hosts) for field in ("cpu", "oom_kills", "io_pressure")] == [
                7200,
                1,
                720,
            ]
            assert {(host.job[:2], host.node, host.cores, host.cpu_pressure) for host in hosts} == {
                (("1", "alice"), "n1", 4, None)
            }
            middle = hosts[len(hosts) // 2]
            assert middle.cpu / (middle.until - middle.since) == approx(2)


def test_rare_scrapes_give_steady_rates_and_the_last_reading(tmp_path):
    past, rig = Past(tmp_path / "prom"), Rig(interval=150, node="n1")
    past.scrape(rig.step([reading(CARD, 0)], census()))
    for step in range(1, 25):
        host = HostUsage(300 * step * SECOND, step // 24, cores=4)
        past.scrape(rig.step([reading(CARD, 0.3, 100)], census(JOB, pids={100: JOB}), hosts={key(JOB): host}))

    with past.prometheus(rules=False) as server:
        hosts = api.connect(prometheus=server.url).history.hosts("1", Period(START, rig.now.wall - 150))
    assert [host.cpu / (host.until - host.since) for host in hosts[1:]] == approx([2] * 23)
    assert sum(host.oom_kills for host in hosts) == 1

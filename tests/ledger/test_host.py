"""A job's use of the host in the books, over restarts and requeues."""

from gpuledger.history.ledgers import Ledgers
from gpuledger.inputs.times import Period
from gpuledger.jobs.records import HostUsage
from gpuledger.ledger.accounts import SECOND

from tests.support.rig import START, A, Rig, census, job, key, reading

JOB = job(1, "alice", A)
CARDS = [reading(A, 0.5)]


def read(rig, cpu, running=JOB, seconds=None, **more):
    rig.step(CARDS, census(running), seconds, hosts={key(running): HostUsage(cpu and cpu * SECOND, **more)})
    return rig.scrape()


def history(directory):
    return Ledgers([str(directory)]).hosts("1", Period(START, START + 9999))


def test_a_cgroups_counters_catch_up_after_a_restart_and_estimates_go_on(tmp_path):
    rig = Rig(tmp_path, interval=30)
    assert read(rig, 100, blocked=0).value("job_cpu_seconds_total") == 100
    read(rig, 160, blocked=20 * SECOND)
    rig.restart()
    read(rig, 400, blocked=0, seconds=120)
    scrape = read(rig, 460, blocked=5 * SECOND)
    assert (scrape.value("job_cpu_seconds_total"), scrape.value("job_blocked_seconds_total")) == (460, 25)
    first, *later = history(tmp_path)
    assert (first.cpu, first.until - first.since) == (100, 0)
    assert {span.cpu / (span.until - span.since) for span in later} == {2}


def test_a_requeued_jobs_counters_go_on(tmp_path):
    rig = Rig(tmp_path, interval=30)
    read(rig, 100, oom_kills=1, memory_peak_bytes=900, memory_limit_bytes=1000)
    rig.run(600, CARDS, census())
    read(rig, 7, oom_kills=0, memory_peak_bytes=50, memory_limit_bytes=2000)
    rig.restart()
    scrape = read(rig, 9, oom_kills=0)
    names = "cpu_seconds_total", "oom_kills_total", "host_memory_peak_bytes", "host_memory_limit_bytes"
    assert [scrape.value(f"job_{name}") for name in names] == [109, 1, 900, 2000]
    assert sum(span.cpu for span in history(tmp_path)) == 109


def test_the_last_reading_may_come_after_the_end_and_may_lack_figures(tmp_path):
    rig = Rig(tmp_path)
    read(rig, 1, oom_kills=0, cores=4, memory_bytes=10)
    rig.step(CARDS, census())
    rig.step(CARDS, census(), hosts={key(JOB): HostUsage(oom_kills=1), ("never booked", 1): HostUsage(cpu=1)})
    scrape = rig.scrape()
    assert (scrape.value("job_oom_kills_total"), scrape.value("job_cpu_cores")) == (1, 4)
    assert not scrape.select("job_host_memory_bytes") + scrape.select("job_pressure_seconds_total")
    assert sum(span.oom_kills for span in history(tmp_path)) == 1
